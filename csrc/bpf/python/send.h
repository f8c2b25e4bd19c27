/* SPDX-License-Identifier: MIT */
/* Sends user space each code object of a kept sample, and each stack that is counted, the first time that it is seen. */
#pragma once

#include "code.h"

/* Python replaces this with a map of an entry for each CPU. */
struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, 4);
	__uint(value_size, 4);
} python_names SEC(".maps");

/* The hashes that have been sent, for all CPUs. Losing one, to a race or to a newer one, only has it sent again. */
__u64 python_sent[16384][4];

/* Python changes this to have everything sent again, so that it can forget the code that is no longer run. */
__u64 python_epoch = 1;

static __always_inline bool was_sent(__u64 hash)
{
	__u64 *set = python_sent[hash % COUNT_OF(python_sent)];

	hash += python_epoch;
	return set[0] == hash || set[1] == hash || set[2] == hash || set[3] == hash;
}

static __always_inline void mark_sent(__u64 hash)
{
	__u64 *set = python_sent[hash % COUNT_OF(python_sent)];

	set[3] = set[2];
	set[2] = set[1];
	set[1] = set[0];
	set[0] = hash + python_epoch;
}

static __always_inline bool send(void *ctx, struct ppb_python_piece *piece, __u64 size)
{
	return !bpf_perf_event_output(ctx, &python_names, BPF_F_CURRENT_CPU, piece, sizeof(*piece) + size);
}

/* If the ring is full, the code is left for its next sample, which names the earlier ones too. */
static long send_piece(__u32 index, struct python_job *job)
{
	struct ppb_python *py = job->py;

	(void)index;
	if (!next_piece(py) || !send(job->ctx, &py->piece, at_most(py->piece.size, PPB_PYTHON_PIECE)))
		return 1;
	if (!py->piece.is_last)
		return 0;
	mark_sent(py->piece.hash);
	return 1;
}

static long send_code(__u32 index, struct python_job *job)
{
	struct ppb_python *py = job->py;
	struct ppb_python_frame_code *code = &py->codes[at_most(index, PPB_PYTHON_MAX_WORDS - 1)];

	if (!code->hash || was_sent(code->hash) || !read_code(py, code->address) || !locate_parts(py))
		return 0;
	py->piece.hash = code->hash;
	py->turn = 0;
	bpf_loop(MOST_PIECES + PPB_PYTHON_PARTS, send_piece, job, 0);
	return 0;
}

static __always_inline void send_codes(void *ctx, struct ppb_python *py)
{
	struct python_job job = { .py = py, .ctx = ctx };

	if (py->walk.unsent)
		bpf_loop(py->count, send_code, &job, 0);
}

static long mix_word(__u32 index, struct python_job *job)
{
	struct ppb_python *py = job->py;

	py->digest = mix(py->digest, py->words[at_most(index, PPB_PYTHON_MAX_WORDS - 1)]);
	return 0;
}

/* A hash that stands for the stack in the key of a count, which has no room for the stack itself. */
static __always_inline __u64 send_stack(void *ctx, struct ppb_python *py)
{
	struct python_job job = { .py = py };
	__u64 size = at_most(py->count, PPB_PYTHON_MAX_WORDS) * 8;

	py->digest = size;
	bpf_loop(py->count, mix_word, &job, 0);
	py->stack_piece.hash = py->digest | 1;
	py->stack_piece.size = size;
	py->stack_piece.is_stack = true;
	if (!was_sent(py->stack_piece.hash) && send(ctx, &py->stack_piece, size))
		mark_sent(py->stack_piece.hash);
	return py->stack_piece.hash;
}
