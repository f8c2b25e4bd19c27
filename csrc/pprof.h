/* The samples of a pprof profile, which are most of its bytes. formats/pprof.py writes the rest. */
#pragma once
#include <stdint.h>

/* Row i is the `lengths[i]` items from `items[starts[i]]` on. */
struct ppb_pprof_rows {
	const void *items;
	const int64_t *starts, *lengths;
};

/* Writes `count` Profile.sample fields to `out`, and returns their size. With a NULL `out` it only measures them.
 *
 * A row of `stacks` is int32 indices into `locations`, in which 0 stands for a frame that is left out. Each sample has
 * `width` of `values`. A row of `rest` is bytes: any further fields of the sample, already encoded. */
int64_t ppb_pprof_samples(uint8_t *out, int64_t count, const struct ppb_pprof_rows *stacks, const uint64_t *locations,
			  const uint64_t *values, int64_t width, const struct ppb_pprof_rows *rest);
