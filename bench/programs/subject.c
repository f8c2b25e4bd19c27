/* The process that every contestant profiles: subject faults|writes DEPTH
 *
 * It prints the address of its pages. Then, for each number on stdin, it causes that many events and prints
 * the CPU time and the wall time that they took, in ns.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define PAGES 8192
#define RUN 128 /* faults under one stack */
#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))

volatile uint64_t counter;

static long page_size;
static uint64_t cpu_ns, wall_ns;

static uint64_t now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void start(void)
{
	wall_ns -= now(CLOCK_MONOTONIC);
	cpu_ns -= now(CLOCK_THREAD_CPUTIME_ID);
}

static void stop(void)
{
	cpu_ns += now(CLOCK_THREAD_CPUTIME_ID);
	wall_ns += now(CLOCK_MONOTONIC);
}

/* A read maps the shared zero page, so the allocator's noise stays out of the time. */
FRAME void touch(volatile char *pages)
{
	for (int i = 0; i < RUN; i++)
		(void)pages[i * page_size];
}

#ifdef DISTINCT

/* A chain of functions with frames of various sizes, which makes a stack of 40 frames, all different. */
#define LINK(number, callee)                               \
	FRAME void link_##number(char *pages)              \
	{                                                  \
		volatile char locals[8 + number * 37 % 160]; \
		locals[0] = 1;                             \
		callee(pages + locals[0] - 1);             \
	}
#define THREE(a, b, c, callee) LINK(a, callee) LINK(b, link_##a) LINK(c, link_##b)
THREE(1, 2, 3, touch) THREE(4, 5, 6, link_3) THREE(7, 8, 9, link_6) THREE(10, 11, 12, link_9)
THREE(13, 14, 15, link_12) THREE(16, 17, 18, link_15) THREE(19, 20, 21, link_18) THREE(22, 23, 24, link_21)
THREE(25, 26, 27, link_24) THREE(28, 29, 30, link_27) THREE(31, 32, 33, link_30)

FRAME void left(char *pages, int depth, unsigned path)
{
	(void)depth, (void)path;
	link_33(pages);
}

#else

/* The bits of `path` choose between two functions at each level, which gives many distinct stacks. */
void left(char *pages, int depth, unsigned path), right(char *pages, int depth, unsigned path);

#define DESCEND(name)                                              \
	FRAME void name(char *pages, int depth, unsigned path)     \
	{                                                          \
		if (depth <= 1)                                    \
			touch(pages);                              \
		else if (path & 1)                                 \
			right(pages, depth - 1, path >> 1);        \
		else                                               \
			left(pages, depth - 1, path >> 1);         \
	}
DESCEND(left)
DESCEND(right)

#endif

FRAME void fault(char *pages, long count, int depth)
{
	static unsigned path;

	for (; count > 0; count -= PAGES) {
		madvise(pages, PAGES * page_size, MADV_DONTNEED);
		start();
		for (long page = 0; page < PAGES && page < count; page += RUN)
			left(pages + page * page_size, depth, path++ % 1024);
		stop();
	}
}

FRAME void write_counter(long count)
{
	static uint64_t written;

	start();
	for (long i = 1; i <= count; i++)
		counter = written + i;
	stop();
	written += count; /* in the loop, this makes gcc 12 repeat the last store */
}

int main(int argc, char **argv)
{
	long count;

	if (argc != 3)
		return 2;
	page_size = sysconf(_SC_PAGESIZE);
	char *pages = mmap(NULL, PAGES * page_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (pages == MAP_FAILED)
		return 1;
	madvise(pages, PAGES * page_size, MADV_NOHUGEPAGE);
	setlinebuf(stdout);
	printf("%lu\n", (unsigned long)pages);
	while (scanf("%ld", &count) == 1) {
		cpu_ns = wall_ns = 0;
		if (!strcmp(argv[1], "writes"))
			write_counter(count);
		else
			fault(pages, count, atoi(argv[2]));
		printf("%lu %lu\n", cpu_ns, wall_ns);
	}
	return 0;
}
