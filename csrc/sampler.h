/* What the sampler's BPF code, the code that Python generates, and Python itself all read. */
#pragma once

#include "frames.h"

#define PPB_WORDS 1024 /* for generated code's temporaries */
#define PPB_MAX_FRAMES 127
#define PPB_CHAIN_WORDS 130 /* a count, the frames and two context markers */
#define PPB_MAX_BRANCHES 64
#define PPB_GLOB_WORDS 4
#define PPB_MEMOS 8

enum ppb_link { PPB_LINK_FILTER, PPB_LINK_PROGRAM };
enum ppb_mode { PPB_MODE_ANY, PPB_MODE_USER, PPB_MODE_KERNEL };
enum ppb_region { PPB_REGION_HEAP, PPB_REGION_STACK, PPB_REGION_VDSO, PPB_REGION_ANON };

struct ppb_counters {
	unsigned long long seen, kept, filtered, gated, consumed, lost, undecided;
	unsigned long long ignored; /* not the target's, or past the limit */
	unsigned long long unsignalled, unread_labels;
	unsigned long long overflow_count, overflow_period; /* what a full table of counts had no room for */
};

/* What only a hook keeps in a slot. */
struct ppb_hit {
	unsigned long long enabled; /* Python sets this for the CPUs that are being sampled */
	unsigned long long owner; /* the thread whose call is using the slot, or 0 */
	unsigned long long missed; /* hits for which there was no slot, or no memory */
	unsigned long long period, state, waker; /* of the sample */
	unsigned long long switches; /* how often the sample's thread had left a CPU when we began to read it */
	unsigned long long switched_at; /* the time of this CPU's last switch, or 0 if the clock was not read for it */
};

struct ppb_control {
	unsigned long long taken; /* toward the limit */
	unsigned long long epoch; /* changes when events are closed, so that their claims lapse */
};

struct ppb_count {
	unsigned long long count, period, time, tid;
};

/*
 * A glob as an automaton that reads a path backwards. Bit i of a state says that the last i items have matched.
 * Bit i + 1 of accepts[byte] says that item i takes the byte, and bit i of stars that a star follows i items.
 */
struct ppb_glob {
	unsigned long long id, whole_path;
	unsigned long long stars[PPB_GLOB_WORDS], final[PPB_GLOB_WORDS];
	unsigned long long accepts[256][PPB_GLOB_WORDS];
};

struct ppb_glob_walk {
	unsigned long long state[PPB_GLOB_WORDS];
	unsigned long long dentry, mount, root_dentry, root_mount, left, done;
	unsigned char name[256];
};

struct ppb_glob_answer {
	unsigned long long glob, dentry, name, inode, root, matched;
};

/* The answer to one question for all of one mapping, which holds until that thread's mappings change. */
struct ppb_memo {
	unsigned long long question, thread, version, start, end;
	unsigned long long answer, bias, padding;
};

/* A hash of the files under a stack, and the last mapping that went into it. */
struct ppb_files {
	unsigned long long hash, start, end, padding[5];
};

/*
 * How far `stack has` has come. It passes over the words of the chain above `highest`, and over those in the first
 * range that are not in the second. It knows that neither they nor the addresses just before them match.
 */
struct ppb_search {
	unsigned long long next, highest;
	unsigned long long start, size, but_start, but_size;
};

enum ppb_found { PPB_FOUND_NOTHING_YET, PPB_FOUND_FRAME, PPB_FOUND_END };

/*
 * One for each CPU, so nothing here needs an atomic: the kernel never runs a perf_event program inside another.
 * Being a map's memory, it is also opaque to the verifier, which so has few states to tell apart.
 */
struct ppb_cpu {
	struct ppb_counters counters;
	unsigned long long zero, scalar;
	unsigned long long user_leaf; /* the ip of a precise sample in user space, or 0 */
	unsigned long long has_stack; /* `chain` holds this sample's whole stack */
	struct ppb_hit hit;
	unsigned long long words[PPB_WORDS];
	struct ppb_memo memos[PPB_MEMOS];
	struct ppb_glob_walk glob_walk;
	struct ppb_glob_answer answers[32];
	struct ppb_files files;
	unsigned long long chain[PPB_STACK_WORDS];
	struct ppb_search search;
	struct ppb_walk walk;
	/* What follows is large, and an instruction can reach only the first 32 KiB of a struct directly. */
	unsigned long long payload[8000]; /* on its way to the ring, or the key of a count */
	unsigned long long stack_pointers[PPB_STACK_WORDS]; /* of each user frame, by its index in `chain` */
};
