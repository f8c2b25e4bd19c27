/* SPDX-License-Identifier: MIT */
/* `stack has python(...)`. The globs run here, over the code's own strings, so they match code that is imported later. */
#pragma once

#include "code.h"

enum python_answer { PYTHON_NO, PYTHON_YES, PYTHON_UNSURE };

/* A binary search with no branches, so that the verifier has one path to follow. */
static __always_inline __u8 class_of(const struct ppb_python_glob *glob, __u64 character)
{
	__u64 below = 0;

	if (character < PPB_PYTHON_CLASSES)
		return character;
	_Pragma("unroll") for (__u64 step = PPB_PYTHON_CLASSES / 2; step; step /= 2) {
		__u64 difference = glob->bounds[(below + step) % PPB_PYTHON_CLASSES] - character - 1;

		asm volatile("" : "+r"(difference));
		difference >>= 63;
		asm volatile("" : "+r"(difference));
		below += difference * step;
	}
	return PPB_PYTHON_CLASSES + below;
}

/* Feeds the automaton the last character that it has not had, of the part that py->piece names. */
static long feed_character(__u32 index, struct python_job *job)
{
	struct ppb_python *py = job->py;
	struct ppb_python_walk *walk = &py->walk;
	const struct ppb_python_glob *glob = job->extra;
	__u64 part = py->piece.part & 1, width = at_most(py->piece.widths[part], 4), carry = 0;
	__u32 character = 0;
	__u8 class;

	(void)index;
	if (!walk->left)
		return 1;
	walk->left -= width;
	*(__u32 *)py->object = 0;
	if (bpf_probe_read_user(py->object, width, (void *)py->addresses[part] + walk->left))
		walk->unsure = true;
	character = *(__u32 *)py->object;
	if (character == '/' && glob->stops_at_slash)
		return 1;
	class = class_of(glob, character);
	_Pragma("unroll") for (int i = 0; i < 4; i++) {
		__u64 state = walk->automaton[i];

		walk->automaton[i] = ((state << 1 | carry) & glob->accepts[class][i]) | (state & glob->stars[i]);
		carry = state >> 63;
	}
	return 0;
}

static __noinline bool part_matches(struct ppb_python *py, const struct ppb_python_glob *glob, __u64 part)
{
	struct python_job job = { .py = py, .extra = glob };
	__u64 *state = py->walk.automaton;

	state[0] = 1;
	state[1] = state[2] = state[3] = 0;
	py->piece.part = part;
	py->walk.left = py->piece.sizes[part & 1];
	bpf_loop(PPB_PYTHON_LONGEST_PART, feed_character, &job, 0);
	return (state[0] & glob->final[0]) | (state[1] & glob->final[1]) | (state[2] & glob->final[2]) |
	       (state[3] & glob->final[3]);
}

/* Each CPU remembers its verdicts, in the low bit of a hash of the code and the pattern. */
static long match_frame(__u32 index, struct python_job *job)
{
	struct ppb_python *py = job->py;
	const struct ppb_python_pattern *pattern = job->extra;
	struct ppb_python_frame_code *code = &py->codes[at_most(index, PPB_PYTHON_MAX_WORDS - 1)];
	__u64 question = mix(code->hash, pattern->id) & ~1ULL;
	__u64 *verdict = &py->verdicts[question / 2 % COUNT_OF(py->verdicts)];

	if (!code->hash)
		return 0;
	if ((*verdict & ~1ULL) != question) {
		py->walk.unsure = !read_code(py, code->address) || !locate_parts(py);
		*verdict = question;
		if (!py->walk.unsure && part_matches(py, &pattern->name, PPB_PYTHON_NAME) &&
		    (!pattern->has_file || part_matches(py, &pattern->file, PPB_PYTHON_FILE)))
			*verdict |= 1;
		if (py->walk.unsure) {
			*verdict = 0;
			py->walk.answer = PYTHON_UNSURE;
		}
	}
	if (!(*verdict & 1))
		return 0;
	py->walk.answer = PYTHON_YES;
	return 1;
}

/* Whether a frame of the stack in py->words matches. */
static __always_inline enum python_answer has_match(struct ppb_python *py, const struct ppb_python_pattern *pattern)
{
	struct python_job job = { .py = py, .extra = pattern };

	py->walk.answer = py->count && !py->walk.is_whole ? PYTHON_UNSURE : PYTHON_NO;
	bpf_loop(py->count, match_frame, &job, 0);
	return py->walk.answer;
}
