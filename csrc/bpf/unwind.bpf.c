// SPDX-License-Identifier: MIT
/*
 * The routines that give a sample its whole stack. They are an object of their own, so that a Profiler without
 * stacks never loads them. Only take_kernel_frames and follow_32_bit_frames depend on the kind of program.
 */
#include "pyperfbpf.h"
#include "pyperfbpf/stack.h"

#include "../sampler.h"
#include "routines.h"
#include "sections.h"
#include "walker.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define ABOVE_START_STACK 64

/* Appends a marker and the frames that the kernel's own unwinder finds, if there are any. */
static __always_inline void take_from_helper(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu, __u64 context)
{
	__u64 *words = cpu->chain + 1 + at_most(cpu->chain[0], PPB_CHAIN_WORDS);
	long bytes = bpf_get_stack(ctx, words + 1, PPB_MAX_FRAMES * 8, context == CONTEXT_USER ? BPF_F_USER_STACK : 0);

	if (bytes > 0) {
		words[0] = context;
		cpu->chain[0] += 1 + bytes / 8UL;
	}
}

/*
 * The kernel's frames. An event that records call chains has taken them already, with their marker: a precise
 * event's are right only as its driver took them. On Linux 6.1 the helper does not check that they are there.
 * The leaf is the sample's ip, and not where the interrupt landed, by the rules of `start_at_ip`.
 */
ROUTINE take_kernel_frames(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu)
{
	__u64 in_kernel, ip;
	long bytes;

	cpu->chain[0] = 0;
	ppb_ip(ctx, &ip);
	if (!ppb__asked(ctx, PPB__SAMPLE_CALLCHAIN)) {
		if (ppb_kernel(ctx, &in_kernel) && in_kernel)
			take_from_helper(ctx, cpu, CONTEXT_KERNEL);
	} else if (!(ip >> 63)) {
		cpu->user_leaf = ip;
	} else if (ppb__filled(ppb__data(ctx), PPB__SAMPLE_CALLCHAIN)) {
		bytes = bpf_get_stack(ctx, cpu->chain + 1, PPB_MAX_FRAMES * 8, 0);
		cpu->chain[0] = bytes > 16 ? bytes / 8UL : 2;
		cpu->chain[1] = CONTEXT_KERNEL;
		cpu->chain[2] = ip;
	}
	return cpu->chain[0];
}

/* There are no tables for 32-bit code. Its frame pointers give no sign of where they end, so it is never whole. */
ROUTINE follow_32_bit_frames(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu)
{
	struct ppb_walk_news *shared = get_news();

	if (shared)
		shared->met_32_bits = true;
	if (!ppb__asked(ctx, PPB__SAMPLE_CALLCHAIN))
		take_from_helper(ctx, cpu, CONTEXT_USER);
	if (cpu->chain[0] < cpu->walk.user_start) {
		push_word(cpu, CONTEXT_USER, 0);
		push_word(cpu, PPB__X86 ? cpu->walk.frame.registers[X86_IP] : cpu->walk.frame.registers[ARM64_PC], 0);
	}
	push_word(cpu, CONTEXT_USER, 0);
	return cpu->chain[0];
}

/* As read_chain, for the whole stack. It unwinds once for each sample: generated code clears `has_stack` first. */
ROUTINE read_stack(struct bpf_perf_event_data *ctx, __u64 *out, struct ppb_cpu *cpu)
{
	if (!cpu->has_stack) {
		cpu->has_stack = true;
		cpu->user_leaf = 0;
		take_kernel_frames(ctx, cpu);
		if (walk_user_stack(cpu) == WALK_32_BITS)
			follow_32_bit_frames(ctx, cpu);
		if (cpu->user_leaf)
			cpu->chain[2] = cpu->user_leaf;
	}
	*out = cpu->chain[0];
	return *out != 0;
}

ROUTINE stack_is_whole(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu)
{
	(void)ctx;
	return cpu->walk.end == PPB_WALK_WHOLE;
}

ROUTINE append_stack(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu, __u64 at)
{
	__u64 *section = section_at(cpu, at), count;
	bool present = read_stack(ctx, &count, cpu) &&
		       !bpf_probe_read_kernel(section + 1, at_most(count, PPB_STACK_WORDS - 1) * 8, cpu->chain + 1);

	return end_section(section, at, present, count * 8);
}

struct copy_job {
	struct ppb_cpu *cpu;
	__u8 *to;
};

/*
 * Copies the stack up to the end of one more page, from walk->base on, and leaves in walk->word how much has been
 * copied. A page that the thread has not touched yet, such as the one that it faults on, is not the stack's end.
 */
static long copy_page(__u32 index, struct copy_job *job)
{
	struct ppb_walk *walk = &job->cpu->walk;
	__u64 done = walk->base - walk->frame.sp, size = PPB_STACK_PAGE - walk->base % PPB_STACK_PAGE;

	(void)index;
	if (!bpf_probe_read_user(job->to + at_most(done, PPB_STACK_COPY), at_most(size, PPB_STACK_PAGE), (void *)walk->base))
		walk->word = done + size;
	walk->base += size;
	return 0;
}

/* If the walk stopped for want of a rule, adds the frame that it reached and the stack above it, for Python. */
ROUTINE append_stack_copy(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu, __u64 at)
{
	__u64 *section = section_at(cpu, at), size;
	struct ppb_walk *walk = &cpu->walk;
	struct copy_job job = { cpu, (__u8 *)(section + 1) + sizeof(walk->frame) };
	struct ppb_walk_news *shared;

	(void)ctx;
	if (!cpu->has_stack || walk->end != PPB_WALK_NEEDS_COPY || !(shared = get_news()))
		return end_section(section, at, false, 0);
	shared->copied = true;
	restore(walk, &walk->frame.fp);
	restore(walk, &walk->frame.other);
	bpf_probe_read_kernel(section + 1, sizeof(walk->frame), &walk->frame);
	walk->base = walk->frame.sp;
	walk->word = 0;
	bpf_loop(PPB_STACK_COPY / PPB_STACK_PAGE, copy_page, &job, 0);
	/* The main thread has only its arguments and environment above where it began. */
	size = ppb__task()->mm->start_stack + ABOVE_START_STACK - walk->frame.sp;
	return end_section(section, at, true, sizeof(walk->frame) + (size < walk->word ? size : walk->word));
}

#define KEY_WORDS (PPB_CHAIN_WORDS - 1)

MAP(tails, HASH, struct ppb_stack_tail, __u64, 1);

/* Replaces the last words of the chain by the number of a piece that has them, which it leaves in walk->word. */
static long split_off_tail(__u32 index, struct ppb_cpu **held)
{
	struct ppb_cpu *cpu = *held;
	struct ppb_stack_tail *tail = (void *)cpu->walk.window;
	struct ppb_walk_news *shared = get_news();
	__u64 *number, fresh;

	(void)index;
	if (cpu->walk.base <= KEY_WORDS || !shared)
		return 1;
	tail->outer = cpu->walk.word;
	bpf_probe_read_kernel(tail->words, sizeof(tail->words),
			      cpu->chain + 1 + at_most(cpu->walk.base - PPB_TAIL_WORDS, PPB_STACK_WORDS));
	if (!(number = bpf_map_lookup_elem(&tails, tail))) {
		fresh = __sync_fetch_and_add(&shared->tail_count, 1) + 1;
		if (fresh >> 31 == 0)
			bpf_map_update_elem(&tails, tail, &fresh, BPF_NOEXIST);
		if (!(number = bpf_map_lookup_elem(&tails, tail)))
			return 1;
	}
	cpu->walk.word = *number;
	cpu->walk.base -= PPB_TAIL_WORDS;
	return 0;
}

/*
 * The stack as part of a key, which has a fixed size. The outer frames of a deeper one are stored in pieces, which
 * many stacks share, and the upper half of the section's length has the number of the first. If there is no room for
 * a piece, the stack is truncated.
 */
ROUTINE append_stack_key(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu, __u64 at)
{
	__u64 *section = section_at(cpu, at), count, end;

	/* A read that fails fills its destination with zeros. */
	bpf_probe_read_kernel(section, PPB_CHAIN_WORDS * 8, NULL);
	if (!read_stack(ctx, &cpu->walk.base, cpu))
		return end_section(section, at, false, 0);
	cpu->walk.word = 0;
	bpf_loop(PPB_STACK_WORDS / PPB_TAIL_WORDS, split_off_tail, &cpu, 0);
	count = at_most(cpu->walk.base, KEY_WORDS);
	bpf_probe_read_kernel(section + 1, count * 8, cpu->chain + 1);
	end = end_section(section, at, true, count * 8);
	if (cpu->walk.base > KEY_WORDS)
		section[KEY_WORDS] = CONTEXT_USER;
	else
		section[0] |= cpu->walk.word << 32;
	return end;
}

struct lending {
	struct ppb_cpu *cpu;
	struct ppb_stack *stack;
};

static long lend_frame(__u32 index, struct lending *job)
{
	__u64 at = at_most(index + 1, PPB_STACK_WORDS - 1), word = job->cpu->chain[at];
	struct ppb_stack *stack = job->stack;

	if (word >= FIRST_CONTEXT)
		return 0;
	if (stack->count >= PPB_STACK_FRAMES)
		return stack->truncated = true;
	stack->frames[at_most(stack->count++, PPB_STACK_FRAMES - 1)] = word;
	stack->kernel_count += at < job->cpu->walk.user_start;
	return 0;
}

/* Puts the stack in the map of a user's program, where ppb_stack() finds it. */
ROUTINE lend_stack(struct bpf_perf_event_data *ctx, struct ppb_cpu *cpu, void *map)
{
	__u32 zero = 0;
	struct lending job = { cpu, bpf_map_lookup_elem(map, &zero) };
	__u64 words;

	if (!job.stack || !read_stack(ctx, &words, cpu))
		return 0;
	job.stack->count = job.stack->kernel_count = 0;
	job.stack->truncated = cpu->walk.end != PPB_WALK_WHOLE;
	job.stack->ppb__is_current = true;
	return bpf_loop(words, lend_frame, &job, 0);
}

/* The program may also be attached to an event of its own, where it must not see an earlier sample's stack. */
ROUTINE take_stack_back(struct bpf_perf_event_data *ctx, void *map)
{
	__u32 zero = 0;
	struct ppb_stack *stack = bpf_map_lookup_elem(map, &zero);

	(void)ctx;
	if (stack)
		stack->ppb__is_current = false;
	return 0;
}

#define ROUTINES(X)                                                                                  \
	X(take_kernel_frames) X(follow_32_bit_frames) X(walk_user_stack) X(read_stack) X(stack_is_whole) \
	X(append_stack) X(append_stack_copy) X(append_stack_key) X(lend_stack) X(take_stack_back)

const volatile char routine_names[] = ROUTINES(NAME);

/* Never attached, like the program of the same name in sampler.bpf.c. */
SEC("perf_event")
__attribute__((naked)) int ppb_filter(void)
{
	asm volatile("r0 = 0; if r0 == 0 goto 1f;" ROUTINES(CALL) "1: exit;");
}
