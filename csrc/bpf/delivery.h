/* SPDX-License-Identifier: MIT */
/* What happens to a sample that the filter has passed. */
#pragma once

#include "sections.h"

#define MAX_SECTION 2048

/* The callee of a tail call returns to our caller. Falling through must not give the verifier a known value. */
static __noinline int call_program(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu)
{
	bpf_tail_call(ctx, &links, PPB_LINK_PROGRAM);
	return cpu->zero;
}

/* Whether the user's program keeps the sample. */
ROUTINE ask_program(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu)
{
	volatile __u64 *consumed = ppb__consumed();

	if (!consumed)
		return false;
	*consumed = 0;
	if (call_program(ctx, cpu))
		return true;
	if (*consumed)
		cpu->counters.consumed++;
	else
		cpu->counters.filtered++;
	return false;
}

/* Whether the sample is within the limit. Another CPU may have reached it since the dispatcher looked. */
ROUTINE take_one(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu)
{
	struct ppb_control *shared = get_control();

	(void)ctx;
	if (shared && __sync_fetch_and_add(&shared->taken, 1) < limit)
		return true;
	cpu->counters.seen--;
	cpu->counters.ignored++;
	return false;
}

ROUTINE append_raw(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu, __u64 at)
{
	__u64 *section = section_at(cpu, at), size = 0;
	bool present = ppb_raw_size(ctx, &size) && size <= MAX_SECTION &&
		       !bpf_probe_read_kernel(section + 1, at_most(size, MAX_SECTION),
					      BPF_CORE_READ(ppb__raw(ctx), frag.data));

	return end_section(section, at, present, size);
}

ROUTINE append_branches(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu, __u64 at)
{
	__u64 *section = section_at(cpu, at), count = 0;
	bool present = ppb_branch_count(ctx, &count) && count <= PPB_MAX_BRANCHES &&
		       (!count || ppb_branches(ctx, 0, (void *)(section + 1), at_most(count, PPB_MAX_BRANCHES)));

	return end_section(section, at, present, count * sizeof(struct ppb_branch));
}

ROUTINE append_callchain(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu, __u64 at)
{
	__u64 *section = section_at(cpu, at), count = 0;
	bool present = read_chain(ctx, &count, cpu) &&
		       !bpf_probe_read_kernel(section + 1, at_most(count, PPB_CHAIN_WORDS - 1) * 8, cpu->chain + 1);

	return end_section(section, at, present, count * 8);
}

/* The same as part of a key, which must not end in what an earlier sample left there. */
ROUTINE append_chain_key(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu, __u64 at)
{
	/* A read that fails fills its destination with zeros. */
	bpf_probe_read_kernel(section_at(cpu, at), PPB_CHAIN_WORDS * 8, NULL);
	return append_callchain(ctx, cpu, at);
}

/* Only now does the kernel gather ids, call chains and stack copies: they are in the output event's sample_type. */
ROUTINE deliver(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu, __u64 size)
{
	cpu->counters.kept++;
	if (size > sizeof(cpu->payload) ||
	    bpf_perf_event_output(ctx, &outputs, BPF_F_CURRENT_CPU, cpu->payload, at_most(size, sizeof(cpu->payload))))
		cpu->counters.lost++;
	return 0;
}

/* Counts the sample under the key in the payload. */
ROUTINE count(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu, void *table)
{
	struct ppb_count *entry = bpf_map_lookup_elem(table, cpu->payload);
	__u64 period;

	cpu->counters.consumed++;
	ppb_period(ctx, &period);
	if (!entry) {
		struct ppb_count first = {};

		ppb_time(ctx, &first.time);
		ppb_tid(ctx, &first.tid);
		bpf_map_update_elem(table, cpu->payload, &first, BPF_NOEXIST);
		entry = bpf_map_lookup_elem(table, cpu->payload);
	}
	if (entry) {
		__sync_fetch_and_add(&entry->count, 1);
		__sync_fetch_and_add(&entry->period, period);
	} else {
		cpu->counters.overflow_count++;
		cpu->counters.overflow_period += period;
	}
	return 0;
}

ROUTINE send_signal(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu, __u32 number)
{
	(void)ctx;
	if (bpf_send_signal_thread(number))
		cpu->counters.unsignalled++;
	return 0;
}

#define DELIVERY(X)                                                                                    \
	X(ask_program) X(take_one) X(append_raw) X(append_branches) X(append_callchain) X(append_chain_key) \
	X(deliver) X(count) X(send_signal)
