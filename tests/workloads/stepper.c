/*
 * Writes to `counter` in `step`, 5 times: stepper [wait [leave]]
 *
 *   wait   print "ready", and begin at a line of input
 *   leave  the main thread has exited by then, and another does the work
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

volatile long counter;
static char pages[5][8192];
static pthread_t first;
static int words;

__attribute__((noinline)) void step(volatile char *page)
{
	page[4096] = ++counter;
}

static void *work(void *unused)
{
	if (words > 2)
		pthread_join(first, NULL);
	if (words > 1)
		puts("ready"), fflush(stdout), getchar();
	for (int i = 0; i < 5; i++)
		step(pages[i]);
	exit(unused != NULL);
}

int main(int argc, char **argv)
{
	pthread_t heir;

	(void)argv;
	words = argc;
	first = pthread_self();
	if (words <= 2)
		work(NULL);
	pthread_create(&heir, NULL, work, NULL);
	pthread_exit(NULL);
}
