#include "unwinder.h"

#include <linux/perf_event.h>
#include <string.h>

enum { X86_SP = 7, X86_BX = 3, X86_IP = 16, ARM64_LR = 30 }; /* DWARF numbers */

static bool is_x86(const struct ppb_thread *thread)
{
	return thread->sp == X86_SP;
}

/* For code without rules, such as a JIT's. x86-64 and arm64 lay their frame records out alike. */
static enum ppb_cfi_outcome follow_frame_pointer(struct ppb_thread *thread, int fp)
{
	uint64_t record = thread->registers[fp];
	if (!(thread->known >> fp & 1) || record < thread->registers[thread->sp] ||
	    !ppb_thread_read(thread, record + 8, &thread->pc) ||
	    !ppb_thread_read(thread, record, &thread->registers[fp]))
		return PPB_CFI_FAILED;
	thread->registers[thread->sp] = record + 16;
	thread->known = 1ull << fp | 1ull << thread->sp;
	thread->interrupted = false;
	thread->sp_is_bound = !is_x86(thread);
	return PPB_CFI_STEPPED;
}

/* Reads a register from the stack. It is unknown if that fails. */
static void load_register(struct ppb_thread *thread, int number, uint64_t address)
{
	thread->known &= ~(1ull << number);
	thread->known |= (uint64_t)ppb_thread_read(thread, address, &thread->registers[number]) << number;
}

/* The registers are where the kernel's struct sigcontext has them. */
static enum ppb_cfi_outcome leave_signal_frame(struct ppb_thread *thread)
{
	uint64_t frame = thread->registers[thread->sp], fp_at = frame + (is_x86(thread) ? 120 : 544);
	uint64_t sp_at = fp_at + (is_x86(thread) ? 40 : 16);

	thread->known = 0;
	load_register(thread, thread->fp, fp_at);
	load_register(thread, is_x86(thread) ? X86_BX : ARM64_LR, fp_at + 8);
	load_register(thread, thread->sp, sp_at);
	thread->interrupted = true;
	return !thread->sp_is_bound && ppb_thread_read(thread, sp_at + 8, &thread->pc) ? PPB_CFI_STEPPED : PPB_CFI_FAILED;
}

/* Follows one of the compact rules that stand in for DWARF's: those of PLT stubs, signal trampolines and Go. */
static enum ppb_cfi_outcome follow_compact_rule(struct ppb_thread *thread, struct ppb_rule rule)
{
	if (rule.kind == PPB_RULE_NONE || rule.kind == PPB_RULE_FRAME_RECORD)
		return PPB_CFI_NO_RULE;
	if (rule.kind == PPB_RULE_OUTERMOST)
		return PPB_CFI_OUTERMOST;
	if (rule.kind == PPB_RULE_SIGNAL)
		return leave_signal_frame(thread);
	if (rule.kind != PPB_RULE_PLAIN || rule.base != thread->sp || (thread->sp_is_bound && !rule.fp_slot))
		return PPB_CFI_FAILED;

	uint64_t cfa = thread->sp_is_bound ? thread->registers[thread->fp] + 8 * rule.fp_slot :
					     thread->registers[thread->sp] + rule.offset;
	if (rule.fp_slot)
		load_register(thread, thread->fp, cfa - 8 * rule.fp_slot);
	if (is_x86(thread) || rule.other_slot) {
		if (!ppb_thread_read(thread, cfa - 8 * (is_x86(thread) ? 1 : rule.other_slot), &thread->pc))
			return PPB_CFI_FAILED;
	} else if (thread->interrupted && thread->known >> ARM64_LR & 1) {
		thread->pc = thread->registers[ARM64_LR];
	} else {
		return PPB_CFI_FAILED;
	}
	thread->registers[thread->sp] = cfa;
	thread->interrupted = thread->sp_is_bound = false;
	return PPB_CFI_STEPPED;
}

/* A trampoline takes 16 bytes of stack with its return address, and calls the interpreter. It has no rules,
 * and on x86-64 not every release of Python gives it a frame pointer. */
static enum ppb_cfi_outcome leave_trampoline(struct ppb_thread *thread, int fp)
{
	uint64_t sp = thread->registers[thread->sp];
	if (thread->interrupted || !ppb_thread_read(thread, sp + 8, &thread->pc))
		return PPB_CFI_FAILED;
	if (thread->registers[fp] == sp)
		ppb_thread_read(thread, sp, &thread->registers[fp]);
	thread->registers[thread->sp] = sp + 16;
	return PPB_CFI_STEPPED;
}

static struct ppb_thread thread_of(const struct ppb_unwinder *unwinder, const uint64_t *row, int64_t length)
{
	struct ppb_thread thread = {
		.pc = row[unwinder->pc_column],
		.interrupted = true,
		.sp = unwinder->sp,
		.fp = unwinder->fp,
		.stack = unwinder->stacks + unwinder->stack_starts[unwinder->row],
		.stack_size = unwinder->stack_sizes[unwinder->row],
	};
	for (int number = 0; number < PPB_DWARF_REGISTERS; number++) {
		int column = unwinder->columns[number];
		if (column && column < length) {
			thread.registers[number] = row[column];
			thread.known |= 1ull << number;
		}
	}
	thread.stack_start = thread.registers[thread.sp];
	return thread;
}

/* The thread as of the frame that BPF code stopped at. */
static struct ppb_thread thread_of_copy(const struct ppb_unwinder *unwinder)
{
	static const uint8_t x86_indexes[] = { 10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0 }; /* in pt_regs */
	const uint8_t *copy = unwinder->stacks + unwinder->stack_starts[unwinder->row];
	struct ppb_frame frame;

	memcpy(&frame, copy, sizeof(frame));
	struct ppb_thread thread = {
		.pc = frame.pc,
		.interrupted = !frame.returns,
		.sp_is_bound = frame.sp_is_bound,
		.sp = unwinder->sp,
		.fp = unwinder->fp,
		.stack = copy + sizeof(frame),
		.stack_start = frame.sp,
		.stack_size = unwinder->stack_sizes[unwinder->row] - sizeof(frame),
	};
	int other = is_x86(&thread) ? X86_BX : ARM64_LR;

	for (int number = 0; !frame.returns && number < (is_x86(&thread) ? 16 : 32); number++) {
		thread.registers[number] = frame.registers[is_x86(&thread) ? x86_indexes[number] : number];
		thread.known |= 1ull << number;
	}
	if (is_x86(&thread)) { /* The rule of a PLT stub reads the instruction's address as a register. */
		thread.registers[X86_IP] = frame.pc;
		thread.known |= 1ull << X86_IP;
	}
	thread.registers[thread.sp] = frame.sp;
	thread.registers[thread.fp] = frame.fp.value;
	thread.registers[other] = frame.other.value;
	thread.known |= 1ull << thread.sp | (uint64_t)!frame.fp.at << thread.fp | (uint64_t)!frame.other.at << other;
	return thread;
}

static enum ppb_cfi_outcome step_out(const struct ppb_unwind_mapping *mapping, uint64_t address,
				     struct ppb_thread *thread)
{
	enum ppb_cfi_outcome step = PPB_CFI_NO_RULE;

	if (mapping->cfi)
		step = ppb_cfi_step(mapping->cfi, address - mapping->bias, thread);
	else if (mapping->trampolines)
		step = leave_trampoline(thread, thread->fp);
	if (step == PPB_CFI_NO_RULE)
		step = follow_compact_rule(thread, ppb_rules_find(mapping->rules, mapping->rule_count, address - mapping->bias));
	return step == PPB_CFI_NO_RULE ? follow_frame_pointer(thread, thread->fp) : step;
}

/* Appends the thread's frame and at most `frames` - 1 of its callers at `*end`, and a marker if there were more. */
static int64_t unwind_thread(const struct ppb_unwinder *unwinder, struct ppb_thread thread, int frames, uint64_t **end)
{
	for (int depth = 0; depth < frames; depth++) {
		uint64_t address = thread.pc - !thread.interrupted, pc = thread.pc, sp = thread.registers[thread.sp];
		int64_t found = ppb_spaces_find(unwinder->spaces, unwinder->states[unwinder->row], address);
		if (found < 0 && depth)
			break;
		if (depth && thread.interrupted)
			*(*end)++ = PERF_CONTEXT_USER;
		*(*end)++ = pc;
		if (found < 0)
			break;
		const struct ppb_unwind_mapping *mapping = &unwinder->mappings[found];
		if (!mapping->loaded)
			return found;
		enum ppb_cfi_outcome step = step_out(mapping, address, &thread);
		thread.pc &= unwinder->address_mask;
		/* A copy from BPF code has zeros for the pages that it could not read, so there a 0 is not the end. */
		if (step == PPB_CFI_OUTERMOST || (step == PPB_CFI_STEPPED && !thread.pc && !unwinder->resumes))
			return PPB_UNWIND_DONE;
		if (step != PPB_CFI_STEPPED || (thread.pc == pc && thread.registers[thread.sp] == sp))
			break;
	}
	*(*end)++ = PERF_CONTEXT_USER;
	return PPB_UNWIND_DONE;
}

static int64_t unwind_user(const struct ppb_unwinder *unwinder, int frames, uint64_t **end)
{
	const uint64_t *row = unwinder->registers.words + unwinder->registers.starts[unwinder->row];
	int64_t length = unwinder->registers.lengths[unwinder->row];
	if (length <= unwinder->pc_column || row[0] == PERF_SAMPLE_REGS_ABI_NONE)
		return PPB_UNWIND_DONE;
	*(*end)++ = PERF_CONTEXT_USER;
	if (row[0] == PERF_SAMPLE_REGS_ABI_64)
		return unwind_thread(unwinder, thread_of(unwinder, row, length), frames, end);
	*(*end)++ = row[unwinder->pc_column];
	*(*end)++ = PERF_CONTEXT_USER;
	return PPB_UNWIND_DONE;
}

/* The chain ends in the frame that BPF code stopped at, and the marker of a truncated stack. Both are taken back. */
static int64_t resume_user(const struct ppb_unwinder *unwinder, int frames, const uint64_t *start, uint64_t **end)
{
	if (*end - start < 2 || unwinder->stack_sizes[unwinder->row] < (int64_t)sizeof(struct ppb_frame) || frames < 0)
		return PPB_UNWIND_DONE;
	*end -= 2;
	return unwind_thread(unwinder, thread_of_copy(unwinder), frames + 1, end);
}

int64_t ppb_unwind(struct ppb_unwinder *unwinder)
{
	for (; unwinder->row < unwinder->kernel.count; unwinder->row++) {
		const uint64_t *chain = unwinder->kernel.words + unwinder->kernel.starts[unwinder->row];
		int64_t length = unwinder->kernel.lengths[unwinder->row];
		if (unwinder->used + length + 2 * unwinder->most_frames + 4 > unwinder->room)
			return PPB_UNWIND_FULL;
		uint64_t *start = unwinder->words + unwinder->used, *end = start;
		bool has_registers = unwinder->registers.lengths[unwinder->row];
		int frames = unwinder->most_frames;
		for (int64_t i = 0; i < length && !(has_registers && chain[i] == (uint64_t)PERF_CONTEXT_USER); i++) {
			*end++ = chain[i];
			frames -= chain[i] < (uint64_t)PERF_CONTEXT_MAX;
		}
		int64_t wanted = unwinder->resumes ? resume_user(unwinder, frames, start, &end) :
						     unwind_user(unwinder, frames, &end);
		if (wanted != PPB_UNWIND_DONE)
			return wanted;
		unwinder->lengths[unwinder->row] = end - start;
		unwinder->used += end - start;
	}
	return PPB_UNWIND_DONE;
}
