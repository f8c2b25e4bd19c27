/* Page faults and writes with known stacks. Each round faults in `touch`:
 *
 *     300 times under main > left          100 under main > right          40 under main > down x 3
 *
 * and then `tally` adds 1 to `counter` 1000 times.
 *
 * usage: callers [ROUNDS [MILLISECONDS_BETWEEN [EXIT_STATUS]]]
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#define BASE ((char *)0x200000000)
#define PAGES 440
#ifndef DEPTH
#define DEPTH 3
#endif

volatile long counter;
static long page;
static char *next;

APART void step(void)
{
	next += page;
}

/* The call gives it a frame, without which a walk by frame pointer would skip its caller. */
APART void touch(int pages)
{
	while (pages--) {
		*(volatile char *)next = 1;
		step();
	}
}

APART void left(void)
{
	touch(300);
}

APART void right(void)
{
	touch(100);
}

APART void down(int depth)
{
	if (depth > 1)
		down(depth - 1);
	else
		touch(40);
}

APART void tally(void)
{
	for (int i = 0; i < 1000; i++)
		counter++;
}

int main(int argc, char **argv)
{
	page = sysconf(_SC_PAGESIZE);
	for (int round = argc > 1 ? atoi(argv[1]) : 1; round > 0; round--) {
		next = mmap(BASE, PAGES * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
		if (next == MAP_FAILED)
			return 100;
		left();
		right();
		down(DEPTH);
		tally();
		if (argc > 2)
			usleep(1000 * atoi(argv[2]));
	}
	return argc > 3 ? atoi(argv[3]) : 0;
}
