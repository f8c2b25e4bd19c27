/* A process that does one thing as fast as it can, 40 frames deep: busy switches|closes|calls
 *
 * For each number on stdin, it causes that many events and prints the ns of CPU time that all its threads took.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static int there[2], back[2];

static long cpu_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

FRAME void probed(long number)
{
	__asm__ volatile("" : : "r"(number));
}

FRAME void work(char job, long count)
{
	char byte;

	for (long i = 0; i < count; i += job == 's' ? 2 : 1) {
		if (job == 's' && (write(there[1], "", 1) != 1 || read(back[0], &byte, 1) != 1))
			exit(1);
		if (job == 'e' && (read(there[0], &byte, 1) != 1 || write(back[1], "", 1) != 1))
			exit(1);
		if (job == 'l')
			close(-1);
		if (job == 'a')
			probed(i);
	}
}

FRAME void descend(char job, long count, int depth)
{
	if (depth)
		descend(job, count, depth - 1);
	else
		work(job, count);
}

static void *echo(void *unused)
{
	descend('e', ~0UL >> 2, 36);
	return unused;
}

int main(int argc, char **argv)
{
	char job = argc != 2 ? 0 : !strcmp(argv[1], "switches") ? 's' : argv[1][1];
	pthread_t thread;
	long count;

	if (!job || pipe(there) || pipe(back) || (job == 's' && pthread_create(&thread, NULL, echo, NULL)))
		return 2;
	setlinebuf(stdout);
	while (scanf("%ld", &count) == 1) {
		long began = cpu_ns();

		descend(job, count, 35);
		printf("%ld\n", cpu_ns() - began);
	}
	return 0;
}
