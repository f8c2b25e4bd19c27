/* The least that a filter can be: two comparisons on what the context already holds. */
#include <linux/bpf.h>
#include <linux/bpf_perf_event.h>
#include <bpf/bpf_helpers.h>

const volatile __u64 span[2];

SEC("perf_event")
int in_span(struct bpf_perf_event_data *ctx)
{
	return ctx->addr >= span[0] && ctx->addr < span[1];
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
