// SPDX-License-Identifier: MIT
/*
 * The dispatcher, which is what events are attached to, and the routines that generated filters call.
 */
#include "pyperfbpf.h"

#include "../sampler.h"
#include "members.h"
#include "routines.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

const volatile __u64 limit = 0;
const volatile bool gated = false;
const volatile bool members_only = false; /* a per-CPU event stands in for a per-process one */
const volatile bool contested = false; /* a thread may carry the event more than once */
const volatile __u32 only_mode = PPB_MODE_ANY;
const volatile bool in_one_program = false; /* a member is sampled only until it calls exec */
const volatile __u32 own_pid = 0; /* set where the event would sample the threads that Profilers run */

struct claim {
	__u64 epoch, start_time;
	__u32 tid, cpu;
};

/* Python replaces those of one entry with maps of the size that the job needs. */
MAP(cpus, ARRAY, __u32, struct ppb_cpu, 1);
MAP(control, ARRAY, __u32, struct ppb_control, 1);
MAP(claims, HASH, struct claim, __u64, 1);
MAP(outputs, PERF_EVENT_ARRAY, __u32, __u32, 1);
MAP(links, PROG_ARRAY, __u32, __u32, 2);

static __always_inline struct ppb_control *get_control(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&control, &zero);
}

/* Of a thread's copies of the event on one CPU, the first to fire is the only one that counts. */
static __always_inline bool is_spare_copy(struct bpf_perf_event_data *ctx)
{
	struct ppb_control *shared = get_control();
	struct claim claim = { shared ? shared->epoch : 0, ppb__task()->start_time, bpf_get_current_pid_tgid(),
			       bpf_get_smp_processor_id() };
	__u64 id, *owner = bpf_map_lookup_elem(&claims, &claim);

	ppb_id(ctx, &id);
	if (owner)
		return *owner != id;
	bpf_map_update_elem(&claims, &claim, &id, BPF_NOEXIST);
	return false;
}

/* A thread's own events end as it exits. After that it soon has no id for a sample to give. */
static __always_inline bool is_member(struct bpf_perf_event_data *ctx)
{
	__u64 pid, tid, flags;

	if (!ppb_pid(ctx, &pid) || !(flags = flags_of(pid)) || ppb__task()->exit_state)
		return false;
	if (in_one_program && flags & PPB_MEMBER_EXECUTED)
		return false;
	return flags & PPB_MEMBER_PROCESS || (ppb_tid(ctx, &tid) && flags_of(tid) & PPB_MEMBER_THREAD);
}

/* pyperfbpf/live/system/own_threads.py sees to it that they have such a name from their birth. */
static __always_inline bool is_own_thread(struct bpf_perf_event_data *ctx)
{
	const char *name = ppb__task()->comm;
	__u64 pid;

	return name[0] == 'p' && name[1] == 'p' && name[2] == 'b' && name[3] == '-' && ppb_pid(ctx, &pid) &&
	       pid == own_pid;
}

static __always_inline bool is_past_limit(void)
{
	struct ppb_control *shared;

	return limit && (shared = get_control()) && shared->taken >= limit;
}

static __always_inline bool is_ignored(struct bpf_perf_event_data *ctx)
{
	__u64 value = 0;

	if (only_mode && ppb_user(ctx, &value) && value != (only_mode == PPB_MODE_USER))
		return true;
	if (members_only && !is_member(ctx))
		return true;
	if (own_pid && is_own_thread(ctx))
		return true;
	if (contested && is_spare_copy(ctx))
		return true;
	return is_past_limit();
}

#ifndef HOOKS /* hook.bpf.c has dispatchers of its own, and shares the rest of this file */
#define HOOKS(X)

SEC("perf_event")
int ppb_dispatch(struct bpf_perf_event_data *ctx)
{
	__u32 index = bpf_get_smp_processor_id();
	struct ppb_cpu *cpu = bpf_map_lookup_elem(&cpus, &index);

	if (!cpu)
		return 0;
	if (is_ignored(ctx)) {
		cpu->counters.ignored++;
		return 0;
	}
	cpu->counters.seen++;
	if (gated && !ppb_gate_is_open(ctx)) {
		cpu->counters.gated++;
		return 0;
	}
	bpf_tail_call(ctx, &links, PPB_LINK_FILTER);
	cpu->counters.filtered++;
	cpu->counters.undecided++;
	return 0;
}
#endif

/* The kernel wants a BTF type for each function of a program. This one fits them all. */
ROUTINE any_routine(void)
{
	return 0;
}

/* The verifier checks a function of this type once by itself, and not again for each call to it. */
__noinline long any_global_routine(struct ppb_cpu *cpu)
{
	return cpu != NULL;
}

#include "readers.h"
#include "memos.h"
#include "delivery.h"

#define ROUTINES(X) READERS(X) X(recall) DELIVERY(X) HOOKS(X)

const volatile char routine_names[] = ROUTINES(NAME);

/*
 * Never attached. Loading it makes libbpf append every routine and relocate it for the running kernel, and the
 * calls say where each one went. The verifier sees that they cannot be reached, so it spends no time on them.
 */
SEC("perf_event")
__attribute__((naked)) int ppb_filter(void)
{
	asm volatile("r0 = 0; if r0 == 0 goto 1f;" ROUTINES(CALL) "1: exit;");
}
