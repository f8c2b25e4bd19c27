/* SPDX-License-Identifier: MIT */
/*
 * Gates. Include pyperfbpf.h instead.
 *
 * An object that is loaded with `maps=gate.maps` opens and closes that gate with ppb_gate_open() and
 * ppb_gate_close(). The gate's scope says for whom: the current thread, the current CPU or everyone.
 */
#pragma once

#ifndef PPB__GATE_SLOTS
#define PPB__GATE_SLOTS 1 /* a shared map brings its own size, so only the Gate's object pays for it */
#endif

enum { PPB__GATE_THREAD, PPB__GATE_CPU, PPB__GATE_ALL };
enum { PPB__GATE_PLACES = 16384 };

/* Users' objects are built with these layouts, so none may change. live/gate_flags.py has the first two too. */
struct ppb__gate_state {
	__u32 scope;
	__u32 epoch; /* changes when the last probe goes: nothing would close what the probes had opened */
	__u32 places; /* how many bytes of `held` have ever been given out */
	__u32 tickets;
	__u64 depth;
	/* By `with gate:`, for everyone. Each thread has its own byte, so that its exit can undo its hold alone. */
	__u64 held[PPB__GATE_PLACES / 8];
};

/* Python cannot map a task's storage, so a thread that uses `with gate:` for itself gets one of these. */
struct ppb__gate_slot {
	__u32 held;
	__u32 ticket;
	__u32 owner;
	__u32 padding;
};

struct ppb__gate_task {
	__u64 exec_id;
	__u64 depth;
	__u64 entry_sp; /* at the outermost entry of a gated function, or 0 */
	__u64 return_address; /* what entry_sp pointed to, or 0 where a call pushes nothing */
	__u32 epoch;
	__u32 slot;
	__u32 ticket; /* the slot is this thread's while it shows the same ticket */
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct ppb__gate_state);
} ppb_gate_state __weak SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, PPB__GATE_SLOTS);
	__type(key, __u32);
	__type(value, struct ppb__gate_slot);
} ppb_gate_slots __weak SEC(".maps");

/* Storage dies with its task, so neither an exit nor a reused tid leaves a gate open. */
struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct ppb__gate_task);
} ppb_gate_tasks __weak SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u64);
} ppb_gate_cpus __weak SEC(".maps");

static __always_inline void *ppb__gate_at(void *map, __u32 index)
{
	return bpf_map_lookup_elem(map, &index);
}

/* The current thread's state, or NULL if it has none. What an earlier program image left counts as none. */
static __always_inline struct ppb__gate_task *ppb__gate_task(struct ppb__gate_state *state, bool create)
{
	struct task_struct___ppb *task = ppb__task();
	struct ppb__gate_task *mine;

	if (!create && !task->bpf_storage) /* which spares the helper's call */
		return 0;
	mine = bpf_task_storage_get(&ppb_gate_tasks, (void *)task, 0, create ? BPF_LOCAL_STORAGE_GET_F_CREATE : 0);
	if (!mine)
		return 0;
	if (mine->exec_id != task->self_exec_id) {
		mine->depth = mine->entry_sp = mine->ticket = 0;
		mine->exec_id = task->self_exec_id;
	}
	if (mine->epoch != state->epoch) {
		mine->depth = mine->entry_sp = 0;
		mine->epoch = state->epoch;
	}
	return mine;
}

static __always_inline __u64 *ppb__gate_depth(bool create)
{
	struct ppb__gate_state *state = ppb__gate_at(&ppb_gate_state, 0);
	struct ppb__gate_task *mine;

	if (!state)
		return 0;
	if (state->scope == PPB__GATE_ALL)
		return &state->depth;
	if (state->scope == PPB__GATE_CPU)
		return ppb__gate_at(&ppb_gate_cpus, 0);
	mine = ppb__gate_task(state, create);
	return mine ? &mine->depth : 0;
}

/*
 * Opens the gate once more. The count has 64 bits, which centuries of opening would not fill.
 * False if this is a thread's first opening and the kernel cannot give it storage just now.
 */
static __always_inline bool ppb_gate_open(void)
{
	__u64 *depth = ppb__gate_depth(true);

	if (depth)
		__sync_fetch_and_add(depth, 1);
	return depth;
}

/* Undoes one ppb_gate_open(), if there is one to undo. */
static __always_inline void ppb_gate_close(void)
{
	__u64 *depth = ppb__gate_depth(false), seen, found;

	if (!depth)
		return;
	/* Subtracting first and mending afterwards would let another CPU see a wrapped count. */
	seen = *(volatile __u64 *)depth;
#pragma clang loop unroll(disable)
	for (int tries = 0; seen && tries < 256; tries++, seen = found) {
		found = __sync_val_compare_and_swap(depth, seen, seen - 1);
		if (found == seen)
			return;
	}
}

/*
 * Whether the gated function's frame is still on the stack. Probes see nearly every way out of it; this catches
 * the rest, such as a tail call through a pointer. A stack page that cannot be read proves nothing.
 */
static __always_inline bool ppb__gate_in_frame(struct ppb__gate_task *mine, __u64 sp)
{
	__u64 word;

	if (sp > mine->entry_sp)
		return false;
	return !mine->return_address || bpf_probe_read_user(&word, sizeof(word), (void *)mine->entry_sp) ||
	       word == mine->return_address;
}

static __always_inline __u64 ppb__gate_user_sp(struct bpf_perf_event_data *ctx)
{
	__u64 user;

	ppb_user(ctx, &user);
	if (user)
		return PPB__X86 ? PPB__REGISTER(ctx, 19) : PPB__REGISTER(ctx, 31);
	return ((struct pt_regs___ppb *)bpf_task_pt_regs((void *)ppb__task()))->sp;
}

static __always_inline bool ppb__gate_open_for_all(struct ppb__gate_state *state)
{
	__u64 *first = state->held;

	/* With fewer than 32 threads, a closed gate takes one cache line and one branch. */
	if (__builtin_expect(!(state->depth | first[0] | first[1] | first[2] | first[3] | state->places / 32), 1))
		return false;
	if (state->depth)
		return true;
#pragma clang loop unroll(disable)
	for (__u64 place = 0; place < PPB__GATE_PLACES && place < *(volatile __u32 *)&state->places; place += 64) {
		__u64 *word = &state->held[place / 8];

		if (word[0] | word[1] | word[2] | word[3] | word[4] | word[5] | word[6] | word[7])
			return true;
	}
	return false;
}

/* Whether the gate lets this sample through. */
static __always_inline bool ppb_gate_is_open(struct bpf_perf_event_data *ctx)
{
	struct ppb__gate_state *state = ppb__gate_at(&ppb_gate_state, 0);
	struct ppb__gate_task *mine;
	struct ppb__gate_slot *slot;
	__u64 *depth;

	if (!state)
		return false;
	if (state->scope == PPB__GATE_ALL)
		return ppb__gate_open_for_all(state);
	if (state->scope == PPB__GATE_CPU) {
		depth = ppb__gate_at(&ppb_gate_cpus, 0);
		return depth && *depth;
	}
	mine = ppb__gate_task(state, false);
	if (!mine)
		return false;
	if (mine->depth)
		return true;
	if (mine->ticket) {
		slot = ppb__gate_at(&ppb_gate_slots, mine->slot);
		if (slot && slot->held && slot->ticket == mine->ticket)
			return true;
	}
	return mine->entry_sp && ppb__gate_in_frame(mine, ppb__gate_user_sp(ctx));
}
