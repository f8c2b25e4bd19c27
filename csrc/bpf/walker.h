/* SPDX-License-Identifier: MIT */
/*
 * Unwinds the current thread's user stack. It needs no context, takes no lock and allocates nothing, so any kind of
 * program can call it, in an NMI too. All of its state is in the caller's struct ppb_cpu. That keeps the verifier
 * from telling paths apart, and lets a program of another sampler interrupt it.
 */
#pragma once

#include "tables.h"

#define NOT_OF_USERS (0x00200000 | 0x00000010) /* PF_KTHREAD and PF_IO_WORKER */
#define FRAMES_PER_STEP 8
#define LOST 1 /* in place of the address of a saved register */

/* DWARF's numbers for registers. */
#define DWARF_SP (PPB__X86 ? 7 : 31)
#define DWARF_FP (PPB__X86 ? 6 : 29)
#define DWARF_OTHER (PPB__X86 ? 3 : 30)

/* Indexes in struct pt_regs. */
enum { X86_BP = 4, X86_BX = 5, X86_AX = 10, X86_IP = 16, X86_CS = 17, X86_SP = 19, X86_WORDS = 21 };
enum { ARM64_FP = 29, ARM64_LR = 30, ARM64_SP = 31, ARM64_PC = 32, ARM64_PSTATE = 33, ARM64_WORDS = 34 };
#define X86_INDEXES 0x01236789f4ed5bcaULL /* of the first 16 DWARF registers, four bits each; sp's is not there */
#define X86_32_BIT_CS 0x23
#define ARM64_32_BIT_MODE 0x10
#define ARM64_ADDRESS_BITS ((1ULL << 48) - 1) /* without the signature of pointer authentication */

/* Where a signal frame has the interrupted registers. */
#define X86_SIGNAL_REGISTERS 40
#define ARM64_SIGNAL_REGISTERS 312

/* Adds a frame or a marker to the chain. There is always room, since `step` stops at walk->limit. */
static __always_inline void push_word(struct ppb_cpu *cpu, __u64 word, __u64 sp)
{
	__u64 index = at_most(cpu->chain[0] + 1, PPB_STACK_WORDS - 1);

	cpu->chain[0] = index;
	cpu->chain[index] = word;
	cpu->stack_pointers[index] = sp;
}

static __always_inline bool in_window(const struct ppb_walk *walk, __u64 address)
{
	return address - walk->window_start < walk->window_size;
}

/* The word at an aligned address that is in the window. */
static __always_inline __u64 window_word(const struct ppb_walk *walk, __u64 address)
{
	return *(const __u64 *)(walk->window + (address & (PPB_STACK_PAGE - 8)));
}

/*
 * Moves the window to the page of an address. A read from user memory costs about the same for a page as for a
 * word, and is most of the cost of a walk.
 */
static __noinline bool move_window(struct ppb_walk *walk, __u64 address)
{
	__u64 start = address & -PPB_STACK_PAGE, sp = walk->frame.sp & -8ULL, skipped;

	if (start < sp && sp <= address)
		start = sp;
	skipped = start % PPB_STACK_PAGE;
	walk->window_start = start;
	walk->window_size = PPB_STACK_PAGE - skipped;
	/* The main thread has only its arguments and environment above where it began. */
	if (address < walk->stack_top && walk->stack_top - start < walk->window_size)
		walk->window_size = walk->stack_top - start;
	/* The verifier cannot see that the two add up to a page. It is content because more of the slot follows. */
	if (!bpf_probe_read_user(walk->window + skipped, at_most(walk->window_size, PPB_STACK_PAGE), (void *)start))
		return true;
	walk->window_size = 0;
	return false;
}

/* Gives a register its value, if that is still on the stack. Returns whether it has one. */
static __noinline bool restore(struct ppb_walk *walk, struct ppb_saved *saved)
{
	__u64 at = saved->at;

	if (at % 8)
		return false;
	if (in_window(walk, at))
		saved->value = window_word(walk, at);
	else if (at && bpf_probe_read_user(&saved->value, 8, (void *)at))
		return false;
	saved->at = 0;
	return true;
}

/* Puts the value of a register other than sp in walk->base. Only an interrupted frame has more than two. */
static __always_inline bool read_base(struct ppb_walk *walk, __u64 dwarf)
{
	struct ppb_frame *frame = &walk->frame;

	if (dwarf == DWARF_FP || dwarf == DWARF_OTHER) {
		struct ppb_saved *saved = dwarf == DWARF_FP ? &frame->fp : &frame->other;
		bool known = restore(walk, saved);

		walk->base = saved->value;
		return known;
	}
	walk->base = frame->registers[(PPB__X86 ? X86_INDEXES >> dwarf % 16 * 4 & 15 : dwarf) % 32];
	return !frame->returns && (!PPB__X86 || dwarf < 16);
}

#define PUSHED(bytes) RULE(.kind = PPB_RULE_PLAIN, .base = DWARF_SP, .offset = (bytes) + (PPB__X86 ? 8 : 0))

/* The rule for x86-64 code that begins with these bytes, if they show that its frame record is not in place. */
static __always_inline __u64 rule_for_x86_code(const struct ppb_frame *frame, __u64 code)
{
	/* Python's -X perf trampoline is: sub $8, %rsp; call *%rcx; add $8, %rsp; ret */
	if (code << 24 == 0xc308c48348ULL << 24 || code << 8 == 0xc308c48348d1ffULL << 8)
		return PUSHED(8);
	if (frame->returns)
		return 0;
	if ((__u32)code == 0xfa1e0ff3 || (__u8)code == 0x55 || (__u8)code == 0xc3 || code << 16 == 0xd1ff08ec8348ULL << 16)
		return PUSHED(0); /* endbr64; push %rbp; ret; or the trampoline */
	if (code << 40 == 0xe58948ULL << 40 || code << 40 == 0xec8b48ULL << 40)
		return PUSHED(8); /* mov %rsp, %rbp */
	/* glibc's clone has no rule around its system call: syscall; test %rax, %rax; jl; je; ret */
	if ((code & 0xffffff00ffffffff) == 0xc30174007cc08548)
		return frame->registers[X86_AX] ? PUSHED(0) : RULE(.kind = PPB_RULE_OUTERMOST);
	return code << 16 == 0x7cc08548050fULL << 16 ? PUSHED(0) : 0;
}

static __always_inline __u64 rule_for_arm64_code(const struct ppb_frame *frame, __u32 code)
{
	bool is_hint = (code & 0xfffff01f) == 0xd503201f && code != 0xd503201f; /* bti, paciasp or autiasp */

	if (frame->returns)
		return 0;
	if (is_hint || code == 0xd65f03c0 || (code & 0xffe07fff) == 0xa9a07bfd)
		return PUSHED(0); /* ret; or stp x29, x30, [sp, #-N]! */
	if (code == 0x910003fd) /* mov x29, sp */
		return RULE(.kind = PPB_RULE_FRAME_RECORD, .base = DWARF_SP);
	return 0;
}

/*
 * Chooses a rule for code that has none, such as a JIT's. That is to follow the frame pointer, unless the next
 * instruction shows that it is not set yet, or not any more, or it does not point at the stack above us.
 */
static __noinline bool guess_rule(struct ppb_walk *walk)
{
	struct ppb_frame *frame = &walk->frame;

	/* Code that cannot be read is on a page that is only now being entered, at we do not know what instruction. */
	if (bpf_probe_read_user(&walk->word, 8, (void *)frame->pc) && !frame->returns &&
	    bpf_probe_read_user(&walk->word, PPB__X86 ? 1 : 4, (void *)frame->pc))
		return false;
	walk->rule = PPB__X86 ? rule_for_x86_code(frame, walk->word) : rule_for_arm64_code(frame, walk->word);
	asm volatile("" ::: "memory");
	if (walk->rule)
		return true;
	walk->rule = RULE(.kind = PPB_RULE_FRAME_RECORD);
	walk->guessed = true;
	return restore(walk, &frame->fp) && frame->fp.value >= frame->sp;
}

/* Makes the frame the one whose registers are in frame->registers. */
static __always_inline void begin_at_registers(struct ppb_frame *frame)
{
	const __u64 *registers = frame->registers;

	frame->pc = registers[PPB__X86 ? X86_IP : ARM64_PC];
	frame->sp = registers[PPB__X86 ? X86_SP : ARM64_SP];
	frame->fp = (struct ppb_saved){ registers[PPB__X86 ? X86_BP : ARM64_FP], 0 };
	frame->other = (struct ppb_saved){ registers[PPB__X86 ? X86_BX : ARM64_LR], 0 };
	frame->returns = frame->sp_is_bound = false;
}

/* arm64's struct sigcontext is laid out like its struct pt_regs, and that of x86-64 is not. */
static __always_inline bool leave_signal_frame(struct ppb_walk *walk)
{
	static const __u8 x86_indexes[] = { 9, 8, 7, 6, 3, 2, 1, 0, 14, 13, X86_BP, X86_BX, 12, X86_AX, 11, X86_SP, X86_IP };
	struct ppb_frame *frame = &walk->frame;
	__u64 *saved = PPB__X86 ? (__u64 *)walk->window : frame->registers;
	__u64 at = frame->sp + (PPB__X86 ? X86_SIGNAL_REGISTERS : ARM64_SIGNAL_REGISTERS);

	walk->window_size = 0;
	if (frame->sp_is_bound || bpf_probe_read_user(saved, 8 * (PPB__X86 ? sizeof(x86_indexes) : ARM64_WORDS), (void *)at))
		return false;
	if (PPB__X86) {
		_Pragma("unroll") for (__u64 i = 0; i < sizeof(x86_indexes); i++)
			frame->registers[x86_indexes[i]] = saved[i];
	}
	begin_at_registers(frame);
	return true;
}

static __always_inline void note_slot(struct ppb_saved *saved, __u64 top, __u64 slot)
{
	if (slot)
		saved->at = slot == PPB_SLOT_LOST ? LOST : top - 8 * slot;
}

/* Moves the frame to its caller, whose stack pointer is `cfa`. The slots count down from `top`. */
static __always_inline bool leave_frame(struct ppb_walk *walk, struct ppb_rule rule, __u64 cfa, __u64 top)
{
	struct ppb_frame *frame = &walk->frame;
	__u64 at;

	note_slot(&frame->fp, top, rule.fp_slot);
	note_slot(&frame->other, top, rule.other_slot);
	at = PPB__X86 ? cfa - 8 : frame->other.at;
	if (!PPB__X86 && !at)
		frame->pc = frame->other.value;
	else if (at % 8 == 0 && (in_window(walk, at) || move_window(walk, at)))
		frame->pc = window_word(walk, at);
	else
		return false;
	if (!PPB__X86) {
		frame->pc &= ARM64_ADDRESS_BITS;
		frame->other.at = LOST;
	}
	frame->sp = cfa;
	frame->returns = true;
	return true;
}

/* Follows walk->rule, whatever its kind. Returns false where the walk ends, and sets walk->end unless that is short. */
static __noinline bool follow_any_rule(struct ppb_walk *walk)
{
	struct ppb_frame *frame = &walk->frame;
	struct ppb_rule rule = rule_of(walk->rule);
	__u64 cfa, top;

	if (rule.kind == PPB_RULE_SIGNAL)
		return leave_signal_frame(walk);
	if (rule.kind > PPB_RULE_SIGNAL) {
		if (rule.kind != PPB_RULE_DEAD_END)
			walk->end = rule.kind == PPB_RULE_OUTERMOST ? PPB_WALK_WHOLE : PPB_WALK_NEEDS_COPY;
		return false;
	}
	if (rule.kind == PPB_RULE_FRAME_RECORD) {
		walk->rule = RULE(.kind = PPB_RULE_FRAME_RECORD, .base = rule.base ?: DWARF_FP, .offset = 16, .fp_slot = 2,
				  .other_slot = PPB__X86 ? PPB_SLOT_LOST : 1);
	} else if (!PPB__X86 && frame->sp_is_bound && rule.base == DWARF_SP) {
		/* The stack pointer is unknown, but if the function has a frame record, the frame pointer points at it. */
		if (rule.kind != PPB_RULE_PLAIN || !rule.other_slot || rule.fp_slot != rule.other_slot + 1)
			return false;
		rule.base = DWARF_FP;
		rule.offset = 8 * rule.fp_slot;
		walk->rule = word_of(rule);
	}
	asm volatile("" ::: "memory");
	walk->base = frame->sp;
	if (rule_of(walk->rule).base != DWARF_SP && !read_base(walk, rule_of(walk->rule).base))
		return false;

	rule = rule_of(walk->rule);
	cfa = walk->base + rule.offset;
	if (!PPB__X86)
		frame->sp_is_bound = rule.kind == PPB_RULE_FRAME_RECORD;
	if (rule.kind == PPB_RULE_RETURN_IN_BASE) {
		frame->sp += rule.offset;
		note_slot(&frame->fp, frame->sp, rule.fp_slot);
		note_slot(&frame->other, frame->sp, PPB__X86 ? rule.other_slot : PPB_SLOT_LOST);
		frame->pc = walk->base & (PPB__X86 ? -1ULL : ARM64_ADDRESS_BITS);
		frame->returns = true;
		return true;
	}
	if (rule.kind == PPB_RULE_INDIRECT || rule.kind == PPB_RULE_SAVED_SP) {
		if (bpf_probe_read_user(&walk->word, 8, (void *)cfa))
			return false;
		cfa = walk->word + (rule.kind == PPB_RULE_SAVED_SP ? 8 : 0);
	}
	if (rule.kind == PPB_RULE_LARGE)
		cfa = walk->base + 8L * rule.offset;
	top = !PPB__X86 && rule.kind == PPB_RULE_LARGE ? walk->base + PPB_LARGE_TOP : cfa;
	if (rule.from_fp) {
		if (!restore(walk, &frame->fp))
			return false;
		top = frame->fp.value + 8;
		/* gcc leaves these slots in the rules of an epilogue that has already popped the frame pointer. */
		if (top > cfa || top < frame->sp)
			walk->rule = RULE(.kind = PPB_RULE_PLAIN);
	}
	asm volatile("" ::: "memory");
	return leave_frame(walk, rule_of(walk->rule), cfa, top);
}

/* Whether code that begins with these bytes is a PLT stub, which leads we do not know where. */
static __always_inline bool is_stub(__u64 code)
{
	if (!PPB__X86)
		return (code & 0x9f00001f) == 0x90000010 || (code >> 32 & 0x9f00001f) == 0x90000010; /* [bti;] adrp x16 */
	if ((__u32)code == 0xfa1e0ff3) /* endbr64 */
		code >>= 32;
	return (__u16)code == 0x25ff || (__u16)code == 0xfff2 || (__u16)code == 0xbb41; /* [bnd] jmp *; mov $N, %r11d */
}

/*
 * Whether the frame record that led to this frame was not that of the code without rules, but of one of its callers.
 * That shows if the call that returns here went straight to a function that does have rules.
 */
static __noinline bool skipped_a_frame(struct ppb_walk *walk)
{
	__u64 pc = walk->frame.pc, callee;

	if (bpf_probe_read_user(&walk->word, 8, (void *)pc - 8))
		return false;
	if (PPB__X86 ? (__u8)(walk->word >> 24) != 0xe8 : walk->word >> 58 != 0x25) /* call; bl */
		return false;
	callee = PPB__X86 ? pc + ((__s64)walk->word >> 32) : pc - 4 + ((__s64)(walk->word << 6) >> 38) * 4;
	if (callee - walk->code.start >= walk->code.size || bpf_probe_read_user(&walk->word, 8, (void *)callee) ||
	    is_stub(walk->word))
		return false;
	return search_table(walk, callee + walk->code.bias) && rule_of(walk->rule).kind != PPB_RULE_NONE;
}

/*
 * Passes over the next few frames while they are of the usual kind: in the same mapping, with a plain rule that is
 * cached, and on the same page of the stack. With the mitigations of speculative execution, returning from `step`
 * costs more than such a frame does.
 */
static __always_inline void pass_plain_frames(struct ppb_cpu *cpu)
{
	struct ppb_walk *walk = &cpu->walk;
	struct ppb_frame *frame = &walk->frame;
	__u64 first = at_most(cpu->chain[0] + 1, PPB_STACK_WORDS - FRAMES_PER_STEP), pc = frame->pc, sp = frame->sp, passed;
	__u64 last_start = walk->limit - FRAMES_PER_STEP;
	const __u64 shape = RULE(.kind = 15, .base = 31, .from_fp = 1);

	/* Linux 6.12 forgets the bound on `first` if a sum of it and a constant is compared. */
	asm volatile("" : "+r"(last_start));
	if (!frame->returns || (!PPB__X86 && frame->sp_is_bound) || first > last_start)
		return;
	_Pragma("unroll") for (passed = 0; passed < FRAMES_PER_STEP; passed++) {
		__u64 cfa = sp, word, at;
		struct ppb_rule rule;

		if (pc - 1 - walk->code.start >= walk->code.size || !recall_rule(walk, pc - 1, &word))
			break;
		rule = rule_of(word);
		if ((word & shape) != RULE(.kind = PPB_RULE_PLAIN, .base = DWARF_SP)) {
			if ((word & shape) != RULE(.kind = PPB_RULE_PLAIN, .base = DWARF_FP) || frame->fp.at % 8 ||
			    !in_window(walk, frame->fp.at))
				break;
			cfa = window_word(walk, frame->fp.at);
		}
		cfa += rule.offset;
		at = cfa - (PPB__X86 ? 8 : 8 * rule.other_slot);
		if (at % 8 || !in_window(walk, at) || (!PPB__X86 && at == cfa) || !(word = window_word(walk, at)))
			break;
		cpu->chain[first + passed] = pc;
		cpu->stack_pointers[first + passed] = sp;
		note_slot(&frame->fp, cfa, rule.fp_slot);
		if (PPB__X86)
			note_slot(&frame->other, cfa, rule.other_slot);
		pc = PPB__X86 ? word : word & ARM64_ADDRESS_BITS;
		sp = cfa;
	}
	cpu->chain[0] += passed;
	frame->pc = pc;
	frame->sp = sp;
}

/* bpf_loop's callback. It adds at least one frame to the chain and moves to its caller, or returns 1 at the end. */
static long step(__u32 depth, struct ppb_cpu **held)
{
	struct ppb_cpu *cpu = *held;
	struct ppb_walk *walk = &cpu->walk;
	struct ppb_frame *frame = &walk->frame;
	__u64 address = frame->pc - frame->returns;
	struct ppb_rule rule;

	(void)depth;
	/* A return address that is not in code shows that the walk has gone astray. */
	if (address - walk->code.start >= walk->code.size && !enter_code(cpu, address)) {
		if (!frame->returns)
			push_word(cpu, frame->pc, frame->sp);
		return 1;
	}
	if (walk->guessed) {
		walk->guessed = false;
		if (skipped_a_frame(walk))
			return 1;
	}
	push_word(cpu, frame->pc, frame->sp);
	find_rule(walk, address);
	asm volatile("" ::: "memory");
	rule = rule_of(walk->rule);
	if (rule.kind == PPB_RULE_PLAIN && rule.base == DWARF_SP && !rule.from_fp && (PPB__X86 || !frame->sp_is_bound)) {
		__u64 cfa = frame->sp + rule.offset;

		if (!leave_frame(walk, rule, cfa, cfa))
			return 1;
	} else {
		if ((rule.kind == PPB_RULE_NONE && !guess_rule(walk)) || !follow_any_rule(walk))
			return 1;
		if (!frame->returns)
			push_word(cpu, CONTEXT_USER, 0);
	}
	/* Coroutine libraries begin a stack with a return address of 0. A frame pointer can lead to a 0 by accident. */
	if (!frame->pc && frame->returns && rule_of(walk->rule).kind == PPB_RULE_PLAIN) {
		walk->end = PPB_WALK_WHOLE;
		return 1;
	}
	if (!walk->guessed)
		pass_plain_frames(cpu);
	return cpu->chain[0] + 1 >= walk->limit;
}

enum { WALKED, WALK_32_BITS };

/*
 * Appends the user's frames to cpu->chain, whose first word is the number that follow. As in perf's call chains, a
 * marker comes first. Another comes before each frame that a signal interrupted, and a last one says that the stack
 * is truncated. A thread without a user stack gets nothing.
 *
 * It starts from the registers that the thread last entered the kernel with, which are all of one moment. Those of
 * a precise event are not. Generated code links this as a global function, so its argument might be NULL.
 */
ROUTINE walk_user_stack(struct ppb_cpu *cpu)
{
	struct task_struct___ppb *task = ppb__task();
	struct ppb_frame *frame;
	__u64 *registers;

	if (!cpu)
		return WALKED;
	frame = &cpu->walk.frame;
	registers = frame->registers;
	cpu->walk.end = PPB_WALK_WHOLE;
	cpu->walk.user_start = cpu->chain[0] + 1;
	/* In the middle of an exec, the registers are those of a program that is gone. */
	if (!task->mm || !task->mm->start_code || task->flags & NOT_OF_USERS ||
	    bpf_probe_read_kernel(registers, 8 * (PPB__X86 ? X86_WORDS : ARM64_WORDS), (void *)bpf_task_pt_regs((void *)task)))
		return WALKED;
	cpu->walk.end = PPB_WALK_TRUNCATED;
	if (PPB__X86 ? (__u16)registers[X86_CS] == X86_32_BIT_CS : registers[ARM64_PSTATE] & ARM64_32_BIT_MODE)
		return WALK_32_BITS;
	begin_at_registers(frame);
	cpu->walk.stack_top = task->mm->start_stack & -8ULL;
	cpu->walk.window_size = cpu->walk.guessed = 0;
	check_known_code(cpu, task);

	push_word(cpu, CONTEXT_USER, 0);
	cpu->walk.limit = cpu->chain[0] + 1 + PPB_USER_FRAMES;
	bpf_loop(PPB_USER_FRAMES, step, &cpu, 0);
	if (cpu->walk.end != PPB_WALK_WHOLE && cpu->chain[at_most(cpu->chain[0], PPB_STACK_WORDS - 1)] != CONTEXT_USER)
		push_word(cpu, CONTEXT_USER, 0);
	return WALKED;
}
