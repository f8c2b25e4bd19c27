/* One of everything that holds a resource, and small enough to load a thousand times. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct event {
    __u64 total;
};

const volatile __u64 step;
__u64 totals[1];

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __uint(map_flags, BPF_F_MMAPABLE);
    __type(key, __u32);
    __type(value, __u64);
} counts SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 16);
    __type(value, struct event);
} events SEC(".maps");

SEC("raw_tp")
int run(void)
{
    struct event event = {totals[0] += step};
    __u32 zero = 0;

    bpf_map_update_elem(&counts, &zero, &event.total, BPF_ANY);
    return bpf_ringbuf_output(&events, &event, sizeof event, 0);
}

SEC("perf_event")
int idle(void)
{
    return 0;
}
