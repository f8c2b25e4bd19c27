/* SPDX-License-Identifier: MIT */
/*
 * For mixed stacks: finds the native frame that each run of Python frames belongs to. A call of the evaluation loop
 * keeps a struct on the C stack, and the frame whose part of the stack holds that struct is the one. This needs no
 * symbols, which a stripped interpreter lacks for part of the loop.
 */
#pragma once

#include "memory.h"

static __always_inline struct ppb_python *python_of(struct ppb_cpu *cpu)
{
	return (void *)(cpu + 1);
}

/* Moves on by one word, either of Python's stack or of the call chain. Both go from the leaf outwards. */
static long place_anchor(__u32 step, struct ppb_cpu **held)
{
	struct ppb_cpu *cpu = *held;
	struct ppb_python *py = python_of(cpu);
	struct ppb_python_walk *walk = &py->walk;
	__u64 word = at_most(walk->cursor, PPB_PYTHON_MAX_WORDS), link = at_most(walk->link, PPB_STACK_WORDS - 1);
	__u64 address = py->codes[word].address, sp = link > cpu->walk.user_start ? cpu->stack_pointers[link] : 0;

	(void)step;
	if (word >= py->count || link > cpu->chain[0])
		return 1;
	if (py->words[word] != PPB_PYTHON_NO_PLACE) {
		walk->cursor++;
	} else if (cpu->chain[link] >= FIRST_CONTEXT) {
		walk->link++;
	} else if (walk->sp && walk->sp <= address && address < sp) {
		py->words[word] = walk->native_frames;
		walk->cursor++;
	} else {
		walk->sp = sp;
		walk->native_frames++;
		walk->link++;
	}
	return 0;
}

/* An anchor that lies beyond the frames that we have is left without a place. */
static __always_inline void place_anchors(struct ppb_cpu *cpu)
{
	struct ppb_python_walk *walk = &python_of(cpu)->walk;

	walk->cursor = walk->sp = walk->native_frames = 0;
	walk->link = 1;
	if (walk->with_anchors)
		bpf_loop(PPB_PYTHON_MAX_WORDS + PPB_STACK_WORDS, place_anchor, &cpu, 0);
}
