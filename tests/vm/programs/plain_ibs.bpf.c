// SPDX-License-Identifier: MIT
/* Keeps slow loads by their IBS registers. It knows libbpf's headers, and nothing of pyperfbpf. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct perf_raw_frag {
	void *data;
	__u32 size;
};
struct perf_raw_record {
	struct perf_raw_frag frag;
};
struct perf_sample_data {
	__u64 sample_flags;
	struct perf_raw_record *raw;
};
struct bpf_perf_event_data_kern {
	struct perf_sample_data *data;
};
#pragma clang attribute pop

extern void *bpf_cast_to_kern_ctx(void *ctx) __ksym;

const volatile __u64 threshold = 0;

SEC("perf_event")
int slow_loads(void *ctx)
{
	struct bpf_perf_event_data_kern *kern = bpf_cast_to_kern_ctx(ctx);
	struct perf_sample_data *data = kern->data;
	const __u32 data3_offset = 4 + 4 * 8;
	__u64 data3;

	if (!(data->sample_flags & 1 << 10) || !data->raw || data->raw->frag.size < data3_offset + 8)
		return 0;
	if (bpf_probe_read_kernel(&data3, 8, data->raw->frag.data + data3_offset))
		return 0;
	return (data3 & 1) && (data3 >> 32 & 0xffff) > threshold;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
