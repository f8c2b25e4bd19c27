/* SPDX-License-Identifier: MIT */
/*
 * Which slot a hook works in, and whose hits it takes.
 *
 * Unlike a perf_event program, a hook can begin while another is running on the same CPU: the clock interrupts the
 * scheduler, and a uprobe's program can be preempted. So each CPU has several slots, which we call its lanes. One
 * more, after them all, is for the iterator, which may sleep.
 */
#pragma once

#define MOST_LANES 4
#define DEEPEST_CGROUP 64

const volatile __u32 lanes = 1, asleep_slot = 0;

__u64 only_cgroup; /* the id of the cgroup that is the target, or 0 */

MAP(filters, PROG_ARRAY, __u32, __u32, 1); /* Python gives each kind of program one of its own. */

static __always_inline struct ppb_cpu *slot_at(__u32 index)
{
	return bpf_map_lookup_elem(&cpus, &index);
}

static __always_inline struct ppb_cpu *lane(__u32 number)
{
	return slot_at(bpf_get_smp_processor_id() * lanes + number);
}

/* Finds the lane whose owner is `from`, and gives it to `to`. */
static __always_inline struct ppb_cpu *pass_lane(__u64 from, __u64 to)
{
#pragma unroll
	for (__u32 number = 0; number < MOST_LANES; number++) {
		struct ppb_cpu *cpu = number < lanes ? lane(number) : NULL;

		if (cpu && cpu->hit.owner == from &&
		    (from == to || __sync_val_compare_and_swap(&cpu->hit.owner, from, to) == from))
			return cpu;
	}
	return NULL;
}

static __always_inline struct ppb_cpu *fixed_slot(void)
{
	return entry() == PPB_ENTRY_ASLEEP ? slot_at(asleep_slot) : lane(entry() == PPB_ENTRY_TICK);
}

/* The slot that the dispatcher has prepared for the generated filter. */
ROUTINE find_slot(void)
{
	__u64 thread;

	if (entry() != PPB_ENTRY_CALL)
		return (long)fixed_slot();
	thread = bpf_get_current_pid_tgid();
	return (long)pass_lane(thread, thread);
}

static __always_inline bool is_in_cgroup(void)
{
	__u64 index = bpf_core_enum_value(enum cgroup_subsys_id___ppb, perf_event_cgrp_id___ppb);
	struct css_set___ppb *set = BPF_CORE_READ(ppb__task(), cgroups);
	struct cgroup_subsys_state___ppb_tree *state;

	bpf_probe_read_kernel(&state, sizeof(state), (void *)set + bpf_core_field_offset(set->subsys) + 8 * index);
	for (int depth = 0; state && depth < DEEPEST_CGROUP; depth++, state = BPF_CORE_READ(state, parent))
		if (BPF_CORE_READ(state, cgroup, kn, id) == only_cgroup)
			return true;
	return false;
}

/* A hook fires for the whole machine, so this comes first. `cpu` is any lane of the CPU in question. */
static __always_inline bool is_wanted(void *ctx, struct ppb_cpu *cpu)
{
	return cpu && cpu->hit.enabled && !is_ignored(ctx) && (!only_cgroup || is_in_cgroup());
}

/* Counts a sample of the target, and says whether the gate lets it through. */
static __always_inline bool passes_gate(void *ctx, struct ppb_cpu *cpu)
{
	cpu->counters.seen++;
	if (!gated || ppb_gate_is_open(ctx))
		return true;
	cpu->counters.gated++;
	return false;
}

/* Hands a sample of the target to the generated filter, which does not return here. */
static __always_inline void judge(void *ctx, struct ppb_cpu *cpu)
{
	if (!passes_gate(ctx, cpu))
		return;
	bpf_tail_call(ctx, &filters, 0);
	cpu->counters.filtered++;
	cpu->counters.undecided++;
}

/* Python runs this once, in its own thread. */
ROUTINE note_namespace(void)
{
	own_namespace = current_namespace();
	return 0;
}
