/* SPDX-License-Identifier: MIT */
/* Walks the current thread's Python frames into py->words. */
#pragma once

#include "code.h"
#include "send.h"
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

/* The frame's instruction, counting from 1. It is 0 before the first. */
static __always_inline __u64 instruction_of(struct ppb_python_layout *layout, unsigned char *frame,
					    struct ppb_python_known_code *known)
{
	__u64 pointer = MEMBER(__u64, frame, layout->frame_instruction, 0x78);

	if (layout->frame_owner == LACKS)
		return at_most((__u32)(pointer + 1), PPB_PYTHON_NO_PLACE);
	pointer = (pointer + 2 - known->start) / 2;
	return pointer <= known->units ? at_most(pointer, PPB_PYTHON_NO_PLACE) : PPB_PYTHON_NO_PLACE;
}

/* Takes one frame, and returns whether the walk is over. */
static __always_inline bool take_frame(struct ppb_python *py, __u32 step)
{
	struct ppb_python_layout *layout = &py->thread.layout;
	struct ppb_python_walk *walk = &py->walk;
	__u64 address = walk->next, owner, code, copy, instruction;
	struct ppb_python_known_code *known;
	unsigned char *frame;

	if (!address) {
		/* A generator that is being suspended or resumed has no caller for a moment. */
		walk->is_whole = walk->at_entry;
		return true;
	}
	if (!(frame = read_frame(py, address)))
		return true;
	walk->next = MEMBER(__u64, frame, layout->frame_previous, 0x78);
	owner = layout->frame_owner == LACKS ? 0 : frame[layout->frame_owner & 0x7f];
	if (owner >= OWNED_BY_C) {
		anchor(py, address);
		/* Before 3.12 there are no such frames, so this is no frame at all. */
		return layout->frame_is_entry != LACKS;
	}
	walk->at_entry = layout->frame_owner == LACKS ||
			 (layout->frame_is_entry != LACKS && frame[layout->frame_is_entry & 0x7f]);
	code = MEMBER(__u64, frame, layout->frame_code, 0x78) & ~POINTER_TAGS;
	copy = layout->frame_copy == LACKS ? 0 : MEMBER(__u32, frame, layout->frame_copy, 0x7c);
	known = recall_code(py, key_of(py, code, copy));
	/* The innermost frame may be half built, or half gone. */
	if (known->generation != walk->generation && !refresh(py, known, code, copy))
		return step;
	instruction = instruction_of(layout, frame, known);
	/* A thread's copy of the bytecode can be freed and made again. */
	if (instruction == PPB_PYTHON_NO_PLACE)
		known->generation = 0;
	/* As in a traceback, a frame does not count until it has set up its cells. */
	if (instruction > known->first_traceable || owner == OWNED_BY_GENERATOR || layout->frame_owner == LACKS) {
		if (walk->frames++ == PPB_PYTHON_MAX_FRAMES)
			return true;
		push(py, known->hash >> PPB_PYTHON_ID_SHIFT << PPB_PYTHON_ID_SHIFT | instruction, code, known->hash);
		walk->unanchored = true;
		if (known->sent_in != python_epoch) {
			if (was_sent(known->hash))
				known->sent_in = python_epoch;
			else
				walk->unsent = true;
		}
	}
	if (walk->at_entry && walk->with_anchors) {
		anchor(py, walk->cframe);
		walk->cframe = user_word(walk->cframe + layout->cframe_previous);
	}
	return false;
}

/*
 * In 3.11 and 3.12, a call of the evaluation loop makes its _PyCFrame the current one before it has filled that in.
 * If what is there leads to no frame, the thread is still where the _PyCFrame before it says.
 */
static __always_inline bool skip_unready_loop(struct ppb_python *py)
{
	struct ppb_python_layout *layout = &py->thread.layout;
	struct ppb_python_walk *walk = &py->walk;

	if (walk->frames || walk->has_skipped || layout->cframe_frame == LACKS)
		return false;
	walk->has_skipped = true;
	/* The first _PyCFrame of all is part of the thread's state, and has none before it. */
	if (!(walk->cframe = user_word(walk->cframe + layout->cframe_previous)))
		return false;
	walk->next = user_word(walk->cframe + layout->cframe_frame);
	walk->at_entry = !walk->next;
	walk->is_whole = false;
	return true;
}

static long walk_frame(__u32 step, struct python_job *job)
{
	return take_frame(job->py, step) && !skip_unready_loop(job->py) ? 1 : 0;
}

/* Returns how many words the stack has: none for a thread that is running no Python. */
static __always_inline long walk_python(struct ppb_python *py, bool with_anchors)
{
	struct ppb_python_walk *walk = &py->walk;
	struct python_job job = { .py = py };

	py->count = 0;
	__builtin_memset(walk, 0, offsetof(struct ppb_python_walk, cursor));
	walk->with_anchors = with_anchors;
	if (!python_thread(py))
		return 0;
	walk->next = innermost_frame(py);
	walk->at_entry = !walk->next;
	walk->cframe = state_word(py, py->thread.layout.thread_cframe);
	walk->generation = generation_now(py);
	bpf_loop(MOST_STEPS, walk_frame, &job, 0);
	if (!walk->is_whole)
		push(py, TRUNCATED, 0, 0);
	return py->count;
}
