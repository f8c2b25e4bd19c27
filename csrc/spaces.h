/* Every state of every address space, as one persistent tree: a fork or an mmap shares all but a few nodes. */
#pragma once
#include <stdint.h>

struct ppb_spaces;

/* Change i makes state i: state `before[i]` (-1: empty) with [starts[i], ends[i]) mapped over it.
 * `bounds` are all the starts and ends, sorted and distinct, and must outlive the result. NULL: no memory. */
struct ppb_spaces *ppb_spaces_new(const int64_t *before, const uint64_t *starts, const uint64_t *ends,
				  int64_t changes, const uint64_t *bounds, int64_t bound_count);
void ppb_spaces_free(struct ppb_spaces *spaces);

/* The change that mapped this address in this state, or -1. */
int64_t ppb_spaces_find(const struct ppb_spaces *spaces, int64_t state, uint64_t address);
void ppb_spaces_find_all(const struct ppb_spaces *spaces, const int64_t *states, const uint64_t *addresses,
			 int64_t count, int64_t *found);
