/*
 * The table of a target's members, which BPF code, the drain and Python all read.
 *
 * It has a byte of these flags for each id of a process or a thread, in the Profiler's pid namespace. An id's byte
 * is written anew whenever the kernel gives that id out, so nothing has to be allocated or removed.
 */
#pragma once

#define PPB_IDS 0x400000 /* the most that kernel.pid_max can be */

enum ppb_member {
	PPB_MEMBER_PROCESS = 1, /* All the threads of this process are sampled. */
	PPB_MEMBER_THREAD = 2, /* This one thread is sampled. */
	PPB_MEMBER_DESCRIBED = 4, /* The side-band records of this process are kept. */
	PPB_MEMBER_HEREDITARY = 8, /* A child gets the same flags. */
	PPB_MEMBER_FROM_EXEC = 16, /* The process is sampled from its next exec on. */
	PPB_MEMBER_UNTIL_EXEC = 32,
	PPB_MEMBER_EXECUTED = 64, /* It no longer runs the program in which a watched symbol was found. */
};

struct ppb_thread_name {
	unsigned int tid;
	char name[16];
};
