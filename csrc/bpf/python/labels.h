/* SPDX-License-Identifier: MIT */
/* The routines that read what pb.label and task gates have put in the thread's context. */
#pragma once

#include "anchors.h"
#include "contexts.h"

#define MOST_ENTRIES 32

/* The value's text follows this, and then the name's. */
struct label_entry {
	__u64 name, value;
	__u32 size;
	__u16 value_size, name_size;
};

/* The record is the process's to write, so no size in it is trusted to keep us inside our copy. */
static __always_inline struct label_entry *find_entry(struct ppb_labels *labels, __u64 name)
{
	volatile unsigned long long *cursor = &labels->cursor; /* in memory, where the verifier does not follow it */

	_Static_assert(sizeof(labels->object) >= RECORD_START + LONGEST_RECORD + sizeof(struct label_entry) + PPB_LABEL_VALUE,
		       "an entry at the end must fit");
	*cursor = RECORD_HEAD;
	_Pragma("nounroll") for (int left = MOST_ENTRIES; left && *cursor < labels->size; left--) {
		struct label_entry *entry = (void *)labels->object + RECORD_START + (at_most(*cursor, LONGEST_RECORD) & -8);

		if (entry->name == name)
			return *cursor + sizeof(*entry) + entry->value_size <= labels->size ? entry : NULL;
		*cursor += entry->size;
	}
	return NULL;
}

/* Takes the thread's labels, for the routines below. */
ROUTINE find_labels(void *ctx, struct ppb_cpu *cpu)
{
	(void)ctx;
	if (!find_record(python_of(cpu)))
		cpu->counters.unread_labels++;
	return 0;
}

/* Gives the id of a label's value, and says whether the sample has that label. */
ROUTINE read_label(void *ctx, __u64 *out, struct ppb_cpu *cpu, __u64 name)
{
	struct label_entry *entry = find_entry(&python_of(cpu)->labels, name);

	(void)ctx;
	if (!entry)
		return false;
	*out = entry->value;
	return true;
}

static __always_inline __u64 *label_section(struct ppb_cpu *cpu, __u64 at)
{
	return cpu->payload + at_most(at / 8, COUNT_OF(cpu->payload) - 1 - PPB_LABEL_VALUE / 8);
}

/*
 * Adds the text of a label's value to the payload as a section at `at`, and returns the section's end. If the deepest
 * of stacks has left too little room, that end is beyond the payload, and deliver() counts the sample as lost.
 */
ROUTINE append_label(void *ctx, struct ppb_cpu *cpu, __u64 at, __u64 name)
{
	struct label_entry *entry = find_entry(&python_of(cpu)->labels, name);
	__u64 *section = label_section(cpu, at), size;

	(void)ctx;
	if (at + 8 + PPB_LABEL_VALUE > sizeof(cpu->payload))
		return sizeof(cpu->payload) + 8;
	*section = 0;
	if (!entry)
		return at + 8;
	*section = size = at_most(entry->value_size, PPB_LABEL_VALUE);
	bpf_probe_read_kernel(section + 1, size, entry + 1);
	return at + 8 + ((*(volatile __u64 *)section + 7) & -8);
}

/* The same as part of a key, which has a fixed size and must not end in what an earlier sample left there. */
ROUTINE append_label_key(void *ctx, struct ppb_cpu *cpu, __u64 at, __u64 name)
{
	__builtin_memset(label_section(cpu, at) + 1, 0, PPB_LABEL_VALUE);
	append_label(ctx, cpu, at, name);
	return at + 8 + PPB_LABEL_VALUE;
}

#define LABEL_ROUTINES(X) X(find_labels) X(read_label) X(append_label) X(append_label_key)
