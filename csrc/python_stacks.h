/* What the BPF code that reads CPython's stacks shares with Python. docs/python.md explains the method. */
#pragma once

#include "python_labels.h"

#define PPB_PYTHON_MAX_FRAMES 1024
#define PPB_PYTHON_MAX_WORDS 2049 /* each frame may have an anchor, and the stack may end in a mark */

/*
 * A stack is a list of words, leaf first. A frame's word has its code's id in the high bits, and in the low bits
 * the position of its instruction, plus 1. An id of 0 makes the word a mark: all zeros say that the stack is
 * truncated, and any other mark is an anchor. An anchor says that the frames since the last one run inside a native
 * frame, whose index among the frames of the call chain, plus 1, is in the low bits.
 */
#define PPB_PYTHON_ID_SHIFT 20
#define PPB_PYTHON_NO_PLACE 0xfffff /* in the low bits: the instruction, or the native frame, is not known */

#define PPB_PYTHON_LACKS 0xffff /* in a layout: this version has no such member */
#define PPB_PYTHON_VERSIONS 16
#define PPB_PYTHON_PIECE 1024
#define PPB_PYTHON_LONGEST_PART 262144
#define PPB_PYTHON_CLASSES 128

/* Where one build of CPython keeps things, in bytes from the start of each struct. */
struct ppb_python_layout {
	unsigned short minor, free_threaded;
	unsigned short thread_id, thread_frame, thread_cframe, thread_context; /* PyThreadState */
	unsigned short interpreter_generation; /* a counter of code objects: those made in 3.13, and later those freed */
	unsigned short cframe_frame, cframe_previous; /* _PyCFrame, before 3.13 */
	unsigned short frame_previous, frame_code, frame_instruction, frame_owner, frame_is_entry, frame_copy;
	unsigned short frame_object_size; /* in 3.10, whose frames are objects */
	unsigned short object_type, object_size, type_basic_size;
	unsigned short code_name, code_file, code_lines, code_first_line, code_version, code_first_traceable;
	unsigned short code_copies; /* each thread's own copy of the bytecode, in free-threaded builds from 3.14 */
	unsigned short code_size; /* from 3.11, the bytecode begins here */
	unsigned short str_length, str_state, str_kind_shift, str_ascii_data, str_data, bytes_data;
};

/* A version that we know. Each member of `published` that is not 0 says where _Py_DebugOffsets has the true value. */
struct ppb_python_version {
	struct ppb_python_layout layout, published;
};

enum ppb_python_part { PPB_PYTHON_NAME, PPB_PYTHON_FILE, PPB_PYTHON_LINES, PPB_PYTHON_PARTS };

/* A code object goes to user space in pieces, each of which begins with this. So does a counted stack, in one piece. */
struct ppb_python_piece {
	unsigned long long hash;
	unsigned int sizes[3]; /* of the parts, in bytes */
	unsigned int offset, size; /* of this piece, in its part */
	int first_line;
	unsigned char widths[2]; /* bytes in a character of the name, and of the file */
	unsigned char minor, part, is_last, is_stack, padding[2];
};

/* A glob over characters. Those below 128 stand for themselves, and any other for 128 + the index of the last bound at or below it. */
struct ppb_python_glob {
	unsigned long long stops_at_slash;
	unsigned long long stars[4], final[4], accepts[256][4]; /* as in struct ppb_glob */
	unsigned int bounds[PPB_PYTHON_CLASSES];
};

/* python('name', 'file') */
struct ppb_python_pattern {
	unsigned long long id, has_file;
	struct ppb_python_glob name, file;
};

/* What a CPU remembers of a thread, whether or not it runs Python. */
struct ppb_python_thread {
	unsigned long long start_time, exec_id, tid;
	unsigned long long slot; /* the thread-local variable that points at its PyThreadState, if we found one */
	unsigned long long state, interpreter, code_type, process;
	unsigned long long generation_address; /* or 0 */
	unsigned long long first_seen, next_search, searches, doubts;
	unsigned int sums[8]; /* of the blocks of thread-local storage in which we found nothing */
	struct ppb_python_layout layout;
};

struct ppb_python_search {
	unsigned long long pointer, start, on_stack, block_address, count, last, found, early, runtime;
	unsigned long long states[4], slots[4];
	unsigned long long block[64];
};

struct ppb_python_walk {
	unsigned long long next, last, cframe, at_entry, is_whole, with_anchors, unanchored, frames;
	unsigned long long generation, file, file_hash, unsent, has_skipped;
	unsigned long long window_start, window_end;
	unsigned long long cursor, link, sp, native_frames; /* while anchors are placed */
	unsigned long long answer, unsure, left, automaton[4]; /* while a pattern is matched */
};

/* What a CPU remembers of the code object at one address. It is sure to hold while `generation` is the walk's. */
struct ppb_python_known_code {
	unsigned long long key, generation, signature, hash;
	unsigned long long start; /* of the bytecode */
	unsigned int units, first_traceable;
	unsigned long long sent_in, padding; /* the epoch in which user space was told of it */
};

struct ppb_python_frame_code {
	unsigned long long address, hash;
};

/* The scratch and the caches of one CPU. They follow struct ppb_cpu in its slot, where a Profiler asks for Python. */
struct ppb_python {
	struct ppb_python_thread thread; /* the current one; the rest are in `threads` */
	struct ppb_python_search search;
	struct ppb_python_walk walk;
	unsigned long long walks, turn, digest, is_partial, addresses[4];

	/* Copies of the process's memory. Each has room beyond what is read, since the verifier cannot know an offset. */
	unsigned char state[520], code[264], object[328], frame[264], window[4360];
	struct ppb_python_piece piece;
	unsigned char piece_bytes[1088];

	unsigned long long count; /* of `words` */
	struct ppb_python_piece stack_piece;
	unsigned long long words[2056];
	struct ppb_python_frame_code codes[2056]; /* for each word; an anchor has its address on the C stack */

	struct ppb_python_known_code known[2048];
	unsigned long long verdicts[2048];
	struct ppb_python_thread threads[256];

	struct ppb_labels labels;
};
