/* SPDX-License-Identifier: MIT */
/*
 * The sample's whole stack, for a program that a Profiler runs. Include this after pyperfbpf.h. It is a header of
 * its own because a Profiler unwinds every sample that reaches a program of an object that includes it.
 */
#pragma once

#define PPB_STACK_FRAMES 1152

struct ppb_stack {
	__u32 count; /* of frames */
	__u32 kernel_count; /* how many of the first frames are the kernel's */
	__u32 truncated; /* 1 if the outermost callers are missing */
	__u32 ppb__is_current;
	__u64 frames[PPB_STACK_FRAMES]; /* addresses, leaf first; those past `count` are left from earlier samples */
};

/* The Profiler fills this CPU's entry before it calls a program. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct ppb_stack);
} ppb_stacks __weak SEC(".maps");

/* The stack; or NULL if the program was not called by a Profiler, or the sample has no stack. */
static __always_inline const struct ppb_stack *ppb_stack(struct bpf_perf_event_data *ctx)
{
	__u32 zero = 0;
	const struct ppb_stack *stack = bpf_map_lookup_elem(&ppb_stacks, &zero);

	(void)ctx;
	return stack && stack->ppb__is_current ? stack : NULL;
}
