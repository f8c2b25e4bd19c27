/* Boils call chains down to the distinct ones, and those to the distinct sites that need a name. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "spaces.h"

/* Row i is words[starts[i]] and the lengths[i] - 1 after it. */
struct ppb_chains {
	const uint64_t *words;
	const int64_t *starts;
	const int64_t *lengths;
	int64_t count;
};

/* Numbers the distinct (chain, state) pairs in `ids`, and lists in `firsts` the first row of each.
 * Returns how many there are, or -1 for want of memory. */
int64_t ppb_distinct_chains(const struct ppb_chains *chains, const int64_t *states, int64_t *ids,
			    int64_t *firsts);

enum ppb_site_outside { PPB_SITE_NOWHERE = -1, PPB_SITE_KERNEL = -2 };

struct ppb_site {
	uint64_t address;
	int32_t mapping; /* a change in ppb_spaces, or a ppb_site_outside */
	uint32_t pid; /* 0 unless the mapping's contents differ from process to process */
	uint64_t returns; /* 1 for a return address, whose call is one byte earlier */
};

/* Writes each chain's entries, without context markers, to `entries` as indexes into `*sites`, which the
 * caller frees, and their number to `depths`. `pids` go by state and `private` by change.
 * Returns the number of sites, or -1 for want of memory. */
int64_t ppb_distinct_sites(const struct ppb_chains *chains, const int64_t *states,
			   const struct ppb_spaces *spaces, const uint32_t *pids, const bool *private,
			   int32_t *entries, int64_t *depths, struct ppb_site **sites);

/* Puts the frames from first_frames[site] up to first_frames[site + 1] in place of each site. Fills `lengths`,
 * and `frames` unless that is NULL, and returns the total. */
int64_t ppb_expand_sites(const int32_t *entries, const int64_t *depths, int64_t rows,
			 const int32_t *first_frames, int32_t *frames, int64_t *lengths);
