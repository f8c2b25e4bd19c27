/* SPDX-License-Identifier: MIT */
/* Walks the current thread's Python frames into py->words. */
#pragma once

#include "code.h"
#include "threads.h"

#define WINDOW 4096
#define NEIGHBOURS 1024 /* frames that are this close lie one after another, on the thread's data stack */
#define MOST_STEPS (3 * PPB_PYTHON_MAX_FRAMES)
#define OWNED_BY_GENERATOR 1
#define OWNED_BY_C 3 /* and above: an entry frame, which the evaluation loop keeps on the C stack from 3.12 */
#define POINTER_TAGS 3
#define TRUNCATED 0

static __always_inline __u64 frame_size(struct ppb_python_layout *layout)
{
	return layout->frame_owner == LACKS ? layout->frame_instruction + 4 : layout->frame_owner + 1;
}

/*
 * A copy of the frame, or NULL. A read costs much the same whatever its size, so once frames prove to be neighbours
 * we take the rest of their page, where their callers are. Those of generators and entry frames lie elsewhere.
 */
static __always_inline unsigned char *read_frame(struct ppb_python *py, __u64 address)
{
	struct ppb_python_walk *walk = &py->walk;
	__u64 end = address + frame_size(&py->thread.layout), distance = walk->last - address;

	walk->last = address;
	if (address < walk->window_start || end > walk->window_end) {
		__u64 start = address & -SMALLEST_PAGE;

		if (distance > NEIGHBOURS || end - start > WINDOW)
			return bpf_probe_read_user(py->frame, at_most(end - address, 128), (void *)address) ? NULL : py->frame;
		if (bpf_probe_read_user(py->window, at_most(end - start, WINDOW), (void *)start))
			return NULL;
		walk->window_start = start;
		walk->window_end = end;
	}
	return py->window + (address - walk->window_start) % WINDOW;
}

static __always_inline void push(struct ppb_python *py, __u64 word, __u64 address, __u64 hash)
{
	__u64 at = at_most(py->count, PPB_PYTHON_MAX_WORDS - 1);

	py->words[at] = word;
	py->codes[at] = (struct ppb_python_frame_code){ address, hash };
	py->count = at + 1;
}

/* Ends the frames of one call of the evaluation loop, which has something of its own at `address` on the C stack. */
static __always_inline void anchor(struct ppb_python *py, __u64 address)
{
	if (py->walk.with_anchors && py->walk.unanchored)
		push(py, PPB_PYTHON_NO_PLACE, address, 0);
	py->walk.unanchored = false;
	py->walk.at_entry = true;
}

/* The frame's instruction in the code in py->code, counting from 1. It is 0 before the first. */
static __always_inline __u64 instruction_of(struct ppb_python *py, unsigned char *frame, __u64 code)
{
	struct ppb_python_layout *layout = &py->thread.layout;
	__u64 pointer = MEMBER(__u64, frame, layout->frame_instruction, 0x78), start = code + layout->code_size, copy;

	if (layout->frame_owner == LACKS)
		return (__u32)(pointer + 1);
	if (layout->frame_copy != LACKS && (copy = MEMBER(__u32, frame, layout->frame_copy, 0x7c)))
		start = user_word(code_word(py, layout->code_copies) + 8 + 8 * copy);
	pointer = (pointer + 2 - start) / 2;
	return pointer <= code_word(py, layout->object_size) ? pointer : PPB_PYTHON_NO_PLACE;
}

/* As in a traceback, a frame does not count until it has set up its cells. */
static __always_inline bool has_begun(struct ppb_python *py, __u64 owner, __u64 instruction)
{
	__u64 place = py->thread.layout.code_first_traceable;

	return place == LACKS || owner == OWNED_BY_GENERATOR || instruction > code_int(py, place);
}

static long walk_frame(__u32 step, struct python_job *job)
{
	struct ppb_python *py = job->py;
	struct ppb_python_layout *layout = &py->thread.layout;
	struct ppb_python_walk *walk = &py->walk;
	__u64 address = walk->next, owner, code, instruction;
	unsigned char *frame;

	if (!address) {
		/* A generator that is being suspended or resumed has no caller for a moment. */
		walk->is_whole = walk->at_entry;
		return 1;
	}
	if (!(frame = read_frame(py, address)))
		return 1;
	walk->next = MEMBER(__u64, frame, layout->frame_previous, 0x78);
	owner = layout->frame_owner == LACKS ? 0 : frame[layout->frame_owner & 0x7f];
	if (owner >= OWNED_BY_C) {
		anchor(py, address);
		/* Before 3.12 there are no such frames, so this is no frame at all. */
		return layout->frame_is_entry == LACKS ? 0 : 1;
	}
	walk->at_entry = layout->frame_owner == LACKS ||
			 (layout->frame_is_entry != LACKS && frame[layout->frame_is_entry & 0x7f]);
	code = MEMBER(__u64, frame, layout->frame_code, 0x78) & ~POINTER_TAGS;
	if (code != walk->code) {
		walk->code = walk->hash = 0;
		/* The innermost frame may be half built, or half gone. */
		if (!read_code(py, code))
			return step ? 1 : 0;
		walk->code = code;
	}
	instruction = instruction_of(py, frame, code);
	if (has_begun(py, owner, instruction)) {
		if (walk->frames++ == PPB_PYTHON_MAX_FRAMES || !(walk->hash || (walk->hash = identify_code(py, code))))
			return 1;
		push(py, walk->hash >> PPB_PYTHON_ID_SHIFT << PPB_PYTHON_ID_SHIFT | at_most(instruction, PPB_PYTHON_NO_PLACE),
		     code, walk->hash);
		walk->unanchored = true;
	}
	if (walk->at_entry && walk->with_anchors) {
		anchor(py, walk->cframe);
		walk->cframe = user_word(walk->cframe + layout->cframe_previous);
	}
	return 0;
}

/* Returns how many words the stack has: none for a thread that is running no Python. */
static __always_inline long walk_python(struct ppb_python *py, bool with_anchors)
{
	struct ppb_python_walk *walk = &py->walk;
	struct python_job job = { .py = py };

	py->count = 0;
	__builtin_memset(walk, 0, offsetof(struct ppb_python_walk, cursor));
	walk->with_anchors = with_anchors;
	if (!python_thread(py) || !(walk->next = innermost_frame(py)))
		return 0;
	walk->cframe = state_word(py, py->thread.layout.thread_cframe);
	bpf_loop(MOST_STEPS, walk_frame, &job, 0);
	if (!walk->is_whole)
		push(py, TRUNCATED, 0, 0);
	return py->count;
}
