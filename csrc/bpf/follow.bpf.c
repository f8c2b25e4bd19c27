// SPDX-License-Identifier: MIT
/* Keeps `members` current, as `inherit` and `enable_on_exec` would for a per-process event. */
#include "pyperfbpf.h"

#include "../sampler.h"
#include "members.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

static __always_inline void admit(void *task)
{
	__u64 *member = bpf_task_storage_get(&members, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);

	if (member)
		*member = PPB_MEMBER_NOW;
}

/* Threads are admitted too: one that calls exec becomes the main thread. */
SEC("tp_btf/sched_process_fork")
int ppb_forked(__u64 *arguments)
{
	if (membership(ppb__task()) == PPB_MEMBER_NOW)
		admit((void *)arguments[1]);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int ppb_executed(__u64 *arguments)
{
	if (membership(ppb__task()) == PPB_MEMBER_FROM_EXEC)
		admit((void *)arguments[0]);
	return 0;
}
