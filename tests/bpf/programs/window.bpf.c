/* Keeps the samples whose address is in a window. It knows nothing of pyperfbpf.h. */
#include <linux/bpf.h>
#include <linux/bpf_perf_event.h>
#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

__u64 start, end, kept, rejected;

SEC("perf_event")
int window(struct bpf_perf_event_data *ctx)
{
    __u64 address = ctx->addr;

    if (address < start || address >= end) {
        rejected++;
        return 0;
    }
    kept++;
    return 1;
}
