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
