/* SPDX-License-Identifier: MIT */
/*
 * Time off the CPU. Leaving a CPU costs a thread only a time stamp. The wait is judged when the thread runs again,
 * and since its user stack is still the one that it waited with, only the waits that are kept have it walked.
 */
#pragma once

#define TASK_UNINTERRUPTIBLE 0x2
#define PF_KTHREAD 0x200000
#define NO_WAKER ((__u64)-1)

/* For wall-clock, the ns that a sample stands for. For off-cpu it is 0, and each wait is a sample. */
const volatile __u64 wall_period = 0;

__u64 epoch = 1; /* changes each time that sampling starts, which makes what a ledger says of ticks void */
__u64 is_last_sweep;

/* What we know of one of the target's threads. */
struct ledger {
	__u64 since; /* when the part of its wait that has not been reported began, or 0 while it runs */
	__u64 state, waker;
	__u64 credit; /* time off the CPU that no sample stands for yet */
	__u64 away; /* all of its time off the CPU */
	__u64 epoch, ran; /* at its last tick: the epoch, and the time less `away` */
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct ledger);
} ledgers SEC(".maps");

static __always_inline struct task_struct___ppb_scheduler *this_task(void)
{
	return (void *)ppb__task();
}

/* This member is an int in some kernels and a byte in others. */
static __always_inline bool is_on_cpu(void)
{
	return BPF_CORE_READ_BITFIELD(this_task(), on_cpu);
}

static __always_inline struct ledger *ledger_of(struct task_struct___ppb *task)
{
	return task->bpf_storage ? bpf_task_storage_get(&ledgers, (void *)task, NULL, 0) : NULL;
}

/* The kernel's own threads have no user stack to wait with, and a thread that is exiting no longer has one. */
static __always_inline struct ledger *open_ledger(void *ctx, struct ppb_cpu *cpu)
{
	struct ledger *ledger;

	if (!is_wanted(ctx, cpu) || !ppb__task()->mm || this_task()->flags & PF_KTHREAD)
		return NULL;
	ledger = bpf_task_storage_get(&ledgers, (void *)ppb__task(), NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!ledger)
		__sync_fetch_and_add(&cpu->hit.missed, 1);
	else if (wall_period && !ledger->credit) /* A random start gives a thread that lives briefly its fair chance. */
		ledger->credit = 1 + bpf_get_prandom_u32() * wall_period / (1ULL << 32);
	return ledger;
}

static __always_inline void note_wait(struct ledger *ledger, __u64 task_state)
{
	if (!task_state)
		ledger->state = PPB_STATE_PREEMPTED;
	else if (task_state == TASK_UNINTERRUPTIBLE || BPF_CORE_READ_BITFIELD(this_task(), in_iowait))
		ledger->state = PPB_STATE_IO;
	else
		ledger->state = PPB_STATE_SLEEP;
	ledger->waker = NO_WAKER;
}

/* The arguments of sched_switch are whether the thread was preempted, it, the next thread, and its state. */
ROUTINE on_switch(__u64 *arguments)
{
	struct ppb_cpu *cpu = lane(0);
	struct ledger *ledger;

	if (!cpu)
		return 0;
	if ((ledger = open_ledger(arguments, cpu))) {
		note_wait(ledger, (__u8)arguments[0] ? 0 : (__u32)arguments[3]);
		ledger->since = cpu->hit.switched_at = bpf_ktime_get_ns();
		return 0;
	}
	cpu->hit.switched_at = 0;
	if ((ledger = ledger_of(ppb__task())))
		ledger->since = 0;
	return 0;
}

/*
 * Whether the current thread is doing this itself, and not an interrupt that happened to find it running. An
 * interrupt has a stack of its own, except on x86-64 when it comes from user mode, where it leaves no system call's
 * number in the registers.
 */
static __always_inline bool is_own_doing(void *on_the_stack)
{
	struct pt_regs___ppb *registers = (void *)bpf_task_pt_regs((void *)ppb__task());
	volatile __u64 here = (__u64)on_the_stack, bottom = (__u64)this_task()->stack, top = (__u64)registers;

	return this_task()->pid && here >= bottom && here < top && !(PPB__X86 && (long)registers->orig_ax < 0);
}

SEC("tp_btf/sched_waking")
int ppb_waking(__u64 *arguments)
{
	struct ledger *ledger = ledger_of((void *)arguments[0]);
	__u64 tid;

	if (ledger)
		ledger->waker = is_own_doing(arguments) && ppb_tid(arguments, &tid) ? tid : NO_WAKER;
	return 0;
}

/* Describes in the slot the sample that a wait makes, if it makes one. Its thread may have left the target meanwhile. */
static __always_inline bool weigh_wait(void *ctx, struct ppb_cpu *cpu, struct ledger *ledger, __u64 wait)
{
	__u64 period = wait;

	if (wall_period) {
		ledger->away += wait;
		ledger->credit += wait;
		if (ledger->credit <= wall_period)
			return false;
		period = (ledger->credit - 1) / wall_period * wall_period;
		ledger->credit -= period;
	}
	cpu->hit.period = period;
	cpu->hit.state = ledger->state;
	cpu->hit.waker = ledger->waker;
	return !is_ignored(ctx);
}

ROUTINE on_resume(void *ctx)
{
	struct ledger *ledger = ledger_of(ppb__task());
	struct ppb_cpu *cpu;
	__u64 since, now;

	if (!ledger || !ledger->since)
		return 0;
	since = __sync_lock_test_and_set(&ledger->since, 0);
	cpu = lane(0);
	if (!since || !cpu)
		return 0;
	/* Reading the clock is a good part of the cost, and the switch that has just ended may have read it. */
	now = cpu->hit.switched_at > since ? cpu->hit.switched_at : bpf_ktime_get_ns();
	if (weigh_wait(ctx, cpu, ledger, now - since))
		judge(ctx, cpu);
	return 0;
}

/* A tick stands for all the time that its thread has run since its last, so that its samples add up. */
ROUTINE on_tick(void *ctx)
{
	struct ppb_cpu *cpu = lane(1);
	struct ledger *ledger = open_ledger(ctx, cpu);
	__u64 now = bpf_ktime_get_ns(), ran;

	if (!ledger)
		return 0;
	/* The tick may come just after a switch, before the wait has been added up. */
	ran = (ledger->since ?: now) - ledger->away;
	cpu->hit.period = ledger->epoch == epoch && ran > ledger->ran ? ran - ledger->ran : wall_period;
	cpu->hit.state = PPB_STATE_RUNNING;
	ledger->epoch = epoch;
	ledger->ran = ran;
	judge(ctx, cpu);
	return 0;
}

/*
 * The last three are linked into iterators over all tasks, where "the current thread" is the one being visited.
 * This one starts the clock for the threads that were already waiting when sampling began.
 */
ROUTINE begin_wait(void *ctx)
{
	struct ledger *ledger = is_on_cpu() ? NULL : open_ledger(ctx, slot_at(last_cpu() * lanes));

	if (ledger && !ledger->since) {
		note_wait(ledger, this_task()->__state);
		__sync_val_compare_and_swap(&ledger->since, 0, bpf_ktime_get_ns());
	}
	return 0;
}

static __always_inline __u64 switches(void)
{
	return this_task()->nvcsw + this_task()->nivcsw;
}

/* Takes the part of a wait that has passed, and says whether there is a sample for the filter to judge. */
ROUTINE claim_wait(void *ctx, struct ppb_cpu *cpu)
{
	struct ledger *ledger = ledger_of(ppb__task());
	__u64 since, now;

	cpu->hit.switches = switches();
	if (!ledger || is_on_cpu() || !(since = *(volatile __u64 *)&ledger->since))
		return false;
	now = bpf_ktime_get_ns();
	return __sync_val_compare_and_swap(&ledger->since, since, is_last_sweep ? 0 : now) == since &&
	       weigh_wait(ctx, cpu, ledger, now - since) && passes_gate(ctx, cpu);
}

/* If the thread has run while we read its stack, that may be torn, and the sample is lost. */
ROUTINE is_still_waiting(void *ctx, struct ppb_cpu *cpu)
{
	(void)ctx;
	if (!is_on_cpu() && cpu->hit.switches == switches())
		return true;
	cpu->counters.kept++;
	cpu->counters.lost++;
	return false;
}

static __always_inline bool read_hit(__u64 *out, __u64 offset)
{
	struct ppb_cpu *cpu = fixed_slot();

	return cpu && (*out = *(__u64 *)((char *)&cpu->hit + offset)) != NO_WAKER;
}

#define HIT_READER(name, member)                                      \
	ROUTINE read_##name(void *ctx, __u64 *out)                    \
	{                                                             \
		(void)ctx;                                            \
		return read_hit(out, offsetof(struct ppb_hit, member)); \
	}

HIT_READER(wait, period) HIT_READER(state, state) HIT_READER(waker, waker)

/* The mode, as the header of a perf record has it. */
ROUTINE read_misc(void *ctx, __u64 *out)
{
	ppb_user(ctx, out);
	*out += 1;
	return true;
}

/* What the helpers of the same names would give for the thread being visited. */
ROUTINE get_pid_tgid(void)
{
	return (__u64)this_task()->tgid << 32 | (__u32)this_task()->pid;
}

ROUTINE get_uid_gid(void)
{
	return (__u64)BPF_CORE_READ(this_task(), cred, gid.val) << 32 | BPF_CORE_READ(this_task(), cred, uid.val);
}

ROUTINE get_comm(__u64 *out)
{
	out[0] = out[1] = 0;
	return bpf_probe_read_kernel_str(out, 16, this_task()->comm) < 0;
}
