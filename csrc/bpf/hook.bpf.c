// SPDX-License-Identifier: MIT
/*
 * The sampler for tracepoints, calls and the scheduler. Its dispatchers are routines like any other: Python links
 * each one by itself, and loads it as the type of program that its hook takes.
 */
#include "hooks/context.h"

#define HOOKS(X)                                                                                             \
	X(find_slot) X(note_namespace) X(on_tracepoint) X(on_call) X(on_switch) X(on_resume) X(on_tick)      \
	X(begin_wait) X(claim_wait) X(is_still_waiting) X(get_pid_tgid) X(get_uid_gid) X(get_comm)           \
	X(read_arg) X(read_wait) X(read_state) X(read_waker) X(read_misc) X(append_record)                   \
	X(take_kernel_frames) X(follow_32_bit_frames)

#include "sampler.bpf.c"

#include "hooks/slots.h"
#include "hooks/hits.h"
#include "hooks/waits.h"

/* These two replace unwind.bpf.c's, which read a perf sample. A wait's registers are the user's, so it has none. */
ROUTINE take_kernel_frames(void *ctx, struct ppb_cpu *cpu)
{
	__u64 in_kernel;

	ppb_kernel(ctx, &in_kernel);
	return cpu->chain[0] = in_kernel ? unwind(ctx, cpu, 0, CONTEXT_KERNEL) : 0;
}

/* Of a 32-bit thread's own frames we give only the first, and the mark of a truncated stack. */
ROUTINE follow_32_bit_frames(void *ctx, struct ppb_cpu *cpu)
{
	__u64 *words = cpu->chain + 1 + at_most(cpu->chain[0], PPB_CHAIN_WORDS);

	(void)ctx;
	words[0] = words[2] = CONTEXT_USER;
	words[1] = PPB__X86 ? cpu->walk.frame.registers[16] : cpu->walk.frame.registers[32];
	return cpu->chain[0] += 3;
}
