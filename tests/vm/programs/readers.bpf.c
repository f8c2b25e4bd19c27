// SPDX-License-Identifier: MIT
/* Notes down what pyperfbpf.h reads of each sample that a PMU made. What is missing stays 0. */
#include "pyperfbpf.h"

struct reading {
	__u64 addr, weight, weight2, weight3, txn, data_src, raw_size, caps, branch_count, oldest_target;
	__u64 dc_miss_lat, br_target;
	bool has_dc_miss_lat, has_br_target;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 512);
	__type(key, __u32);
	__type(value, struct reading);
} readings SEC(".maps");

__u32 samples;

#define NOTE(name)                        \
	if (ppb_##name(ctx, &value)) \
	reading->name = value

SEC("perf_event")
int note(struct bpf_perf_event_data *ctx)
{
	__u32 index = samples++;
	struct reading *reading = bpf_map_lookup_elem(&readings, &index);
	struct ppb_branch oldest;
	__u64 value;

	if (!reading)
		return PPB_DROP;
	NOTE(addr);
	NOTE(weight);
	NOTE(weight2);
	NOTE(weight3);
	NOTE(txn);
	NOTE(data_src);
	NOTE(raw_size);
	NOTE(branch_count);
	ppb_raw(ctx, 0, &reading->caps, 4);
	if (ppb_branches(ctx, reading->branch_count - 1, &oldest, 1))
		reading->oldest_target = oldest.target;
	reading->has_dc_miss_lat = ppb_ibs(ctx, PPB_IBS_DC_MISS_LAT, &reading->dc_miss_lat);
	reading->has_br_target = ppb_ibs(ctx, PPB_IBS_BR_TARGET, &reading->br_target);
	return ppb_consume(ctx);
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
