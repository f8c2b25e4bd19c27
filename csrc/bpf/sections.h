/* SPDX-License-Identifier: MIT */
/*
 * The parts of a payload that vary in length. A section is its length and its bytes, in whole words. A routine
 * that adds one takes the offset `at` which it starts, and returns its end.
 */
#pragma once

#define MAX_SECTION_START (4096 + 8 * PPB_STACK_WORDS) /* after the slots, raw data, branches and a whole stack */
#define ABSENT ((__u64)-1)

static __always_inline __u64 *section_at(struct ppb_cpu *cpu, __u64 at)
{
	return cpu->payload + at_most(at / 8, MAX_SECTION_START / 8);
}

static __always_inline long end_section(__u64 *section, __u64 at, bool present, __u64 bytes)
{
	*section = present ? bytes : ABSENT;
	return at + 8 + (present ? (bytes + 7) & ~7ULL : 0);
}
