/* SPDX-License-Identifier: MIT */
/* Reading the current process's memory, and hashing what was read. */
#pragma once

#include "../../python_stacks.h"

#define LACKS PPB_PYTHON_LACKS
#define SMALLEST_PAGE 4096
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* A member of a struct that was copied into a buffer. The mask tells the verifier that it lies inside. */
#define MEMBER(type, buffer, offset, mask) (*(type *)((buffer) + ((offset) & (mask))))

/* What bpf_loop's callbacks are given. All else is in map memory, so that the verifier has one state to follow. */
struct python_job {
	struct ppb_python *py;
	void *ctx;
	const void *extra;
};

static __always_inline bool is_pointer(__u64 word)
{
	return !(word & 7) && word - 0x10000 < 1ULL << 48;
}

/* A word of the process's memory, or 0 if it cannot be read. */
static __always_inline __u64 user_word(__u64 address)
{
	__u64 word;

	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

/* Reads an object whose size we do not know yet. The next page may be absent; the buffer then ends in zeros. */
static __always_inline bool peek(void *buffer, __u32 size, __u64 address)
{
	__u64 in_page = SMALLEST_PAGE - address % SMALLEST_PAGE;

	return !bpf_probe_read_user(buffer, size, (void *)address) ||
	       (in_page < size && !bpf_probe_read_user(buffer, at_most(in_page, size), (void *)address));
}

static __always_inline __u64 mix(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 29;
}

/* Hashes `size` bytes, up to `most`, and overwrites the 32 bytes after them. */
static __always_inline __u64 mix_bytes(__u64 hash, unsigned char *bytes, __u64 size, const __u64 most)
{
	__u64 *words = (void *)bytes, *end = (void *)bytes + at_most(size, most);

	end[0] = end[1] = end[2] = end[3] = 0;
	_Pragma("nounroll") for (__u64 done = 0; done < most && done < size; done += 32, words += 4) {
		/* Hiding the size keeps the verifier from telling apart the ways out of the loop. */
		asm volatile("" : "+r"(size));
		hash = mix(mix(mix(mix(hash, words[0]), words[1]), words[2]), words[3]);
	}
	return hash;
}
