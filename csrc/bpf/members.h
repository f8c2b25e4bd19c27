/* SPDX-License-Identifier: MIT */
/* Picks out a target's threads, where the event itself cannot follow them. ../members.h describes the table. */
#pragma once

#include "../members.h"

/* Python replaces this with a map that has room for every id. The kernel gives each entry at least 8 bytes. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, 4);
	__uint(value_size, 8);
} members SEC(".maps");

static __always_inline __u8 *flags_at(__u64 id)
{
	__u32 index = id / 8;
	__u8 *entry = bpf_map_lookup_elem(&members, &index);

	return entry ? entry + id % 8 : NULL;
}

static __always_inline __u8 flags_of(__u64 id)
{
	__u8 *flags = flags_at(id);

	return flags ? *flags : 0;
}

/* The current thread's struct pid_namespace, or 0 in the first. The table goes by the ids in the Profiler's. */
static __always_inline __u64 current_namespace(void)
{
	struct pid___ppb *pid = BPF_CORE_READ(ppb__task(), thread_pid);
	__u32 level = BPF_CORE_READ(pid, level);
	struct upid___ppb *upid =
		(void *)pid + bpf_core_field_offset(pid->numbers) + level * bpf_core_type_size(struct upid___ppb);

	return level ? (__u64)BPF_CORE_READ(upid, ns) : 0;
}
