/* SPDX-License-Identifier: MIT */
/*
 * Finds the current thread's PyThreadState, and the layout of its interpreter: see python_thread().
 *
 * Nothing comes from user space but the table of versions, so there is no moment after a fork or an exec at which a
 * process is not known yet. Every CPython keeps a pointer to the thread's state in thread-local storage, with or
 * without the GIL, and the state names its thread by pthread_self(). So we look around the thread pointer for a
 * word that points at something that points back. That memory has been written to, so it is present even in a
 * child that has just been forked, which a binary's symbol table is not. Where the pointer lies farther away (in
 * musl's main thread, or with libpython 3.15 loaded by dlopen), the C stack has copies of it.
 */
#pragma once

#include "memory.h"
#include "thread_types.h"

const volatile struct ppb_python_version python_versions[PPB_PYTHON_VERSIONS];

/* Some of the processes in which a CPU has found an interpreter. */
__u64 python_processes[512];

#define BLOCK 512
#define STORAGE_BLOCKS 6
#define STACK_BLOCKS 16
#define STATE_SIZE 256 /* as much of a PyThreadState as we need */
#define STATE_INTERPRETER 16
#define FIRST_THREAD_ID 128 /* every version has thread_id in the 8 words from here */
#define OLD_VERSIONS 3 /* the table begins with those that publish nothing */
#define NEAR_RUNTIME 7376 /* about where a PyInterpreterState points at _PyRuntime, from 3.13 */
#define RUNTIME_GUESSES 64
#define ATTEMPTS (OLD_VERSIONS + RUNTIME_GUESSES)
#define MEMBERS (sizeof(struct ppb_python_layout) / sizeof(__u16))
#define COOKIE 0x7970677562656478 /* "xdebugpy" */
#define RELEASE_CANDIDATE 0xc
#define MOST_DOUBTS 8
#define EAGER_SEARCHES 64
#define SHORTEST_WAIT 1000000
#define LONGEST_WAIT 1000000000

/* On arm64 the kernel learns of a main thread's pointer only when it first leaves the CPU. Until then this is 0. */
static __always_inline __u64 thread_pointer(struct task_struct___ppb *task)
{
	if (PPB__X86)
		return ((struct task_struct___ppb_x86 *)task)->thread.fsbase;
	return ((struct task_struct___ppb_arm64 *)task)->thread.uw.tp_value;
}

/* Whether this is the thread's pthread_self(), which on arm64 lies a little below the thread pointer. */
static __always_inline bool is_self(struct ppb_python *py, __u64 id)
{
	__u64 pointer = py->search.pointer;

	if (PPB__X86)
		return id == pointer;
	return pointer ? pointer - id - 1 < SMALLEST_PAGE : is_pointer(id);
}

static __always_inline __u64 state_word(struct ppb_python *py, __u64 offset)
{
	return MEMBER(__u64, py->state, offset, 0x1f8);
}

/* The innermost frame of the state that is in py->state, or 0. */
static __always_inline __u64 innermost_frame(struct ppb_python *py)
{
	struct ppb_python_layout *layout = &py->thread.layout;

	if (layout->thread_frame != LACKS)
		return state_word(py, layout->thread_frame);
	return user_word(state_word(py, layout->thread_cframe) + layout->cframe_frame);
}

/* Takes a word of the block as a candidate, if it points at what may be this thread's state. */
static long try_word(__u32 index, struct python_job *job)
{
	struct ppb_python *py = job->py;
	struct ppb_python_search *search = &py->search;
	__u64 word = search->block[index & 63], count;
	bool is_own = false;

	if (!is_pointer(word) || bpf_probe_read_user(py->state, FIRST_THREAD_ID + 64, (void *)word) ||
	    !is_pointer(state_word(py, STATE_INTERPRETER)))
		return 0;
	if (!PPB__X86 && !search->pointer) {
		is_own = !state_word(py, 0) && !state_word(py, 8); /* the only state of the only thread */
	} else {
		_Pragma("unroll") for (int at = FIRST_THREAD_ID; at < FIRST_THREAD_ID + 64; at += 8)
			if (is_self(py, state_word(py, at))) {
				is_own = true;
				break;
			}
	}
	if (!is_own)
		return 0;
	search->found = true;
	if (search->count >= COUNT_OF(search->states) || word == search->last)
		return 0;
	count = at_most(search->count, 3);
	search->states[count] = word;
	search->slots[count] = search->on_stack ? 0 : search->block_address + 8 * index;
	search->last = word;
	search->count++;
	return 0;
}

/* The first blocks are of thread-local storage, which we search again only if it has changed. The rest are of the stack. */
static long search_block(__u32 index, struct python_job *job)
{
	struct ppb_python *py = job->py;
	struct ppb_python_search *search = &py->search;
	__u64 sum = 0;

	search->on_stack = index >= STORAGE_BLOCKS;
	if (search->on_stack) {
		struct pt_regs___ppb *regs = (void *)bpf_task_pt_regs(bpf_get_current_task_btf());

		search->block_address = (regs->sp & -BLOCK) + (index - STORAGE_BLOCKS) * BLOCK;
	} else if (search->pointer) {
		search->block_address = search->start + index * BLOCK;
	} else {
		return 0;
	}
	if (bpf_probe_read_user(search->block, BLOCK, (void *)search->block_address))
		return 0;
	_Pragma("unroll") for (int i = 0; i < 64; i++)
		sum += search->block[i];
	sum = (__u32)mix(0, sum);
	if (!search->on_stack && py->thread.sums[index & 7] == sum)
		return 0;
	search->found = false;
	bpf_loop(COUNT_OF(search->block), try_word, job, 0);
	if (!search->on_stack)
		py->thread.sums[index & 7] = search->found ? 0 : sum;
	return 0;
}

static __always_inline __u64 basic_size(struct ppb_python_layout *layout, __u64 object)
{
	return user_word(user_word(object + layout->object_type) + layout->type_basic_size);
}

/*
 * Whether the state in py->state is of a version that does not say which it is. Those are a closed set, and no two
 * of them agree in where the thread's id and its frames are and in the sizes of frames and code objects.
 */
static __always_inline bool is_old_version(struct ppb_python *py, __u32 row)
{
	struct ppb_python_layout *layout = &py->thread.layout;
	__u64 frame;

	bpf_probe_read_kernel(layout, sizeof(*layout), (void *)&python_versions[row & 3].layout);
	if (!is_self(py, state_word(py, layout->thread_id)) || !is_pointer(state_word(py, layout->thread_cframe)))
		return false;
	if (!(frame = innermost_frame(py))) {
		py->search.early = true;
		return false;
	}
	if (layout->frame_object_size != LACKS && basic_size(layout, frame) != layout->frame_object_size)
		return false;
	return basic_size(layout, user_word(frame + layout->frame_code)) == layout->code_size;
}

static long take_published(__u32 member, struct python_job *job)
{
	struct ppb_python *py = job->py;
	__u64 index = at_most(member, MEMBERS - 1);
	__u16 place = ((__u16 *)&python_versions[py->turn % PPB_PYTHON_VERSIONS].published)[index];

	if (place)
		((__u16 *)&py->thread.layout)[index] = user_word(py->search.runtime + place);
	return 0;
}

static long match_version(__u32 row, struct python_job *job)
{
	struct ppb_python *py = job->py;
	const volatile struct ppb_python_layout *known = &python_versions[row % PPB_PYTHON_VERSIONS].layout;

	py->turn = row;
	py->search.found = known->minor == py->thread.layout.minor &&
			   known->free_threaded == py->thread.layout.free_threaded;
	return py->search.found ? 1 : 0;
}

/* Takes the layout from the _Py_DebugOffsets at py->search.runtime, if we know that version's. */
static __always_inline bool read_published(struct python_job *job)
{
	struct ppb_python *py = job->py;
	struct ppb_python_layout *layout = &py->thread.layout;
	__u64 version = user_word(py->search.runtime + 8);
	const volatile struct ppb_python_layout *known;

	/* The structs still change in alphas and betas. */
	if (version >> 24 != 3 || (version >> 4 & 15) < RELEASE_CANDIDATE)
		return false;
	layout->minor = version >> 16 & 255;
	layout->free_threaded = user_word(py->search.runtime + 16);
	bpf_loop(PPB_PYTHON_VERSIONS, match_version, job, 0);
	if (!py->search.found)
		return false;
	known = &python_versions[py->turn % PPB_PYTHON_VERSIONS].layout;
	bpf_probe_read_kernel(layout, sizeof(*layout), (void *)known);
	bpf_loop(MEMBERS, take_published, job, 0);
	/* If a struct is not the one in our table, we do without those of its members that are not published. */
	if (layout->code_size != known->code_size)
		layout->code_version = layout->code_first_traceable = LACKS;
	if (layout->thread_id != known->thread_id)
		layout->thread_context = LACKS;
	return layout->code_size <= 256 && is_self(py, state_word(py, layout->thread_id));
}

/*
 * 3.13 does not publish where its counter is, and a debugging build has it elsewhere. The right place comes just
 * after a pointer into the pool that precedes it, in struct _dtoa_state.
 */
static __always_inline __u64 generation_address(struct ppb_python *py)
{
	struct ppb_python_layout *layout = &py->thread.layout;
	__u64 address = state_word(py, STATE_INTERPRETER) + layout->interpreter_generation;

	if (layout->interpreter_generation == LACKS)
		return 0;
	return layout->minor > 13 || address - user_word((address & -8) - 8) < SMALLEST_PAGE ? address : 0;
}

/* Tries one candidate as one old version, or with one guess at where its interpreter points at _PyRuntime. */
static long identify(__u32 index, struct python_job *job)
{
	struct ppb_python *py = job->py;
	struct ppb_python_search *search = &py->search;
	__u32 candidate = index / ATTEMPTS & 3, attempt = index % ATTEMPTS;

	if (!attempt)
		peek(py->state, STATE_SIZE, search->states[candidate]);
	if (attempt < OLD_VERSIONS) {
		if (!is_old_version(py, attempt))
			return 0;
	} else {
		__u64 guess = attempt - OLD_VERSIONS, offset = NEAR_RUNTIME + 8 * (guess / 2 ^ -(guess & 1));

		search->runtime = user_word(state_word(py, STATE_INTERPRETER) + offset);
		if (!is_pointer(search->runtime) || user_word(search->runtime) != COOKIE)
			return 0;
		search->early = false;
		if (!read_published(job))
			return 0;
	}
	py->thread.state = search->states[candidate];
	py->thread.slot = search->slots[candidate];
	py->thread.interpreter = state_word(py, STATE_INTERPRETER);
	py->thread.generation_address = generation_address(py);
	return 1;
}

/*
 * A thread that runs no Python may start to at any time, so each of its samples looks at its thread-local storage.
 * The stack costs more to search, and gets a look at intervals that grow with the thread's age; but in a process that
 * has an interpreter, it also gets one at each of a thread's first samples.
 */
static __noinline bool search_for_state(struct ppb_python *py)
{
	struct ppb_python_thread *thread = &py->thread;
	struct ppb_python_search *search = &py->search;
	struct python_job job = { .py = py };
	__u64 now = bpf_ktime_get_ns(), blocks = STORAGE_BLOCKS;
	__u64 *known = &python_processes[thread->process % COUNT_OF(python_processes)];

	if (now >= thread->next_search || (*known == thread->process && thread->searches++ < EAGER_SEARCHES)) {
		if (!thread->first_seen)
			thread->first_seen = now;
		thread->next_search = now + at_most(SHORTEST_WAIT + (now - thread->first_seen) / 8, LONGEST_WAIT);
		__builtin_memset(thread->sums, 0, sizeof(thread->sums));
		blocks += STACK_BLOCKS;
	} else if (thread->doubts >= MOST_DOUBTS) {
		return false;
	}
	/* The C library's record of the thread, with its keys, is above the pointer on x86-64 and below on arm64. */
	search->start = (search->pointer & -BLOCK) - (PPB__X86 ? 2 : 4) * BLOCK;
	search->count = search->last = search->early = 0;
	bpf_loop(blocks, search_block, &job, 0);
	if (!search->count)
		return false;
	thread->state = thread->slot = thread->code_type = 0;
	bpf_loop(search->count * ATTEMPTS, identify, &job, 0);
	if (!thread->state) {
		/* An old version can be told only by a frame, so it is no cause for doubt that there is none yet. */
		thread->doubts += !search->early;
		return false;
	}
	thread->doubts = 0;
	*known = thread->process;
	return true;
}

static __always_inline struct ppb_python_thread *remembered(struct ppb_python *py, __u64 tid)
{
	return &py->threads[tid % COUNT_OF(py->threads)];
}

/* Makes py->thread the current thread's. */
static __always_inline void switch_thread(struct ppb_python *py, struct task_struct___ppb *task)
{
	struct ppb_python_thread *thread = &py->thread;
	__u64 tid = (__u32)bpf_get_current_pid_tgid(), start_time = task->start_time, exec_id = task->self_exec_id;

	if (thread->tid != tid) {
		bpf_probe_read_kernel(remembered(py, thread->tid), sizeof(*thread), thread);
		bpf_probe_read_kernel(thread, sizeof(*thread), remembered(py, tid));
	}
	if (thread->tid == tid && thread->start_time == start_time && thread->exec_id == exec_id)
		return;
	__builtin_memset(thread, 0, offsetof(struct ppb_python_thread, sums));
	thread->tid = tid;
	thread->start_time = start_time;
	thread->exec_id = exec_id;
	thread->process = mix(mix(bpf_get_current_pid_tgid() >> 32, task->group_leader->start_time), exec_id);
}

/*
 * The address of the current thread's PyThreadState, or 0 if it has none or its interpreter is not one that we know.
 * The first STATE_SIZE bytes of the state are then in py->state (see state_word), and the interpreter's layout is in
 * py->thread.layout. For a thread that this CPU has seen before, this takes two reads of its memory.
 */
static __always_inline __u64 python_thread(struct ppb_python *py)
{
	struct task_struct___ppb *task = ppb__task();
	struct ppb_python_thread *thread = &py->thread;
	__u64 in_slot = 0;

	py->search.pointer = thread_pointer(task);
	if (!task->mm || (PPB__X86 && !py->search.pointer))
		return 0;
	switch_thread(py, task);
	if (thread->slot && (in_slot = user_word(thread->slot)))
		thread->state = in_slot;
	/*
	 * A state that we found on the stack has no slot, and one of the slots is empty while the thread does without
	 * the GIL. A state that no slot vouches for may have been freed, unless it has frames.
	 */
	if (thread->state && !bpf_probe_read_user(py->state, STATE_SIZE, (void *)thread->state) &&
	    is_self(py, state_word(py, thread->layout.thread_id)) &&
	    state_word(py, STATE_INTERPRETER) == thread->interpreter && (in_slot || innermost_frame(py)))
		return thread->state;
	return search_for_state(py) ? thread->state : 0;
}
