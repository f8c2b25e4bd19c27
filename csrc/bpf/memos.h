/* SPDX-License-Identifier: MIT */
/* The quick way to an answer for symbol() and mapping(). A filter inlines it, and goes to regions.h if it fails. */
#pragma once

#include "mappings.h"

/* Whether the memo answers the question for this address. If not, it is blank and ready for the answer. */
ROUTINE recall(struct bpf_perf_event_data *ctx, struct ppb_memo *memo, __u64 address, __u64 question)
{
	struct task_struct___ppb *task = ppb__task();
	__u64 thread = task->start_time, version;

	(void)ctx;
	if (!mappings_version(task, &version))
		memo->end = 0;
	if (memo->question == question && memo->thread == thread && memo->version == version &&
	    memo->start <= address && address < memo->end)
		return true;
	*memo = (struct ppb_memo){ .question = question, .thread = thread, .version = version };
	return false;
}
