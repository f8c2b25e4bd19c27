/*
 * Turns DWARF's call frame information into compact rules. libdw answers for one address at a time, and runs a
 * function's whole program for each answer. This runs each program once.
 */
#include "rules.h"

#include <dwarf.h>
#include <stdlib.h>

#include "private/bytes.h"

enum { DEEPEST_STATE = 16, LARGEST_OFFSET = (1 << 21) - 1, PLT_ENTRY = 16, LARGEST_PLT = 1 << 24 };
enum tracked { FP, OTHER, RETURN, SP, TRACKED };

/* Where a caller's register is. */
struct place {
	enum { SAME, UNDEFINED, AT_CFA, AT_FP, IN_REGISTER, UNKNOWN } how;
	int64_t number; /* an offset, or a register */
};

struct state {
	/* `kind` is PLAIN unless an expression gives the CFA. A PLT's has `push_ends` instead of an offset. */
	enum ppb_rule_kind kind;
	uint64_t base, push_ends;
	int64_t offset;
	struct place places[TRACKED];
};

/* What the functions that refer to one CIE have in common. */
struct common {
	uint64_t offset; /* in the section */
	bool usable, has_augmentation, is_signal;
	uint8_t encoding;
	uint64_t code_factor, data_factor;
	uint64_t columns[TRACKED];
	struct state initial;
};

struct function {
	uint64_t start, end, common;
	struct bytes program;
};

struct reader {
	struct bytes section;
	uint64_t address;
	bool is_debug_frame, arm64;
	struct common commons[64]; /* the latest, by their offsets */
	struct ppb_rule_rows *out;
};

static uint64_t take_unsigned(struct bytes *from)
{
	return take_leb128(from, false);
}

static uint64_t take_signed(struct bytes *from)
{
	return take_leb128(from, true);
}

static uint64_t take_pointer(const struct reader *reader, struct bytes *from, uint8_t encoding)
{
	uint64_t base = (encoding & 0x70) == DW_EH_PE_pcrel ? reader->address + (from->at - reader->section.at) : 0;

	switch (encoding & 0x0f) {
	case DW_EH_PE_uleb128: return base + take_unsigned(from);
	case DW_EH_PE_sleb128: return base + take_signed(from);
	case DW_EH_PE_udata2: return base + take_number(from, 2);
	case DW_EH_PE_sdata2: return base + (int16_t)take_number(from, 2);
	case DW_EH_PE_udata4: return base + take_number(from, 4);
	case DW_EH_PE_sdata4: return base + (int32_t)take_number(from, 4);
	default: return base + take_number(from, 8);
	}
}

static bool take_prefix(struct bytes *from, const uint8_t *prefix, size_t size)
{
	if ((size_t)(from->end - from->at) < size || memcmp(from->at, prefix, size))
		return false;
	from->at += size;
	return true;
}

#define TAKE(from, ...) take_prefix(from, (const uint8_t[]){ __VA_ARGS__ }, sizeof((const uint8_t[]){ __VA_ARGS__ }))

/* Recognises the few expressions that compilers, linkers and OpenSSL write for the CFA. */
static void set_cfa_expression(struct state *state, struct bytes code)
{
	enum ppb_rule_kind kind = PPB_RULE_PLAIN;

	state->push_ends = 0;
	state->base = take_number(&code, 1) - DW_OP_breg0;
	state->offset = take_signed(&code);
	if (TAKE(&code, DW_OP_deref, DW_OP_plus_uconst, 8)) {
		kind = PPB_RULE_SAVED_SP;
	} else if (TAKE(&code, DW_OP_deref)) {
		kind = PPB_RULE_INDIRECT;
	} else if (TAKE(&code, DW_OP_breg16, 0, DW_OP_lit15, DW_OP_and)) {
		state->push_ends = take_number(&code, 1) - DW_OP_lit0;
		code.failed |= state->push_ends >= PLT_ENTRY || !TAKE(&code, DW_OP_ge, DW_OP_lit3, DW_OP_shl, DW_OP_plus);
	}
	state->kind = code.failed || code.at != code.end ? PPB_RULE_ELSEWHERE : kind;
}

static struct place place_of_expression(const struct common *common, struct bytes code)
{
	bool from_fp = take_number(&code, 1) == DW_OP_breg0 + common->columns[FP];
	int64_t offset = take_signed(&code);

	return (struct place){ from_fp && !code.failed && code.at == code.end ? AT_FP : UNKNOWN, offset };
}

/* A `place` of NULL restores the one that the function began with. */
static void set_place(const struct common *common, struct state *state, uint64_t column, const struct place *place)
{
	for (int i = 0; i < TRACKED; i++)
		if (common->columns[i] == column)
			state->places[i] = place ? *place : common->initial.places[i];
}

static uint16_t slot_of(struct place place, bool from_fp)
{
	uint64_t below = 8 * from_fp - (uint64_t)place.number;

	if (place.how == SAME)
		return 0;
	if (place.how != (from_fp ? AT_FP : AT_CFA) || !below || below % 8 || below / 8 > PPB_SLOT_LOST)
		return PPB_SLOT_LOST;
	return below / 8;
}

/* The rule for a frame whose size, or on arm64 the distance to whose frame record, is too much for a plain one. */
static struct ppb_rule large_rule(const struct reader *reader, const struct state *state)
{
	struct place places[] = { state->places[FP], state->places[OTHER] }, returns = state->places[RETURN];

	if (state->kind != PPB_RULE_PLAIN || state->offset % 8 || state->offset / 8 > LARGEST_OFFSET ||
	    (!reader->arm64 && (returns.how != AT_CFA || returns.number != -8)))
		return (struct ppb_rule){ .kind = PPB_RULE_ELSEWHERE };
	for (int i = 0; i < 2 && reader->arm64; i++)
		places[i].number += (uint64_t)state->offset - PPB_LARGE_TOP;
	return (struct ppb_rule){ state->offset / 8, PPB_RULE_LARGE, state->base, 0, slot_of(places[0], false),
				  slot_of(places[1], false) };
}

static struct ppb_rule compact(const struct reader *reader, const struct common *common, const struct state *state)
{
	const struct ppb_rule elsewhere = { .kind = PPB_RULE_ELSEWHERE };
	const struct place *places = state->places, returns = places[RETURN];
	bool from_fp = places[FP].how == AT_FP;

	if (returns.how == UNDEFINED)
		return (struct ppb_rule){ .kind = PPB_RULE_OUTERMOST };
	if (common->is_signal) /* The kernel's frame is described by expressions, and others are not. */
		return returns.how == UNKNOWN || reader->arm64 ? (struct ppb_rule){ .kind = PPB_RULE_SIGNAL } : elsewhere;
	if (state->kind == PPB_RULE_ELSEWHERE || state->base > 31 || places[SP].how != SAME ||
	    state->offset < -LARGEST_OFFSET)
		return elsewhere;
	if (state->offset > LARGEST_OFFSET - 8 || (reader->arm64 && returns.how == AT_CFA && returns.number < -PPB_LARGE_TOP))
		return large_rule(reader, state);

	struct ppb_rule rule = { state->offset, state->kind, state->base, from_fp, slot_of(places[FP], from_fp),
				 slot_of(places[OTHER], from_fp) };
	bool is_usual = reader->arm64 ? common->columns[RETURN] == common->columns[OTHER] &&
						rule.other_slot != PPB_SLOT_LOST :
					returns.how == AT_CFA && returns.number == -8;
	if (is_usual)
		return rule;
	uint64_t holder = returns.how == SAME ? common->columns[RETURN] : (uint64_t)returns.number;
	if ((returns.how != IN_REGISTER && returns.how != SAME) || holder > (reader->arm64 ? 30 : 15) ||
	    state->kind != PPB_RULE_PLAIN || state->base != common->columns[SP])
		return elsewhere;
	rule.kind = PPB_RULE_RETURN_IN_BASE;
	rule.base = holder;
	return rule;
}

static void emit(const struct reader *reader, const struct common *common, const struct state *state, uint64_t start,
		 uint64_t end)
{
	struct ppb_rule rule = compact(reader, common, state), pushed = rule;

	if (start >= end)
		return;
	if (!state->push_ends || rule.kind != PPB_RULE_PLAIN) {
		ppb_rules_append(reader->out, start, rule);
	} else if (end - start > LARGEST_PLT || start % PLT_ENTRY || reader->out->count > LARGEST_PLT) {
		ppb_rules_append(reader->out, start, (struct ppb_rule){ .kind = PPB_RULE_ELSEWHERE });
	} else {
		pushed.offset += 8;
		for (; end - start >= PLT_ENTRY; start += PLT_ENTRY) {
			ppb_rules_append(reader->out, start, rule);
			ppb_rules_append(reader->out, start + state->push_ends, pushed);
		}
	}
}

/* Carries out an instruction that says where a register or the CFA is. Returns whether it is one. */
static bool change(const struct common *common, struct state *state, uint8_t op, struct bytes *code)
{
	struct place place = { AT_CFA, 0 };
	uint64_t column = op & 0x3f;

	switch (op < 0x40 ? op : op & 0xc0) {
	case DW_CFA_nop:
	case DW_CFA_AARCH64_negate_ra_state: /* signatures are stripped from every return address */
		return true;
	case DW_CFA_GNU_args_size:
		take_unsigned(code);
		return true;
	case DW_CFA_def_cfa:
	case DW_CFA_def_cfa_sf:
	case DW_CFA_def_cfa_register:
		state->kind = PPB_RULE_PLAIN;
		state->push_ends = 0;
		state->base = take_unsigned(code);
		if (op != DW_CFA_def_cfa_register)
			state->offset = op == DW_CFA_def_cfa ? take_unsigned(code) : take_signed(code) * common->data_factor;
		return true;
	case DW_CFA_def_cfa_offset:
		state->offset = take_unsigned(code);
		return true;
	case DW_CFA_def_cfa_offset_sf:
		state->offset = take_signed(code) * common->data_factor;
		return true;
	case DW_CFA_def_cfa_expression:
		set_cfa_expression(state, take_bytes(code, take_unsigned(code)));
		return true;
	case DW_CFA_restore:
	case DW_CFA_restore_extended:
		set_place(common, state, op < 0x40 ? take_unsigned(code) : column, NULL);
		return true;
	case DW_CFA_offset:
		place.number = take_unsigned(code) * common->data_factor;
		set_place(common, state, column, &place);
		return true;
	}

	column = take_unsigned(code);
	switch (op) {
	case DW_CFA_offset_extended: place.number = take_unsigned(code) * common->data_factor; break;
	case DW_CFA_offset_extended_sf: place.number = take_signed(code) * common->data_factor; break;
	case DW_CFA_GNU_negative_offset_extended: place.number = -take_unsigned(code) * common->data_factor; break;
	case DW_CFA_undefined: place.how = UNDEFINED; break;
	case DW_CFA_same_value: place.how = SAME; break;
	case DW_CFA_register: place = (struct place){ IN_REGISTER, take_unsigned(code) }; break;
	case DW_CFA_expression: place = place_of_expression(common, take_bytes(code, take_unsigned(code))); break;
	case DW_CFA_val_offset:
	case DW_CFA_val_offset_sf: place = (struct place){ UNKNOWN, take_unsigned(code) }; break;
	case DW_CFA_val_expression:
		take_bytes(code, take_unsigned(code));
		place.how = UNKNOWN;
		break;
	default: return false;
	}
	set_place(common, state, column, &place);
	return true;
}

/* Runs a program, and adds a row for each stretch of the function. A CIE's own program has an empty function. */
static bool run(const struct reader *reader, const struct common *common, struct state *state,
		const struct function *function)
{
	struct state remembered[DEEPEST_STATE];
	struct bytes code = function->program;
	uint64_t at = function->start;
	int depth = 0;

	while (code.at < code.end && !code.failed) {
		uint8_t op = take_number(&code, 1);
		uint64_t next = at;

		if ((op & 0xc0) == DW_CFA_advance_loc)
			next += (op & 0x3f) * common->code_factor;
		else if (op >= DW_CFA_advance_loc1 && op <= DW_CFA_advance_loc4)
			next += take_number(&code, 1 << (op - DW_CFA_advance_loc1)) * common->code_factor;
		else if (op == DW_CFA_set_loc)
			next = take_pointer(reader, &code, common->encoding);
		else if (op == DW_CFA_remember_state && depth < DEEPEST_STATE)
			remembered[depth++] = *state;
		else if (op == DW_CFA_restore_state && depth)
			*state = remembered[--depth];
		else if (!change(common, state, op, &code))
			code.failed = true;
		code.failed |= next < at;
		if (next > at && !code.failed) {
			emit(reader, common, state, at, next < function->end ? next : function->end);
			at = next;
		}
	}
	if (code.failed)
		*state = (struct state){ .kind = PPB_RULE_ELSEWHERE };
	emit(reader, common, state, at, function->end);
	return !code.failed;
}

/* Takes one CIE or FDE, and returns what follows its id. `common` becomes the offset of its CIE, or -1 for a CIE. */
static struct bytes take_entry(const struct reader *reader, struct bytes *from, uint64_t *common)
{
	uint64_t length = take_number(from, 4), width = length == UINT32_MAX ? 8 : 4;
	struct bytes entry = take_bytes(from, width == 8 ? take_number(from, 8) : length);
	uint64_t here = entry.at - reader->section.at, id = take_number(&entry, width);

	if (reader->is_debug_frame)
		*common = id == (width == 8 ? UINT64_MAX : UINT32_MAX) ? UINT64_MAX : id;
	else
		*common = id ? here - id : UINT64_MAX;
	return entry;
}

static void read_augmentation(const struct reader *reader, struct common *common, struct bytes letters,
			      struct bytes data)
{
	for (uint8_t letter; (letter = take_number(&letters, 1));) {
		if (letter == 'R')
			common->encoding = take_number(&data, 1);
		else if (letter == 'L')
			take_number(&data, 1);
		else if (letter == 'P')
			take_pointer(reader, &data, take_number(&data, 1));
		else if (letter == 'S')
			common->is_signal = true;
	}
}

static const struct common *common_at(struct reader *reader, uint64_t offset)
{
	struct common *common = &reader->commons[offset / 4 % 64];
	struct bytes rest = bytes_from(reader->section, offset);
	uint64_t owner;

	if (common->usable && common->offset == offset)
		return common;
	struct bytes entry = take_entry(reader, &rest, &owner);
	uint64_t version = take_number(&entry, 1);
	struct bytes letters = entry;
	uint8_t first_letter = take_number(&letters, 1);

	*common = (struct common){ .offset = offset, .has_augmentation = first_letter == 'z' };
	common->initial.kind = PPB_RULE_ELSEWHERE;
	while (take_number(&entry, 1))
		;
	if (version >= 4) /* the sizes of an address and of a segment */
		take_bytes(&entry, 2);
	common->code_factor = take_unsigned(&entry);
	common->data_factor = take_signed(&entry);
	common->columns[RETURN] = version == 1 ? take_number(&entry, 1) : take_unsigned(&entry);
	common->columns[FP] = reader->arm64 ? 29 : 6;
	common->columns[OTHER] = reader->arm64 ? 30 : 3;
	common->columns[SP] = reader->arm64 ? 31 : 7;
	if (common->has_augmentation)
		read_augmentation(reader, common, letters, take_bytes(&entry, take_unsigned(&entry)));
	common->usable = owner == UINT64_MAX && (!first_letter || common->has_augmentation) &&
			 run(reader, common, &common->initial, &(struct function){ .program = entry });
	return common->usable ? common : NULL;
}

/* Lists the functions, or only counts them if `functions` is NULL. The count may then be too high. */
static size_t list_functions(struct reader *reader, struct function *functions)
{
	size_t count = 0;

	for (struct bytes rest = reader->section; rest.at < rest.end;) {
		uint64_t offset;
		struct bytes entry = take_entry(reader, &rest, &offset);
		const struct common *common;

		if (entry.failed)
			break;
		if (offset == UINT64_MAX || !functions || !(common = common_at(reader, offset))) {
			count += !functions;
			continue;
		}
		uint64_t start = take_pointer(reader, &entry, common->encoding);
		uint64_t end = start + take_pointer(reader, &entry, common->encoding & 0x0f);

		if (common->has_augmentation)
			take_bytes(&entry, take_unsigned(&entry));
		/* A linker leaves the functions that it has discarded at address 0. */
		if (!entry.failed && start && start < end)
			functions[count++] = (struct function){ start, end, offset, entry };
	}
	return count;
}

static int by_start(const void *one, const void *other)
{
	const struct function *a = one, *b = other;

	return (a->start > b->start) - (a->start < b->start);
}

void ppb_rules_of_frames(struct ppb_rule_rows *out, const uint8_t *section, uint64_t size, uint64_t address,
			 bool is_debug_frame, bool arm64)
{
	struct reader reader = { { section, section + size, false }, address, is_debug_frame, arm64, .out = out };
	struct function *functions = malloc((list_functions(&reader, NULL) + 1) * sizeof(*functions));
	uint64_t covered = 0;

	if (!functions) {
		out->out_of_memory = true;
		return;
	}
	size_t count = list_functions(&reader, functions);
	qsort(functions, count, sizeof(*functions), by_start);
	for (const struct function *function = functions; function < functions + count; function++) {
		const struct common *common = common_at(&reader, function->common);
		struct state state = common->initial;

		/* A signal trampoline claims the byte before it, which may be the last of another function. */
		if (function->start + common->is_signal < covered)
			continue;
		if (function->start < covered && out->count)
			out->count--;
		run(&reader, common, &state, function);
		ppb_rules_append(out, covered = function->end, (struct ppb_rule){ 0 });
	}
	free(functions);
}
