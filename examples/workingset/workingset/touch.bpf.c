/* Counts the samples in each block of memory, for each process. */
#include <pyperfbpf.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

const volatile __u64 block_size = 4096; /* Python sets this before loading */
__u64 uncounted;                        /* samples that found the map full */

struct block {
	__u64 pid;
	__u64 address;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1 << 18);
	__type(key, struct block);
	__type(value, __u64);
} touches SEC(".maps");

SEC("perf_event")
int touch(struct bpf_perf_event_data *ctx)
{
	struct block block;
	__u64 zero = 0, *count;

	if (!ppb_pid(ctx, &block.pid) || !ppb_addr(ctx, &block.address))
		return PPB_DROP;
	block.address &= ~(block_size - 1);
	bpf_map_update_elem(&touches, &block, &zero, BPF_NOEXIST);
	count = bpf_map_lookup_elem(&touches, &block);
	__sync_fetch_and_add(count ? count : &uncounted, 1);
	return ppb_consume(ctx);
}
