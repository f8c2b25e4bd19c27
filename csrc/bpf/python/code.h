/* SPDX-License-Identifier: MIT */
/*
 * Code objects. One is known by a hash of its name, its file and its line table, so it has the same id in every
 * process and every recording, and another object that takes its address has another.
 */
#pragma once

#include "memory.h"

#define OBJECT_SIZE 256 /* as much of a str or a bytes object as we read at first */
#define MOST_PIECES (PPB_PYTHON_PARTS * PPB_PYTHON_LONGEST_PART / PPB_PYTHON_PIECE)
#define STR_COMPACT 8
#define STR_ASCII 16

static __always_inline __u64 code_word(struct ppb_python *py, __u64 offset)
{
	return MEMBER(__u64, py->code, offset, 0xf8);
}

static __always_inline __u32 code_int(struct ppb_python *py, __u64 offset)
{
	return MEMBER(__u32, py->code, offset, 0xfc);
}

static __always_inline __u64 object_word(struct ppb_python *py, __u64 offset)
{
	return MEMBER(__u64, py->object, offset, 0xf8);
}

/* Copies a code object's fixed part to py->code. It is false for anything else. */
static __always_inline bool read_code(struct ppb_python *py, __u64 address)
{
	struct ppb_python_layout *layout = &py->thread.layout;
	__u64 type;

	if (bpf_probe_read_user(py->code, at_most(layout->code_size, 256), (void *)address))
		return false;
	type = code_word(py, layout->object_type);
	if (!py->thread.code_type && user_word(type + layout->type_basic_size) == layout->code_size)
		py->thread.code_type = type;
	return type && type == py->thread.code_type;
}

static __always_inline __u64 part_object(struct ppb_python *py, const enum ppb_python_part part)
{
	struct ppb_python_layout *layout = &py->thread.layout;

	return code_word(py, part == PPB_PYTHON_NAME ? layout->code_name :
			     part == PPB_PYTHON_FILE ? layout->code_file : layout->code_lines);
}

/* Notes where a part of the code in py->code has its contents, and their size. Its object is left in py->object. */
static __always_inline bool locate_part(struct ppb_python *py, const enum ppb_python_part part)
{
	struct ppb_python_layout *layout = &py->thread.layout;
	__u64 object = part_object(py, part), size, state;

	py->piece.sizes[part] = 0;
	if (!peek(py->object, OBJECT_SIZE, object))
		return false;
	if (part == PPB_PYTHON_LINES) {
		size = object_word(py, layout->object_size);
		py->addresses[part] = object + layout->bytes_data;
	} else {
		state = object_word(py, layout->str_state) >> (layout->str_kind_shift & 31);
		if (!(0x16 >> (state & 7) & 1)) /* a character has 1, 2 or 4 bytes */
			return false;
		py->piece.widths[part] = state & 7;
		size = object_word(py, layout->str_length) * (state & 7);
		if (state & STR_COMPACT)
			py->addresses[part] = object + (state & STR_ASCII ? layout->str_ascii_data : layout->str_data);
		else
			py->addresses[part] = object_word(py, layout->str_data);
	}
	py->piece.sizes[part] = at_most(size, PPB_PYTHON_LONGEST_PART);
	return true;
}

/* Gets ready to go through the code in py->code, piece by piece. We can do without its lines. */
static __noinline bool locate_parts(struct ppb_python *py)
{
	struct ppb_python_piece *piece = &py->piece;

	piece->first_line = code_int(py, py->thread.layout.code_first_line);
	piece->minor = py->thread.layout.minor;
	piece->part = piece->offset = piece->size = piece->is_last = 0;
	py->is_partial = !locate_part(py, PPB_PYTHON_LINES);
	return locate_part(py, PPB_PYTHON_NAME) && locate_part(py, PPB_PYTHON_FILE);
}

/* Reads the piece after the one in py->piece. A line table ends early at a page that is not present. */
static __always_inline bool next_piece(struct ppb_python *py)
{
	struct ppb_python_piece *piece = &py->piece;
	__u64 part = at_most(piece->part, PPB_PYTHON_LINES), size;

	piece->offset += piece->size;
	if (piece->size < PPB_PYTHON_PIECE && py->turn++) {
		piece->part = part = at_most(part + 1, PPB_PYTHON_LINES);
		piece->offset = 0;
	}
	piece->size = size = at_most(piece->sizes[part] - piece->offset, PPB_PYTHON_PIECE);
	if (bpf_probe_read_user(py->piece_bytes, size, (void *)py->addresses[part] + piece->offset)) {
		if (part != PPB_PYTHON_LINES)
			return false;
		piece->sizes[PPB_PYTHON_LINES] = piece->offset;
		piece->size = 0;
		py->is_partial = true;
	}
	piece->is_last = part == PPB_PYTHON_LINES && piece->size < PPB_PYTHON_PIECE;
	return true;
}

static long mix_quarter(__u32 index, struct python_job *job)
{
	struct ppb_python *py = job->py;
	__u64 *words = (__u64 *)py->piece_bytes + index % (PPB_PYTHON_PIECE / 32) * 4;

	py->digest = mix(mix(mix(mix(py->digest, words[0]), words[1]), words[2]), words[3]);
	return 0;
}

static long hash_piece(__u32 index, struct python_job *job)
{
	struct ppb_python *py = job->py;
	__u64 *end;

	(void)index;
	if (!next_piece(py))
		return 1;
	end = (void *)py->piece_bytes + at_most(py->piece.size, PPB_PYTHON_PIECE);
	end[0] = end[1] = end[2] = end[3] = 0;
	py->digest = mix(py->digest, py->piece.size);
	bpf_loop((py->piece.size + 31) / 32, mix_quarter, job, 0);
	return py->piece.is_last ? 1 : 0;
}

/* The hash of all that we send of the code in py->code, or 0 if that cannot be read. Its id is never 0. */
static __noinline __u64 hash_code(struct ppb_python *py)
{
	struct ppb_python_piece *piece = &py->piece;
	struct python_job job = { .py = py };

	if (!locate_parts(py))
		return 0;
	py->turn = 0;
	py->digest = mix(mix(mix(1, piece->first_line), piece->minor), piece->widths[0] << 8 | piece->widths[1]);
	bpf_loop(MOST_PIECES + PPB_PYTHON_PARTS, hash_piece, &job, 0);
	return piece->is_last ? mix(py->digest, 0) | 1ULL << 63 : 0;
}

/* A hash of a part, if one read gives all of it; or else 0. */
static __always_inline __u64 glance(struct ppb_python *py, const enum ppb_python_part part)
{
	__u64 start, size;

	if (!locate_part(py, part))
		return 0;
	start = py->addresses[part] - part_object(py, part);
	size = py->piece.sizes[part];
	if (start > 96 || size > OBJECT_SIZE - 96)
		return 0;
	return mix_bytes(size + 1, py->object + at_most(start, 96), size, OBJECT_SIZE - 96);
}

/*
 * Before 3.12 nothing in a code object tells it from the last one at its address: in a loop of exec(), even the
 * strings take the places of their forerunners. So we look at the contents. Two live frames that point at one file
 * name do have the same file.
 */
static __noinline __u64 glance_at_parts(struct ppb_python *py)
{
	struct ppb_python_walk *walk = &py->walk;
	__u64 name, lines;

	if (walk->file != part_object(py, PPB_PYTHON_FILE)) {
		walk->file = part_object(py, PPB_PYTHON_FILE);
		walk->file_hash = glance(py, PPB_PYTHON_FILE);
	}
	if (!walk->file_hash || !(name = glance(py, PPB_PYTHON_NAME)) || !(lines = glance(py, PPB_PYTHON_LINES)))
		return 0;
	return mix(mix(walk->file_hash, name), lines);
}

/* What sets the code in py->code apart from any other that has had its address, or 0 if we cannot tell. */
static __always_inline __u64 signature_of(struct ppb_python *py)
{
	struct ppb_python_layout *layout = &py->thread.layout;
	__u64 version = layout->code_version == LACKS ? 0 : code_int(py, layout->code_version);

	if (!version && !(version = glance_at_parts(py)))
		return 0;
	version = mix(mix(version, part_object(py, PPB_PYTHON_LINES)), code_int(py, layout->code_first_line));
	/* The import system gives a module's code a new file name, if the file has moved. */
	return mix(version, part_object(py, PPB_PYTHON_FILE));
}

/*
 * A number that changes before any code object can take the place of another. Where the interpreter has no such
 * counter, it is new for each walk: within one, two frames that point at one address do have the same code.
 */
static __always_inline __u64 generation_now(struct ppb_python *py)
{
	__u64 address = py->thread.generation_address;
	__u32 count = 0;

	/* The counter of 3.13 stays at 0 once it has run out. */
	if (address && !bpf_probe_read_user(&count, sizeof(count), (void *)address) && count)
		return count;
	return ++py->walks | 1ULL << 63;
}

/* Brings what we remember of the code at `address` up to date. `copy` is the thread's copy of its bytecode. */
static __always_inline bool refresh(struct ppb_python *py, struct ppb_python_known_code *known, __u64 address,
				    __u64 copy)
{
	struct ppb_python_layout *layout = &py->thread.layout;
	__u64 signature;

	if (!read_code(py, address))
		return false;
	known->start = copy ? user_word(code_word(py, layout->code_copies) + 8 + 8 * copy) : address + layout->code_size;
	known->units = code_word(py, layout->object_size);
	known->first_traceable = layout->code_first_traceable == LACKS ? 0 : code_int(py, layout->code_first_traceable);
	known->generation = py->walk.generation;
	signature = signature_of(py);
	if (signature && signature == known->signature)
		return true;
	known->sent_in = 0;
	known->signature = signature;
	known->hash = hash_code(py);
	/* What we could not read may be there next time. */
	if (!known->hash || py->is_partial)
		known->signature = known->generation = 0;
	return known->hash;
}

static __always_inline __u64 key_of(struct ppb_python *py, __u64 address, __u64 copy)
{
	return mix(py->thread.process ^ py->thread.interpreter, address + (copy << 48));
}

/* The two places in which the CPU may remember the code with this key. */
static __always_inline struct ppb_python_known_code *places_of(struct ppb_python *py, __u64 key)
{
	return &py->known[key & (COUNT_OF(py->known) - 2)];
}

/* What we remember under this key. If that is nothing, the older of the two places is cleared for it. */
static __always_inline struct ppb_python_known_code *recall_code(struct ppb_python *py, __u64 key)
{
	struct ppb_python_known_code *pair = places_of(py, key);

	if (pair[0].key != key && pair[1].key != key) {
		pair[1] = pair[0];
		pair[0] = (struct ppb_python_known_code){ .key = key };
	}
	return &py->known[at_most((key & (COUNT_OF(py->known) - 2)) + (pair[0].key != key), COUNT_OF(py->known) - 1)];
}
