/* SPDX-License-Identifier: MIT */
/* What is written to /dev/replay: one record a write, which becomes one sample of the writer. */
#pragma once

#include <linux/types.h>

enum replay_pmu { REPLAY_IBS_OP, REPLAY_IBS_FETCH, REPLAY_CORE, REPLAY_PMUS };

#define REPLAY_IBS_REGISTERS 9
#define REPLAY_BRANCHES 32

struct replay_record {
	__u32 pmu;
	/* Whether the interrupt finds the writer in user space, at its system call, or inside that call. */
	__u32 in_user;
	__u64 data_src;
	/* IBS */
	__u32 caps;
	__u32 register_count;
	__u64 registers[REPLAY_IBS_REGISTERS];
	/* PEBS and LBR */
	__u64 ip;
	__u64 addr;
	__u64 weight;
	__u64 txn;
	/* If this is not 0, the driver reports that it threw so many records away, and makes no sample. */
	__u64 discarded;
	__u64 branch_count;
	__u64 branches[REPLAY_BRANCHES][3];
};
