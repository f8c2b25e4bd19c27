#include "line_program.h"

#include <dwarf.h>

static uint64_t left(const struct ppb_line_program *program)
{
	return program->end - program->at;
}

/* A little-endian number. Bytes past the end read as 0. */
static uint64_t fixed(struct ppb_line_program *program, uint64_t size)
{
	uint64_t value = 0;
	for (uint64_t i = 0; i < size && left(program); i++, program->at++)
		value |= i < 8 ? (uint64_t)*program->at << 8 * i : 0;
	return value;
}

static uint64_t leb128(struct ppb_line_program *program, bool is_signed)
{
	uint64_t value = 0, shift = 0, byte;
	do {
		byte = fixed(program, 1);
		value |= shift < 64 ? (byte & 127) << shift : 0;
		shift += 7;
	} while (byte & 128);
	return is_signed && byte & 64 && shift < 64 ? value | UINT64_MAX << shift : value;
}

bool ppb_line_program_open(struct ppb_line_program *program, const void *section, size_t size, uint64_t offset)
{
	const uint8_t *bytes = section;
	if (offset >= size)
		return false;
	*program = (struct ppb_line_program){ .at = bytes + offset, .end = bytes + size, .file = 1, .line = 1 };
	uint64_t length = fixed(program, 4), width = length == UINT32_MAX ? 8 : 4;
	if (width == 8)
		length = fixed(program, 8);
	if (length > left(program))
		return false;
	program->end = program->at + length;
	uint64_t version = fixed(program, 2);
	fixed(program, version >= 5 ? 2 : 0); /* the sizes of addresses and segments */
	uint64_t header = fixed(program, width);
	if (version < 2 || version > 5 || header > left(program))
		return false;
	const uint8_t *code = program->at + header;
	program->instruction_size = fixed(program, 1);
	fixed(program, version >= 4 ? 2 : 1); /* operations in a VLIW instruction, and is_stmt */
	program->line_base = fixed(program, 1);
	program->line_range = fixed(program, 1);
	program->first_special = fixed(program, 1);
	program->operand_counts = program->at;
	program->at = code;
	return program->line_range && code - program->operand_counts >= program->first_special - 1;
}

enum outcome { NO_ROW, ROW, LAST_ROW };

static enum outcome step(struct ppb_line_program *program)
{
	int opcode = fixed(program, 1), special = opcode - program->first_special;
	if (special >= 0) {
		program->address += special / program->line_range * program->instruction_size;
		program->line += program->line_base + special % program->line_range;
		return ROW;
	}
	switch (opcode) {
	case 0: {
		uint64_t length = leb128(program, false);
		uint64_t extended = fixed(program, length > 0), operand = fixed(program, length - (length > 0));
		if (extended == DW_LNE_set_address)
			program->address = operand;
		/* Linkers give discarded code the address 0, or one of the last two. */
		if (extended == DW_LNE_set_address && !program->in_sequence)
			program->kept = operand && operand < UINT64_MAX - 1;
		return extended == DW_LNE_end_sequence ? LAST_ROW : NO_ROW;
	}
	case DW_LNS_copy:
		return ROW;
	case DW_LNS_advance_pc:
		program->address += leb128(program, false) * program->instruction_size;
		break;
	case DW_LNS_const_add_pc:
		program->address += (255 - program->first_special) / program->line_range * program->instruction_size;
		break;
	case DW_LNS_fixed_advance_pc:
		program->address += fixed(program, 2);
		break;
	case DW_LNS_advance_line:
		program->line += leb128(program, true);
		break;
	case DW_LNS_set_file:
		program->file = leb128(program, false);
		break;
	default:
		for (int i = 0; i < program->operand_counts[opcode - 1]; i++)
			leb128(program, false);
	}
	return NO_ROW;
}

bool ppb_line_program_next(struct ppb_line_program *program, struct ppb_line_span *span)
{
	while (left(program)) {
		enum outcome outcome = step(program);
		if (outcome == NO_ROW)
			continue;
		*span = program->last;
		span->end = program->address;
		bool found = program->in_sequence && program->kept && span->start < span->end;
		program->last = (struct ppb_line_span){ program->address, 0, program->file, program->line };
		program->in_sequence = outcome == ROW;
		if (outcome == LAST_ROW) {
			program->address = 0;
			program->file = program->line = 1;
		}
		if (found)
			return true;
	}
	return false;
}
