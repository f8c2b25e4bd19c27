/* Builds a file's compact unwinding rules, which frames.h describes. Nothing in the file is trusted. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "frames.h"

/* A rule holds from its address up to that of the next row. */
struct ppb_rule_row {
	uint64_t address;
	struct ppb_rule rule;
};

/* Addresses ascend, and neighbours have different rules. It starts zeroed, and its owner frees `rows`. */
struct ppb_rule_rows {
	struct ppb_rule_row *rows;
	int64_t count, room;
	bool out_of_memory;
};

/* Adds a row at the end. It replaces a last row at the same address, and is ignored if it lies before that. */
void ppb_rules_append(struct ppb_rule_rows *out, uint64_t address, struct ppb_rule rule);

/* The rules of `first`, and those of `second` where the first has none. */
void ppb_rules_merge(struct ppb_rule_rows *out, const struct ppb_rule_row *first, int64_t first_count,
		     const struct ppb_rule_row *second, int64_t second_count);

struct ppb_rule ppb_rules_find(const struct ppb_rule_row *rows, int64_t count, uint64_t address);

/* From the bytes of an .eh_frame that is loaded at `address`, or of a .debug_frame. */
void ppb_rules_of_frames(struct ppb_rule_rows *out, const uint8_t *section, uint64_t size, uint64_t address,
			 bool is_debug_frame, bool arm64);

/* From the table of functions of Go 1.18 or later, whose code begins at `text`. */
void ppb_rules_of_go(struct ppb_rule_rows *out, const uint8_t *table, uint64_t size, uint64_t text, bool arm64);
