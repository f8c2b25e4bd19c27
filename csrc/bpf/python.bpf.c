// SPDX-License-Identifier: MIT
/*
 * The routines that read CPython, for generated filters to call. Only a Profiler that asks for something of Python
 * loads them. They look at the current task and not at the context, so any kind of program can call them.
 */
#include <stdbool.h>
#include <linux/types.h>
#include <linux/bpf.h>
#include <linux/bpf_perf_event.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

#include "kernel_types.h"
#include "pyperfbpf/context.h"
#include "pyperfbpf/task.h"

#include "../sampler.h"
#include "routines.h"

#include "python/anchors.h"
#include "python/labels.h"
#include "python/match.h"
#include "python/send.h"
#include "python/walk.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* Puts the thread's Python stack in py->words, for the routines below, and returns how many words it has. */
ROUTINE python_walk(void *ctx, struct ppb_python *py, __u64 with_anchors)
{
	(void)ctx;
	return walk_python(py, with_anchors);
}

ROUTINE python_has(void *ctx, struct ppb_python *py, const struct ppb_python_pattern *pattern)
{
	(void)ctx;
	return has_match(py, pattern);
}

/* Spares the walk of the native stack, if the thread has Python frames. */
ROUTINE prefer_python(void *ctx, struct ppb_cpu *cpu)
{
	(void)ctx;
	if (python_of(cpu)->count) {
		cpu->has_stack = true;
		cpu->chain[0] = 0;
		cpu->walk.end = PPB_WALK_WHOLE;
	}
	return 0;
}

/* Adds the stack to the payload as a section at `at`, after the native one, and returns the section's end. */
ROUTINE append_python_stack(void *ctx, struct ppb_cpu *cpu, __u64 at)
{
	struct ppb_python *py = python_of(cpu);
	__u64 *section = cpu->payload + at_most(at / 8, COUNT_OF(cpu->payload) - 1 - PPB_PYTHON_MAX_WORDS), size;

	place_anchors(cpu);
	send_codes(ctx, py);
	*section = size = at_most(py->count, PPB_PYTHON_MAX_WORDS) * 8;
	bpf_probe_read_kernel(section + 1, size, py->words);
	return at + 8 + size;
}

/* Adds one word to the key of a count, which stands for the stack. It is 0 for an empty one. */
ROUTINE append_python_key(void *ctx, struct ppb_cpu *cpu, __u64 at)
{
	struct ppb_python *py = python_of(cpu);

	place_anchors(cpu);
	send_codes(ctx, py);
	cpu->payload[at_most(at / 8, COUNT_OF(cpu->payload) - 1)] = py->count ? send_stack(ctx, py) : 0;
	return at + 8;
}

#define ROUTINES(X) \
	X(python_walk) X(python_has) X(prefer_python) X(append_python_stack) X(append_python_key) LABEL_ROUTINES(X)

const volatile char routine_names[] = ROUTINES(NAME);

/* Never attached, like the program of the same name in sampler.bpf.c. */
SEC("perf_event")
__attribute__((naked)) int ppb_filter(void)
{
	asm volatile("r0 = 0; if r0 == 0 goto 1f;" ROUTINES(CALL) "1: exit;");
}
