/* SPDX-License-Identifier: MIT */
/* Gates. Include pyperfbpf.h instead. */
#pragma once

static __always_inline bool ppb_gate_is_open(struct bpf_perf_event_data *ctx)
{
	(void)ctx;
	return true;
}
