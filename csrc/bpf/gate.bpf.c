// SPDX-License-Identifier: MIT
/* A Gate's maps, and the programs that open and close it on behalf of functions and of Python. */
#define PPB__GATE_SLOTS 16384
#include <pyperfbpf.h>

#define CLONE_THREAD 0x10000

char LICENSE[] SEC("license") = "Dual MIT/GPL";

static __always_inline struct ppb__gate_task *current_state(bool create)
{
	struct ppb__gate_state *state = ppb__gate_at(&ppb_gate_state, 0);

	return state ? ppb__gate_task(state, create) : 0;
}

/* Only the outermost call is noted, so recursion needs no count that could go wrong. */
SEC("uprobe")
int ppb_gate_enter(struct pt_regs___ppb *regs)
{
	struct ppb__gate_task *mine = current_state(true);
	__u64 sp = regs->sp;

	if (!mine || (sp < mine->entry_sp && ppb__gate_in_frame(mine, sp)))
		return 0;
	mine->entry_sp = sp;
	if (PPB__X86)
		bpf_probe_read_user(&mine->return_address, sizeof(mine->return_address), (void *)sp);
	return 0;
}

/* At a return, or where longjmp or an exception lands: the frame is gone if the stack is back at its start. */
SEC("uprobe")
int ppb_gate_leave(struct pt_regs___ppb *regs)
{
	struct ppb__gate_task *mine = current_state(false);

	if (mine && regs->sp >= mine->entry_sp)
		mine->entry_sp = 0;
	return 0;
}

SEC("uprobe")
int ppb_gate_start(void)
{
	ppb_gate_open();
	return 0;
}

SEC("uprobe")
int ppb_gate_stop(void)
{
	ppb_gate_close();
	return 0;
}

/* A forked child stands where its parent stood. A new thread starts on an empty stack. */
SEC("tp_btf/task_newtask")
int ppb_gate_fork(__u64 *arguments)
{
	struct ppb__gate_task *parent, *child;

	if (arguments[1] & CLONE_THREAD)
		return 0;
	parent = current_state(false);
	if (!parent || !(parent->entry_sp || parent->depth))
		return 0;
	child = bpf_task_storage_get(&ppb_gate_tasks, (void *)arguments[0], 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (child) {
		*child = *parent;
		child->ticket = 0;
	}
	return 0;
}

/*
 * Python runs this by hand. It returns the calling thread's ticket, or 0 if memory is short. Tickets go round the
 * slots in turn, so no two callers, even in different processes, look at one slot at the same time.
 */
SEC("raw_tp")
int ppb_gate_ticket(void)
{
	struct ppb__gate_state *state = ppb__gate_at(&ppb_gate_state, 0);
	struct ppb__gate_task *mine = current_state(true);
	struct ppb__gate_slot *slot;

	if (!state || !mine)
		return 0;
	slot = ppb__gate_at(&ppb_gate_slots, mine->slot);
	if (!mine->ticket || !slot || slot->ticket != mine->ticket) {
		mine->ticket = __sync_fetch_and_add(&state->tickets, 1) % (1 << 30) + 1;
		mine->slot = mine->ticket % PPB__GATE_SLOTS;
	}
	return mine->ticket;
}

/* The thread that has each byte of a gate's `held`, or 0. Only that thread gives it back. */
__u64 owners[PPB__GATE_PLACES];

struct search {
	struct ppb__gate_state *state;
	__u64 tid;
	__u64 found; /* the place + 1 */
};

static long find_own(__u64 place, struct search *search)
{
	if (place < PPB__GATE_PLACES && owners[place] == search->tid)
		search->found = place + 1;
	return search->found != 0;
}

/* The lowest free place is taken, because a sample at a closed gate reads all up to the highest. */
static long take_free(__u64 place, struct search *search)
{
	if (place >= PPB__GATE_PLACES)
		return 1;
	__sync_val_compare_and_swap(&search->state->places, place, place + 1);
	__sync_val_compare_and_swap(&owners[place], 0, search->tid);
	return find_own(place, search);
}

/* Python runs this by hand too. It returns the calling thread's place + 1, or 0 if all are taken. */
SEC("raw_tp")
int ppb_gate_place(void)
{
	struct search search = {ppb__gate_at(&ppb_gate_state, 0), (__u32)bpf_get_current_pid_tgid(), 0};

	if (!search.state)
		return 0;
	bpf_loop(search.state->places, find_own, &search, 0);
	if (!search.found)
		bpf_loop(PPB__GATE_PLACES, take_free, &search, 0);
	return search.found;
}

static long give_back(__u64 place, struct search *search)
{
	if (place >= PPB__GATE_PLACES || owners[place] != search->tid)
		return 0;
	((__u8 *)search->state->held)[place] = 0;
	__sync_lock_test_and_set(&owners[place], 0); /* a barrier too: the next owner's store comes after ours */
	return 1;
}

static __always_inline int end_hold(__u32 tid)
{
	struct search search = {ppb__gate_at(&ppb_gate_state, 0), tid, 0};

	if (search.state)
		bpf_loop(search.state->places, give_back, &search, 0);
	return 0;
}

SEC("raw_tp/sched_process_exit")
int ppb_gate_exit(void)
{
	return end_hold(bpf_get_current_pid_tgid());
}

/* A thread that calls exec takes its process's id. The second argument is the one that it had. */
SEC("raw_tp/sched_process_exec")
int ppb_gate_exec(__u64 *arguments)
{
	return end_hold(arguments[1]);
}
