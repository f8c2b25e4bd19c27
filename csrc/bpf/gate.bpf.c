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
 * Python runs the rest by hand. This one returns the calling thread's ticket, or 0 if memory is short. Tickets go
 * round the slots in turn, so no two callers, even in different processes, look at one slot at the same time.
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

SEC("raw_tp")
int ppb_gate_up(void)
{
	ppb_gate_open();
	return 0;
}

SEC("raw_tp")
int ppb_gate_down(void)
{
	ppb_gate_close();
	return 0;
}
