// SPDX-License-Identifier: MIT
/*
 * The routines that look into a process's mappings and files. They are an object of their own because they use
 * half of all the kernel types that we know, each type takes libbpf a millisecond, and most filters need none.
 */
#include "pyperfbpf.h"

#include "../sampler.h"
#include "routines.h"
#include "sections.h"
#include "regions.h"
#include "files.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define ROUTINES(X) REGIONS(X) X(note_files)

const volatile char routine_names[] = ROUTINES(NAME);

/* Never attached, like the program of the same name in sampler.bpf.c. */
SEC("perf_event")
__attribute__((naked)) int ppb_filter(void)
{
	asm volatile("r0 = 0; if r0 == 0 goto 1f;" ROUTINES(CALL) "1: exit;");
}
