/* SPDX-License-Identifier: MIT */
/* The processes of a target, where the event itself cannot follow them. */
#pragma once

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, __u64); /* enum ppb_member, on the main thread */
} members SEC(".maps");

static __always_inline __u64 membership(struct task_struct___ppb *task)
{
	__u64 *member = bpf_task_storage_get(&members, (void *)task->group_leader, NULL, 0);

	return member ? *member : 0;
}
