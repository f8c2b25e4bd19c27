/* SPDX-License-Identifier: MIT */
/* What a program returns. Include pyperfbpf.h instead. */
#pragma once

enum { PPB_DROP = 0, PPB_KEEP = 1 };

/* Shared with the Profiler, which clears this CPU's word before it calls a program and reads it afterwards. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u64);
} ppb_consumed __weak SEC(".maps");

static __always_inline __u64 *ppb__consumed(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&ppb_consumed, &zero);
}

/* `return ppb_consume(ctx);` delivers nothing, but accounts for the sample as consumed, not as filtered. */
static __always_inline int ppb_consume(struct bpf_perf_event_data *ctx)
{
	__u64 *consumed = ppb__consumed();

	(void)ctx;
	if (consumed)
		*consumed = 1;
	return PPB_DROP;
}
