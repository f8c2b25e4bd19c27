// SPDX-License-Identifier: MIT
/* Keeps `members` current, as `inherit`, `enable_on_exec` and `remove_on_exec` would for a thread's own event. */
#include "pyperfbpf.h"

#include "members.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

__u64 own_namespace; /* the Profiler's struct pid_namespace, or 0 in the first */
__u32 listed_pid;

/* The id is 0 for a task outside our namespace, and nothing with that id is ever a member. */
static __always_inline __u64 id_of(struct task_struct___ppb *task)
{
	__u64 id;

	if (!own_namespace)
		return task->pid;
	return ppb__id_in((void *)own_namespace, task, &id) ? id : 0;
}

/* Python runs this once, in its own thread. */
SEC("raw_tp")
int ppb_note_namespace(void)
{
	own_namespace = current_namespace();
	return 0;
}

/* This runs before the new task does. Unlike sched_process_fork, it also tells of io_uring's threads. */
SEC("tp_btf/task_newtask")
int ppb_born(__u64 *arguments)
{
	struct task_struct___ppb *task = (void *)arguments[0];
	__u8 parents = flags_of(id_of(ppb__task()->group_leader));
	__u64 id = id_of(task);
	__u8 *flags = flags_at(id);

	if (flags && id)
		*flags = task->pid == task->tgid && parents & PPB_MEMBER_HEREDITARY ? parents : 0;
	return 0;
}

SEC("tp_btf/sched_process_exec")
int ppb_executed(void)
{
	__u8 *flags = flags_at(id_of(ppb__task()));

	if (!flags || !*flags)
		return 0;
	if (*flags & PPB_MEMBER_FROM_EXEC)
		*flags = (*flags & ~PPB_MEMBER_FROM_EXEC) | PPB_MEMBER_PROCESS;
	else if (*flags & PPB_MEMBER_UNTIL_EXEC)
		*flags &= ~PPB_MEMBER_PROCESS;
	else
		*flags |= PPB_MEMBER_EXECUTED;
	return 0;
}

/* Writes the name of each thread of `listed_pid`. The arguments are the iterator's state, and a task. */
SEC("iter/task")
int ppb_list_threads(__u64 *arguments)
{
	struct seq_file **output = (void *)arguments[0];
	struct task_struct___ppb *task = (void *)arguments[1];
	struct ppb_thread_name thread = {};

	if (!task || id_of(task->group_leader) != listed_pid)
		return 0;
	thread.tid = id_of(task);
	bpf_probe_read_kernel_str(thread.name, sizeof(thread.name), task->comm);
	bpf_seq_write(*output, &thread, sizeof(thread));
	return 0;
}
