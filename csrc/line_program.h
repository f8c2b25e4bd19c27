/* Runs a DWARF line program. libdw sorts the rows of all a unit's sequences together, after which those of
 * functions that the linker threw away, and so put at address 0, cannot be told from the real ones. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The code from `start` up to `end` is that of one line. */
struct ppb_line_span {
	uint64_t start, end, file;
	uint32_t line;
};

struct ppb_line_program {
	const uint8_t *at, *end, *operand_counts;
	uint8_t instruction_size, line_range, first_special;
	int8_t line_base;
	uint64_t address, file;
	uint32_t line;
	struct ppb_line_span last; /* the latest row */
	bool in_sequence, kept;
};

/* The program at `offset` in .debug_line. False if its header is damaged or of an unknown version. */
bool ppb_line_program_open(struct ppb_line_program *program, const void *section, size_t size, uint64_t offset);
/* The next span of code that the linker kept; false at the end. */
bool ppb_line_program_next(struct ppb_line_program *program, struct ppb_line_span *span);
