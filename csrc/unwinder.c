#include "unwinder.h"

#include <linux/perf_event.h>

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

/* Appends at most `frames` user frames at `*end`, and a second marker if there were more. */
static int64_t unwind_user(const struct ppb_unwinder *unwinder, int frames, uint64_t **end)
{
	const uint64_t *row = unwinder->registers.words + unwinder->registers.starts[unwinder->row];
	int64_t length = unwinder->registers.lengths[unwinder->row];
	if (length <= unwinder->pc_column || row[0] == PERF_SAMPLE_REGS_ABI_NONE)
		return PPB_UNWIND_DONE;
	struct ppb_thread thread = thread_of(unwinder, row, length);
	*(*end)++ = PERF_CONTEXT_USER;
	for (int depth = 0; depth < frames; depth++) {
		uint64_t address = thread.pc - !thread.interrupted, pc = thread.pc, sp = thread.registers[thread.sp];
		int64_t found = ppb_spaces_find(unwinder->spaces, unwinder->states[unwinder->row], address);
		if (found < 0 && depth)
			break;
		*(*end)++ = pc;
		if (found < 0 || row[0] != PERF_SAMPLE_REGS_ABI_64)
			break;
		const struct ppb_unwind_mapping *mapping = &unwinder->mappings[found];
		if (!mapping->loaded)
			return found;
		enum ppb_cfi_outcome step = PPB_CFI_NO_RULE;
		if (mapping->cfi)
			step = ppb_cfi_step(mapping->cfi, address - mapping->bias, &thread);
		else if (mapping->trampolines)
			step = leave_trampoline(&thread, unwinder->fp);
		/* The dynamic loader's entry has no rule, and a frame pointer of 0 as the ABI asks. */
		if (step == PPB_CFI_NO_RULE && mapping->cfi && thread.known >> unwinder->fp & 1 &&
		    !thread.registers[unwinder->fp])
			step = PPB_CFI_OUTERMOST;
		if (step == PPB_CFI_NO_RULE)
			step = follow_frame_pointer(&thread, unwinder->fp);
		thread.pc &= unwinder->address_mask;
		if (step == PPB_CFI_OUTERMOST || (step == PPB_CFI_STEPPED && !thread.pc))
			return PPB_UNWIND_DONE;
		if (step != PPB_CFI_STEPPED || (thread.pc == pc && thread.registers[thread.sp] == sp))
			break;
	}
	*(*end)++ = PERF_CONTEXT_USER;
	return PPB_UNWIND_DONE;
}

int64_t ppb_unwind(struct ppb_unwinder *unwinder)
{
	for (; unwinder->row < unwinder->kernel.count; unwinder->row++) {
		const uint64_t *chain = unwinder->kernel.words + unwinder->kernel.starts[unwinder->row];
		int64_t length = unwinder->kernel.lengths[unwinder->row];
		if (unwinder->used + length + unwinder->most_frames + 2 > unwinder->room)
			return PPB_UNWIND_FULL;
		uint64_t *start = unwinder->words + unwinder->used, *end = start;
		bool has_registers = unwinder->registers.lengths[unwinder->row];
		int frames = unwinder->most_frames;
		for (int64_t i = 0; i < length && !(has_registers && chain[i] == (uint64_t)PERF_CONTEXT_USER); i++) {
			*end++ = chain[i];
			frames -= chain[i] < (uint64_t)PERF_CONTEXT_MAX;
		}
		int64_t wanted = unwind_user(unwinder, frames, &end);
		if (wanted != PPB_UNWIND_DONE)
			return wanted;
		unwinder->lengths[unwinder->row] = end - start;
		unwinder->used += end - start;
	}
	return PPB_UNWIND_DONE;
}
