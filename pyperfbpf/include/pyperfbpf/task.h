/* SPDX-License-Identifier: MIT */
/* Readers of the sampled thread: who it is, its registers and its memory. Include pyperfbpf.h instead. */
#pragma once

static __always_inline struct task_struct___ppb *ppb__task(void)
{
	return (void *)bpf_get_current_task_btf();
}

/* A task's id in a pid namespace other than the first. A task outside that namespace has none. */
static __always_inline bool ppb__id_in(struct pid_namespace___ppb *ns, struct task_struct___ppb *task,
				       __u64 *out)
{
	struct pid___ppb *pid = BPF_CORE_READ(task, thread_pid);
	__u32 level = BPF_CORE_READ(ns, level);
	struct upid___ppb *upid;

	if (!pid || BPF_CORE_READ(pid, level) < level)
		return false;
	upid = (void *)pid + bpf_core_field_offset(pid->numbers) + level * bpf_core_type_size(struct upid___ppb);
	*out = BPF_CORE_READ(upid, nr);
	return BPF_CORE_READ(upid, ns) == ns;
}

/* The process id, as whoever opened the event sees it. */
static __always_inline bool ppb_pid(struct bpf_perf_event_data *ctx, __u64 *out)
{
	struct pid_namespace___ppb *ns = PPB__GET(ppb__opened_event(ctx), ns);

	if (PPB__GET(ns, level))
		return ppb__id_in(ns, ppb__task()->group_leader, out);
	*out = bpf_get_current_pid_tgid() >> 32;
	return true;
}

static __always_inline bool ppb_tid(struct bpf_perf_event_data *ctx, __u64 *out)
{
	struct pid_namespace___ppb *ns = PPB__GET(ppb__opened_event(ctx), ns);

	if (PPB__GET(ns, level))
		return ppb__id_in(ns, ppb__task(), out);
	*out = (__u32)bpf_get_current_pid_tgid();
	return true;
}

static __always_inline bool ppb_cpu(struct bpf_perf_event_data *ctx, __u64 *out)
{
	(void)ctx;
	*out = bpf_get_smp_processor_id();
	return true;
}

static __always_inline bool ppb_uid(struct bpf_perf_event_data *ctx, __u64 *out)
{
	(void)ctx;
	*out = (__u32)bpf_get_current_uid_gid();
	return true;
}

static __always_inline bool ppb_gid(struct bpf_perf_event_data *ctx, __u64 *out)
{
	(void)ctx;
	*out = bpf_get_current_uid_gid() >> 32;
	return true;
}

/* The thread's name, padded with zeros. */
static __always_inline bool ppb_comm(struct bpf_perf_event_data *ctx, char out[16])
{
	(void)ctx;
	return !bpf_get_current_comm(out, 16);
}

/* The id of the thread's cgroup in the hierarchy that has the perf_event controller, as perf records it. */
static __always_inline bool ppb_cgroup(struct bpf_perf_event_data *ctx, __u64 *out)
{
	struct task_struct___ppb *task = ppb__task();
	struct cgroup_subsys_state___ppb *state;
	struct css_set___ppb *set;
	__u64 index;

	(void)ctx;
	if (!bpf_core_enum_value_exists(enum cgroup_subsys_id___ppb, perf_event_cgrp_id___ppb))
		return false;
	index = bpf_core_enum_value(enum cgroup_subsys_id___ppb, perf_event_cgrp_id___ppb);
	set = BPF_CORE_READ(task, cgroups);
	if (bpf_probe_read_kernel(&state, sizeof(state), (void *)set + bpf_core_field_offset(set->subsys) + 8 * index))
		return false;
	*out = BPF_CORE_READ(state, cgroup, kn, id);
	return true;
}

static __always_inline bool ppb_ip(struct bpf_perf_event_data *ctx, __u64 *out)
{
	*out = PPB__X86 ? PPB__REGISTER(ctx, 16) : PPB__REGISTER(ctx, 32);
	return true;
}

/* 1 if the sample was taken in user mode, else 0. */
static __always_inline bool ppb_user(struct bpf_perf_event_data *ctx, __u64 *out)
{
	/* The privilege level in cs, or the exception level in pstate. */
	*out = PPB__X86 ? (PPB__REGISTER(ctx, 17) & 3) != 0 : (PPB__REGISTER(ctx, 33) & 0xf) == 0;
	return true;
}

static __always_inline bool ppb_kernel(struct bpf_perf_event_data *ctx, __u64 *out)
{
	ppb_user(ctx, out);
	*out ^= 1;
	return true;
}

/* A register, by perf's number for it: PERF_REG_X86_* or PERF_REG_ARM64_* of <asm/perf_regs.h>. */
static __always_inline bool ppb_reg(struct bpf_perf_event_data *ctx, __u32 number, __u64 *out)
{
	__u64 *regs, word = number;

	if (PPB__X86) {
		/* Places in pt_regs, a byte each, of ax bx cx dx si di bp sp; ip flags cs ss; r8 to r15. */
		__u64 places = number < 8 ? 0x13040e0d0c0b050a : number < 16 ? 0x14111210 : 0x0001020306070809;

		if (number >= 24 || (number >= 12 && number < 16))
			return false;
		word = places >> number % 8 * 8 & 0xff;
	} else if (number > 32) {
		return false;
	}
	/* To the kernel, the context opens with a pointer to the registers. */
	if (bpf_probe_read_kernel(&regs, sizeof(regs), ctx) || bpf_probe_read_kernel(out, sizeof(*out), regs + word))
		return false;
	if (PPB__X86 && (number == 10 || number == 11))
		*out &= 0xffff; /* FRED keeps other state beside the selectors */
	return true;
}

/* Bytes of the sampled process's memory. Kernel memory, and pages that are not present, are missing. */
static __always_inline bool ppb_memory(struct bpf_perf_event_data *ctx, __u64 address, void *out, __u32 size)
{
	(void)ctx;
	return !bpf_probe_read_user(out, size, (void *)address);
}
