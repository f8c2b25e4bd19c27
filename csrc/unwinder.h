/* Turns user registers and a copy of the stack's top into a call chain. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "cfi.h"
#include "rules.h"
#include "spaces.h"
#include "stacks.h"

/* What unwinding knows of the mapping made by one change in ppb_spaces. */
struct ppb_unwind_mapping {
	bool loaded;
	bool trampolines; /* those of Python's -X perf */
	uint64_t bias;
	struct ppb_cfi *cfi; /* NULL if there is no file to read */
	const struct ppb_rule_row *rules; /* for the code that libdw has no rule for */
	int64_t rule_count;
};

struct ppb_unwinder {
	const struct ppb_spaces *spaces;
	struct ppb_unwind_mapping *mappings;
	/* Where in a row of `registers` each DWARF register and the pc are; 0 for nowhere. */
	int columns[32];
	int pc_column;
	int sp, fp; /* DWARF numbers */
	uint64_t address_mask; /* strips pointer authentication */
	int most_frames;
	/* Each chain is what BPF code had unwound, and each stack begins with the struct ppb_frame that it stopped at. */
	bool resumes;

	const int64_t *states;
	struct ppb_chains kernel, registers;
	const uint8_t *stacks;
	const int64_t *stack_starts, *stack_sizes;

	int64_t row; /* the next to unwind */
	uint64_t *words; /* chains, end to end */
	int64_t used, room;
	int64_t *lengths;
};

enum ppb_unwind_stop { PPB_UNWIND_DONE = -1, PPB_UNWIND_FULL = -2 };

/* Goes on from `row`. Returns a ppb_unwind_stop, or a mapping that must be loaded first. */
int64_t ppb_unwind(struct ppb_unwinder *unwinder);
