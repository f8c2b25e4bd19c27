/* SPDX-License-Identifier: MIT */
/*
 * Finds the record of labels in the current thread's contextvars.Context: see find_record().
 *
 * A context keeps its variables in a hash array mapped trie (CPython's Python/hamt.c). The first sample of a process
 * on a CPU searches all of the trie for a value with our mark. Later ones go straight down by its variable's
 * hash. A trie never changes, and only the sampled thread can give its context another, so there is nothing to race with.
 */
#pragma once

#include "threads.h"

/* Offsets from the end of an object's header. They are the same in every version. */
#define CONTEXT_TRIE 8
#define VARIABLE_HASH 40
#define VARIABLE_HASH_FREE_THREADED 16
#define NODE_BITMAP 8
#define NODE_PAIRS 16

/* In a PyThreadState, these follow its context. The first counts the times that it has had another. */
#define STATE_SWITCHES 8
#define STATE_ID 16

#define NODE_WIDTH 32
#define NODE_SIZE (NODE_PAIRS + 8 * NODE_WIDTH)
#define TRIE_DEPTH 8
#define SEARCH_STEPS 4096 /* enough for 1,000 variables */
#define USES_BETWEEN_SEARCHES 256

#define RECORD_MARK 0x6c6562616c627070 /* "ppblabel" */
#define RECORD_VERSION 1
#define RECORD_HEAD 24
#define RECORD_STAMP 16
#define RECORD_START 16 /* in a bytes object, from its size */
#define LONGEST_RECORD (RECORD_HEAD + 32 * (24 + PPB_LABEL_VALUE + 64))
#define FIRST_READ 256

enum record_outcome { RECORD_FOUND, RECORD_ABSENT, RECORD_UNREADABLE };

static __always_inline __u64 after_header(struct ppb_python *py, __u64 object)
{
	return object + py->thread.layout.object_size;
}

/* Copies an object, from where a bytes object has its size, and sets py->labels.size if it is a record. */
static __always_inline enum record_outcome copy_record(struct ppb_python *py, __u64 object)
{
	struct ppb_labels *labels = &py->labels;
	__u64 *words = (void *)labels->object, *head = words + RECORD_START / 8, source = after_header(py, object), size;

	if (!peek(words, FIRST_READ, source))
		return RECORD_UNREADABLE;
	if (head[0] != RECORD_MARK)
		return RECORD_ABSENT;
	size = words[0];
	if (head[1] != RECORD_VERSION || size < RECORD_HEAD || size > LONGEST_RECORD)
		return RECORD_UNREADABLE;
	if ((RECORD_START + size > FIRST_READ || source % SMALLEST_PAGE + RECORD_START + size > SMALLEST_PAGE) &&
	    bpf_probe_read_user(words, RECORD_START + at_most(size, LONGEST_RECORD), (void *)source))
		return RECORD_UNREADABLE;
	labels->size = size;
	return RECORD_FOUND;
}

/*
 * A node either has pairs, and begins with their size, or is an array of children, and begins with a pointer or with
 * NULL. Only an empty trie has a node without pairs. In a pair, a key of NULL says that the value is a child.
 */
static __always_inline bool has_pairs(__u64 first_word)
{
	return first_word - 1 < 0xffff;
}

/* The value of a variable that we know, or 0 if the trie lacks it. It is -1 if only a search can tell. */
static __always_inline __u64 descend(struct ppb_python *py, __u64 node, struct ppb_label_variable *variable)
{
	unsigned char *copy = py->labels.node;

	_Pragma("nounroll") for (int shift = 0; shift < 32; shift += 5) {
		__u32 digit = variable->hash >> shift & (NODE_WIDTH - 1), bitmap;
		__u64 *pair;

		if (!peek(copy, NODE_SIZE, after_header(py, node)))
			return -1;
		if (!has_pairs(*(__u64 *)copy)) {
			__u64 child = after_header(py, node) + 8 * digit;

			/* peek() also gives zeros for a next page that it could not read. */
			if (!(node = MEMBER(__u64, copy, 8 * digit, 0xf8)))
				return bpf_probe_read_user(copy, 8, (void *)child) ? -1 : 0;
			continue;
		}
		/* A node of variables whose hashes collide has that hash in place of a bitmap. */
		bitmap = *(__u32 *)(copy + NODE_BITMAP);
		if (bitmap == variable->hash)
			return -1;
		if (!(bitmap >> digit & 1))
			return 0;
		pair = (void *)copy + NODE_PAIRS + at_most(16 * __builtin_popcount(bitmap & ((1U << digit) - 1)), 240);
		if (pair[0])
			return pair[0] == variable->address ? pair[1] : 0;
		node = pair[1];
	}
	return -1;
}

/* A word of the trie. A search that has had to skip something cannot say that there is no record. */
static __always_inline __u64 trie_word(struct ppb_labels *labels, __u64 address)
{
	__u64 word;

	if (bpf_probe_read_user(&word, sizeof(word), (void *)address))
		labels->outcome = RECORD_UNREADABLE;
	return word;
}

static __always_inline void begin_node(struct ppb_python *py, __u64 node)
{
	struct ppb_label_level *level = &py->labels.levels[py->labels.depth++ % TRIE_DEPTH];
	__u64 start = after_header(py, node), first_word = trie_word(&py->labels, start);

	level->has_keys = has_pairs(first_word);
	level->at = start + (level->has_keys ? NODE_PAIRS : 0);
	level->end = level->at + 8 * (level->has_keys ? first_word : NODE_WIDTH);
}

/* Looks at one entry of the trie, depth first. */
static long search_entry(__u32 step, struct python_job *job)
{
	struct ppb_python *py = job->py;
	struct ppb_labels *labels = &py->labels;
	struct ppb_label_level *level = &labels->levels[(labels->depth - 1) % TRIE_DEPTH];
	__u64 value;

	(void)step;
	if (level->at >= level->end)
		return --labels->depth ? 0 : 1;
	labels->key = 0;
	if (level->has_keys) {
		labels->key = trie_word(labels, level->at);
		level->at += 8;
	}
	value = trie_word(labels, level->at);
	level->at += 8;
	if (!labels->key) {
		if (value && labels->depth < TRIE_DEPTH)
			begin_node(py, value);
		return 0;
	}
	/* If this record is of another version, a second variable may still have one of ours. */
	if (copy_record(py, value) == RECORD_UNREADABLE)
		labels->outcome = RECORD_UNREADABLE;
	return labels->size ? 1 : 0;
}

static __noinline long search_trie(struct ppb_python *py, __u64 root, struct ppb_label_variable *variable, __u64 interpreter)
{
	struct ppb_labels *labels = &py->labels;
	struct python_job job = { .py = py };
	__u64 hash;

	labels->depth = 0;
	labels->outcome = RECORD_ABSENT;
	begin_node(py, root);
	bpf_loop(SEARCH_STEPS, search_entry, &job, 0);
	if (!labels->size)
		return labels->depth ? RECORD_UNREADABLE : labels->outcome;
	hash = user_word(after_header(py, labels->key) +
			 (py->thread.layout.free_threaded ? VARIABLE_HASH_FREE_THREADED : VARIABLE_HASH));
	if (!hash)
		return RECORD_FOUND;
	variable->interpreter = interpreter;
	variable->address = labels->key;
	variable->hash = hash ^ hash >> 32;
	variable->hash -= variable->hash == (__u32)-1;
	return RECORD_FOUND;
}

static __always_inline enum record_outcome look_up(struct ppb_python *py, __u64 context,
						   struct ppb_label_variable *variable, __u64 interpreter)
{
	struct { __u64 root, weak_references, count; } *trie = (void *)py->labels.node;
	__u64 root, value;

	if (bpf_probe_read_user(trie, sizeof(*trie),
				(void *)after_header(py, user_word(after_header(py, context) + CONTEXT_TRIE))))
		return RECORD_UNREADABLE;
	if (!trie->count)
		return RECORD_ABSENT;
	root = trie->root;
	/* A program that finalises Python and starts it again has a new variable, so we search now and then. */
	if (variable->interpreter == interpreter && ++variable->uses % USES_BETWEEN_SEARCHES) {
		value = descend(py, root, variable);
		if (!value)
			return RECORD_ABSENT;
		if (value != -1ULL)
			return copy_record(py, value) == RECORD_FOUND ? RECORD_FOUND : RECORD_UNREADABLE;
	}
	return search_trie(py, root, variable, interpreter);
}

/*
 * Whether our copy is still good, because the thread is in the same context and no label of the process has changed.
 * Page faults come in bursts, for which this takes one read in place of four. It also notes the present moment.
 */
static __always_inline bool is_same_moment(struct ppb_python *py, struct ppb_label_variable *variable, __u64 interpreter)
{
	struct ppb_label_moment *then = &py->labels.moment;
	__u64 at = py->thread.layout.thread_context, differences = 0;

#define NOTE(member, value) ({ __u64 now = (value); differences |= then->member ^ now; then->member = now; })
	NOTE(stamp, variable->interpreter == interpreter ? user_word(variable->stamp_address) : 0);
	NOTE(interpreter, interpreter);
	NOTE(thread, state_word(py, at + STATE_ID));
	NOTE(context, state_word(py, at));
	NOTE(switches, state_word(py, at + STATE_SWITCHES));
#undef NOTE
	return then->stamp && !differences;
}

/* Copies the record that is in force to py->labels.object, and sets py->labels.size. It is false if that cannot be read. */
static __always_inline bool find_record(struct ppb_python *py)
{
	struct ppb_labels *labels = &py->labels;
	struct ppb_label_variable *variable;
	enum record_outcome outcome;
	__u64 interpreter;

	if (!python_thread(py)) {
		labels->size = labels->moment.stamp = 0;
		return true;
	}
	if (py->thread.layout.thread_context != LACKS) {
		interpreter = mix(py->thread.process, state_word(py, STATE_INTERPRETER));
		variable = &labels->variables[interpreter % COUNT_OF(labels->variables)];
		if (is_same_moment(py, variable, interpreter))
			return true;
		labels->size = 0;
		outcome = labels->moment.context ? look_up(py, labels->moment.context, variable, interpreter) : RECORD_ABSENT;
		if (outcome == RECORD_FOUND && variable->interpreter == interpreter)
			variable->stamp_address = *(__u64 *)(labels->object + RECORD_START + RECORD_STAMP);
		if (outcome != RECORD_UNREADABLE)
			return true;
	}
	labels->size = labels->moment.stamp = 0;
	return false;
}
