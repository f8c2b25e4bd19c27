/* What gated.c and gated_throw.cc share. Each step faults in one page, and prints "in N" or "out N". */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define OPAQUE __attribute__((noipa))
#define BASE 0x200000000000
#define PAGES 8192
#define STRIDE 65536 /* a page of any size */
#ifdef __x86_64__
#define MACHINE "x86"
#else
#define MACHINE "arm64"
#endif

static long *next_page;

static void map_pages(void)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE | MAP_NORESERVE;

	if (mmap((void *)BASE, PAGES * STRIDE, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED)
		exit(1);
	madvise((void *)BASE, PAGES * STRIDE, MADV_NOHUGEPAGE);
	next_page = (long *)mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

static inline __attribute__((always_inline)) void touch(const char *side)
{
	long page = __atomic_fetch_add(next_page, 1, __ATOMIC_RELAXED);

	*(volatile char *)(BASE + page * STRIDE) = 1;
	dprintf(1, "%s %ld\n", side, page);
}

OPAQUE static void inside(void)
{
	touch("in");
	__asm__ volatile("");
}

OPAQUE static void outside(void)
{
	touch("out");
}

/* These two leave a dead frame untouched in the middle of a live one, where it still looks alive. */
OPAQUE static void far_below(void (*function)(void (*)(void)), void (*body)(void))
{
	char gap[4096];

	__asm__ volatile("" : : "r"(gap));
	function(body);
	__asm__ volatile("" : : "r"(gap));
}

OPAQUE static void deep_outside(void)
{
	char gap[32768];

	__asm__ volatile("" : : "r"(gap));
	outside();
	__asm__ volatile("" : : "r"(gap));
}
