// SPDX-License-Identifier: MIT
/* Finds out what this kernel does for a perf_event program, and rejects every sample. */
#include "pyperfbpf.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

__u64 runs, has_kfunc, was_prepared;

SEC("perf_event")
int ppb_probe(struct bpf_perf_event_data *ctx)
{
	runs++;
	has_kfunc = PPB__DIRECT;
	was_prepared = ppb__filled(ppb__data(ctx), PPB__SAMPLE_TIME);
	return 0;
}
