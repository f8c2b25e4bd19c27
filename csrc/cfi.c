#include "cfi.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <stdlib.h>
#include <string.h>

enum { CACHE_BITS = 13, DEEPEST_EXPRESSION = 16 };

struct recipe {
	int target;
	size_t length;
	Dwarf_Op *ops, own_ops[3];
};

struct rule {
	uint64_t address;
	enum ppb_cfi_outcome outcome;
	bool signal;
	int return_column, count;
	struct recipe cfa, changed[];
};

struct ppb_cfi {
	Elf *elf, *debug_elf;
	Dwarf *debug;
	Dwarf_CFI *eh_frame, *debug_frame;
	struct rule *cache[1 << CACHE_BITS];
};

struct ppb_cfi *ppb_cfi_open(int fd, int debug_fd)
{
	struct ppb_cfi *cfi = calloc(1, sizeof(*cfi));
	if (!cfi)
		return NULL;
	elf_version(EV_CURRENT);
	cfi->elf = elf_begin(fd, ELF_C_READ, NULL);
	cfi->eh_frame = dwarf_getcfi_elf(cfi->elf);
	elf_cntl(cfi->elf, ELF_C_FDDONE);
	if (debug_fd >= 0) {
		cfi->debug_elf = elf_begin(debug_fd, ELF_C_READ, NULL);
		cfi->debug = dwarf_begin_elf(cfi->debug_elf, DWARF_C_READ, NULL);
		cfi->debug_frame = dwarf_getcfi(cfi->debug);
		elf_cntl(cfi->debug_elf, ELF_C_FDDONE);
	}
	return cfi;
}

static void free_rule(struct rule *rule)
{
	if (rule)
		free(rule->cfa.ops);
	free(rule);
}

void ppb_cfi_close(struct ppb_cfi *cfi)
{
	for (int i = 0; i < 1 << CACHE_BITS; i++)
		free_rule(cfi->cache[i]);
	dwarf_cfi_end(cfi->eh_frame);
	dwarf_end(cfi->debug);
	elf_end(cfi->debug_elf);
	elf_end(cfi->elf);
	free(cfi);
}

/* Short programs live in the frame or on our stack; long ones belong to libdw, for as long as the CFI. */
static void keep(struct recipe *recipe, int target, Dwarf_Op *ops, size_t length)
{
	*recipe = (struct recipe){ .target = target, .length = length, .ops = length > 3 ? ops : NULL };
	if (length && length <= 3)
		memcpy(recipe->own_ops, ops, length * sizeof(*ops));
}

static enum ppb_cfi_outcome compile(Dwarf_Frame *frame, struct rule *rule)
{
	Dwarf_Op room[3], *ops;
	size_t length;
	rule->return_column = dwarf_frame_info(frame, NULL, NULL, &rule->signal);
	if (rule->return_column < 0 || rule->return_column >= PPB_DWARF_REGISTERS ||
	    dwarf_frame_cfa(frame, &ops, &length))
		return PPB_CFI_FAILED;
	keep(&rule->cfa, 0, ops, length);
	if (rule->cfa.ops) { /* unlike a register's program, the CFA's is promised only while the frame lives */
		if (!(rule->cfa.ops = malloc(length * sizeof(*ops))))
			return PPB_CFI_FAILED;
		memcpy(rule->cfa.ops, ops, length * sizeof(*ops));
	}
	for (int target = 0; target < PPB_DWARF_REGISTERS; target++) {
		if (dwarf_frame_register(frame, target, room, &ops, &length))
			return PPB_CFI_FAILED;
		/* Other undefined registers keep their values: libdw counts x86's rbx among them by default. */
		if (length)
			keep(&rule->changed[rule->count++], target, ops, length);
		else if (ops && target == rule->return_column)
			return PPB_CFI_OUTERMOST;
	}
	return PPB_CFI_STEPPED;
}

static const struct rule *rule_at(struct ppb_cfi *cfi, uint64_t address)
{
	struct rule **slot = &cfi->cache[address * 0x9e3779b97f4a7c15 >> (64 - CACHE_BITS)];
	if (*slot && (*slot)->address == address)
		return *slot;
	struct rule *rule = calloc(1, sizeof(*rule) + PPB_DWARF_REGISTERS * sizeof(struct recipe));
	if (!rule)
		return NULL;
	Dwarf_Frame *frame;
	rule->address = address;
	rule->outcome = PPB_CFI_NO_RULE;
	if (!dwarf_cfi_addrframe(cfi->eh_frame, address, &frame) ||
	    !dwarf_cfi_addrframe(cfi->debug_frame, address, &frame)) {
		rule->outcome = compile(frame, rule);
		free(frame);
	}
	free_rule(*slot);
	*slot = realloc(rule, sizeof(*rule) + rule->count * sizeof(struct recipe));
	if (!*slot)
		*slot = rule;
	return *slot;
}

bool ppb_thread_read(const struct ppb_thread *thread, uint64_t address, uint64_t *word)
{
	uint64_t offset = address - thread->stack_start;
	if (offset >= thread->stack_size || thread->stack_size - offset < sizeof(*word))
		return false;
	memcpy(word, thread->stack + offset, sizeof(*word));
	return true;
}

static bool read_register(const struct ppb_thread *thread, uint64_t number, uint64_t offset, uint64_t *word)
{
	if (number >= PPB_DWARF_REGISTERS || !(thread->known >> number & 1))
		return false;
	*word = thread->registers[number] + offset;
	return true;
}

static bool combine(uint8_t atom, uint64_t *left, uint64_t right)
{
	switch (atom) {
	case DW_OP_plus: *left += right; return true;
	case DW_OP_minus: *left -= right; return true;
	case DW_OP_mul: *left *= right; return true;
	case DW_OP_and: *left &= right; return true;
	case DW_OP_or: *left |= right; return true;
	case DW_OP_shl: *left = right < 64 ? *left << right : 0; return true;
	case DW_OP_shr: *left = right < 64 ? *left >> right : 0; return true;
	case DW_OP_ge: *left = (int64_t)*left >= (int64_t)right; return true;
	case DW_OP_gt: *left = (int64_t)*left > (int64_t)right; return true;
	case DW_OP_le: *left = (int64_t)*left <= (int64_t)right; return true;
	case DW_OP_lt: *left = (int64_t)*left < (int64_t)right; return true;
	case DW_OP_eq: *left = *left == right; return true;
	case DW_OP_ne: *left = *left != right; return true;
	default: return false;
	}
}

/* Runs the straight-line DWARF that PLTs, signal frames and realigned stacks use. With `cfa`, the recipe is
 * a register's, and yields its place on the stack unless it says otherwise. */
static bool evaluate(const struct recipe *recipe, const struct ppb_thread *thread, const uint64_t *cfa,
		     uint64_t *result)
{
	const Dwarf_Op *op = recipe->ops ? recipe->ops : recipe->own_ops, *end = op + recipe->length;
	uint64_t stack[DEEPEST_EXPRESSION];
	int top = -1;
	bool is_place = cfa, good = true;
	for (; good && op < end && top + 1 < DEEPEST_EXPRESSION; op++) {
		uint8_t atom = op->atom;
		if (atom == DW_OP_call_frame_cfa && cfa)
			stack[++top] = *cfa;
		else if (atom == DW_OP_bregx)
			good = read_register(thread, op->number, op->number2, &stack[++top]);
		else if (atom >= DW_OP_breg0 && atom <= DW_OP_breg31)
			good = read_register(thread, atom - DW_OP_breg0, op->number, &stack[++top]);
		else if (atom == DW_OP_regx)
			return read_register(thread, op->number, 0, result);
		else if (atom >= DW_OP_lit0 && atom <= DW_OP_lit31)
			stack[++top] = atom - DW_OP_lit0;
		else if (atom >= DW_OP_const1u && atom <= DW_OP_consts)
			stack[++top] = op->number;
		else if (top < 0)
			good = false;
		else if (atom == DW_OP_plus_uconst)
			stack[top] += op->number;
		else if (atom == DW_OP_deref)
			good = ppb_thread_read(thread, stack[top], &stack[top]);
		else if (atom == DW_OP_stack_value)
			is_place = false;
		else if (atom == DW_OP_drop)
			top--;
		else if ((good = top-- > 0))
			good = combine(atom, &stack[top], stack[top + 1]);
	}
	if (!good || op < end || top < 0)
		return false;
	*result = stack[top];
	return !is_place || ppb_thread_read(thread, stack[top], result);
}

/* Whether a register is saved at a fixed distance from the CFA, which is then own_ops[1].number. */
static bool is_at_cfa(const struct recipe *recipe)
{
	return !recipe->ops && recipe->length == 2 && recipe->own_ops[1].atom == DW_OP_plus_uconst;
}

/* Without a stack pointer, the CFA follows from the frame pointer, which points at where the caller's is saved. */
static bool cfa_by_frame_pointer(const struct rule *rule, const struct ppb_thread *thread, uint64_t *cfa)
{
	for (const struct recipe *recipe = rule->changed; recipe < rule->changed + rule->count; recipe++)
		if (recipe->target == thread->fp && is_at_cfa(recipe))
			return read_register(thread, thread->fp, -recipe->own_ops[1].number, cfa);
	return false;
}

enum ppb_cfi_outcome ppb_cfi_step(struct ppb_cfi *cfi, uint64_t address, struct ppb_thread *thread)
{
	const struct rule *rule = rule_at(cfi, address);
	if (!rule || rule->outcome != PPB_CFI_STEPPED)
		return rule ? rule->outcome : PPB_CFI_FAILED;
	uint64_t cfa;
	if (!evaluate(&rule->cfa, thread, NULL, &cfa))
		return PPB_CFI_FAILED;
	if (thread->sp_is_bound && !cfa_by_frame_pointer(rule, thread, &cfa))
		return PPB_CFI_FAILED;
	struct ppb_thread caller = *thread;
	caller.sp_is_bound = false;
	caller.registers[caller.sp] = cfa;
	for (const struct recipe *recipe = rule->changed; recipe < rule->changed + rule->count; recipe++) {
		uint64_t bit = 1ull << recipe->target, value;
		/* gcc leaves an epilogue's rules pointing below the stack pointer, at what it has popped already. */
		bool popped = is_at_cfa(recipe) && cfa + recipe->own_ops[1].number < thread->stack_start;
		if (evaluate(recipe, thread, &cfa, &value)) {
			caller.registers[recipe->target] = value;
			caller.known |= bit;
		} else if (!popped || recipe->target == rule->return_column) {
			caller.known &= ~bit;
		}
	}
	if (!read_register(&caller, rule->return_column, 0, &caller.pc))
		return PPB_CFI_FAILED;
	caller.interrupted = rule->signal;
	*thread = caller;
	return PPB_CFI_STEPPED;
}
