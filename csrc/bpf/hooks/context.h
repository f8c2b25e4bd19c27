/* SPDX-License-Identifier: MIT */
/*
 * pyperfbpf.h's readers for programs that are not given a perf sample. Their context is only ever passed on to
 * helpers, so the same instructions can be loaded as any kind of program. Include this in place of pyperfbpf.h.
 */
#pragma once

static unsigned long long hook_register(void *ctx, unsigned long long index);
#define PPB__REGISTER(ctx, index) hook_register(ctx, index)

#include "pyperfbpf.h"

#include "../../hook.h"
#include "../../sampler.h"
#include "kernel_scheduler.h"

const volatile __u32 record_size = 0; /* of a tracepoint's record, without its strings */
const volatile __u16 string_fields[PPB_STRINGS] = {}; /* the offsets of the fields that locate those, then zeros */

__u64 own_namespace; /* the Profiler's struct pid_namespace, or 0 in the first */

/* Which kind of program this is. The verifier sees a constant, and drops the branches of the other kinds. */
static __always_inline __u64 entry(void)
{
	__u64 kind;

	asm volatile("%0 = %1" : "=r"(kind) : "i"(PPB_ENTRY_MARK));
	return kind;
}

/* The address of the sample's struct pt_regs. A wait has the registers with which its thread entered the kernel. */
static __always_inline __u64 *registers_of(void *ctx)
{
	__u64 *registers = ctx;

	if (entry() > PPB_ENTRY_TICK)
		return (void *)bpf_task_pt_regs((void *)ppb__task());
	if (entry() != PPB_ENTRY_CALL)
		bpf_probe_read_kernel(&registers, sizeof(registers), ctx);
	return registers;
}

static __always_inline unsigned long long hook_register(void *ctx, unsigned long long index)
{
	__u64 word;

	bpf_probe_read_kernel(&word, sizeof(word), registers_of(ctx) + (index & 63));
	return word;
}

static __always_inline bool hook_reg(void *ctx, __u32 number, __u64 *out)
{
	__u64 *registers = registers_of(ctx);

	return ppb_reg((void *)&registers, number, out);
}

static __always_inline bool hook_id(struct task_struct___ppb *task, __u32 in_first, __u64 *out)
{
	*out = in_first;
	return !own_namespace || ppb__id_in((void *)own_namespace, task, out);
}

static __always_inline __u32 last_cpu(void)
{
	return ((struct task_struct___ppb_scheduler *)ppb__task())->wake_cpu;
}

static long find_slot(void);

static __always_inline __u64 hook_period(void)
{
	struct ppb_cpu *cpu = (void *)find_slot();

	return cpu ? cpu->hit.period : 1;
}

/* Bytes of a tracepoint's record, which is the program's context. */
static __always_inline bool read_record(void *ctx, __u64 offset, void *out, __u32 size)
{
	return !bpf_probe_read_kernel(out, size, ctx + (offset & 0xffff));
}

static __always_inline bool hook_raw_size(void *ctx, __u64 *out)
{
	struct {
		__u16 start, size;
	} string;

	*out = record_size;
#pragma unroll
	for (int i = 0; i < PPB_STRINGS; i++)
		if (string_fields[i] && read_record(ctx, string_fields[i], &string, sizeof(string)) &&
		    string.start + string.size > *out)
			*out = string.start + string.size;
	return record_size;
}

/* The kernel has written a pointer of its own over the record's first word, so that is not to be read. */
static __always_inline bool hook_raw(void *ctx, __u64 offset, void *out, __u32 size)
{
	__u64 whole;

	return hook_raw_size(ctx, &whole) && offset >= 8 && offset <= whole && size <= whole - offset &&
	       read_record(ctx, offset, out, size);
}

#define ppb_pid(ctx, out) ((void)(ctx), hook_id(ppb__task()->group_leader, bpf_get_current_pid_tgid() >> 32, out))
#define ppb_tid(ctx, out) ((void)(ctx), hook_id(ppb__task(), bpf_get_current_pid_tgid(), out))
#define ppb_cpu(ctx, out) ((void)(ctx), *(__u64 *)(out) = entry() == PPB_ENTRY_ASLEEP ? last_cpu() : bpf_get_smp_processor_id(), true)
#define ppb_time(ctx, out) ({ (void)(ctx), *(__u64 *)(out) = bpf_ktime_get_ns(); true; })
#define ppb_period(ctx, out) ({ (void)(ctx), *(__u64 *)(out) = hook_period(); true; })
#define ppb_reg(ctx, number, out) hook_reg(ctx, number, out)
#define ppb_raw_size(ctx, out) hook_raw_size(ctx, out)
#define ppb_raw(ctx, offset, out, size) hook_raw(ctx, offset, out, size)
#define ppb__asked(ctx, bits) ((void)(ctx), false)
