/* What the BPF code of hooks and Python both read. A hook is a source that is not the overflow of a perf event. */
#pragma once

/* The kinds of program that hooks run as. Python writes one over each PPB_ENTRY_MARK when it links a program. */
enum ppb_entry {
	PPB_ENTRY_TRACEPOINT,
	PPB_ENTRY_CALL, /* a uprobe */
	PPB_ENTRY_TICK, /* the clock that samples running threads for wall-clock */
	PPB_ENTRY_RESUME, /* the scheduler, in a thread that has just got a CPU back */
	PPB_ENTRY_ASLEEP, /* an iterator, on behalf of a thread that is still waiting */
};

#define PPB_ENTRY_MARK 0x70706245
#define PPB_LONGEST_RECORD 3072 /* bytes that are sent of a tracepoint's record */
#define PPB_STRINGS 8 /* of varying length, in one tracepoint's record */

enum ppb_state { PPB_STATE_RUNNING, PPB_STATE_SLEEP, PPB_STATE_IO, PPB_STATE_PREEMPTED };
