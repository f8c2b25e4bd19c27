/* SPDX-License-Identifier: MIT */
/* Tracepoints and calls, for which each hit is a sample. */
#pragma once

/* A tracepoint's program must always return 1. Anything else hides the hit from every other user of perf. */
ROUTINE on_tracepoint(void *ctx)
{
	struct ppb_cpu *cpu = lane(0);

	if (is_wanted(ctx, cpu))
		judge(ctx, cpu);
	return 1;
}

/* The generated filter gives the lane back as it ends. */
ROUTINE on_call(void *ctx)
{
	struct ppb_cpu *first = lane(0), *cpu;

	if (!is_wanted(ctx, first))
		return 0;
	cpu = pass_lane(0, bpf_get_current_pid_tgid());
	if (!cpu) {
		__sync_fetch_and_add(&first->hit.missed, 1);
		return 0;
	}
	judge(ctx, cpu);
	cpu->hit.owner = 0;
	return 0;
}

/* One of the first six arguments, at a function's first instruction. */
ROUTINE read_arg(void *ctx, __u64 *out, __u64 number)
{
	/* The words of pt_regs that hold di, si, dx, cx, r8 and r9, a byte each. On arm64 they are x0 to x5. */
	*out = hook_register(ctx, PPB__X86 ? 0x08090b0c0d0eULL >> number * 8 & 0xff : number);
	return true;
}

/* As append_raw, for a tracepoint's record. Its first word is left as zeros. */
ROUTINE append_record(void *ctx, struct ppb_cpu *cpu, __u64 at)
{
	__u64 *section = section_at(cpu, at), size;
	bool present = hook_raw_size(ctx, &size);

	size = at_most(size, PPB_LONGEST_RECORD);
	present = present && read_record(ctx, 0, section + 1, size);
	section[1] = 0;
	return end_section(section, at, present, size);
}
