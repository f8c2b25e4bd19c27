/*
 * Page faults at known addresses: faults WORKERS PAGES [fork] [wait] [linger] [leave]
 *
 * Worker w writes to each of its PAGES pages once, in order, from BASE + w * PAGES pages on.
 *   fork    workers are processes, not threads
 *   wait    print "ready" once half of the workers exist, then wait for a line; the rest are born afterwards
 *   linger  print "done" at the end, then wait for the end of the input
 *   leave   the main thread exits at once, and another does its part
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define BASE ((char *)0x2000000000)

static long workers, pages;
static int use_fork, waits, lingers, go[2];

__attribute__((noinline)) void touch(volatile char *first)
{
	for (long page = 0; page < pages; page++)
		first[page * 4096] = 1;
}

static void *work(void *worker)
{
	char ignored;

	if (use_fork)
		close(go[1]);
	if (read(go[0], &ignored, 1) == 0)
		touch(BASE + (long)worker * pages * 4096);
	return NULL;
}

static void say(const char *word)
{
	puts(word);
	fflush(stdout);
}

static void *lead(void *unused)
{
	pthread_t *threads = calloc(workers, sizeof(*threads));

	for (long worker = 0; worker < workers; worker++) {
		if (waits && worker == workers / 2) {
			say("ready");
			getchar();
		}
		if (!use_fork)
			pthread_create(&threads[worker], NULL, work, (void *)worker);
		else if (!fork())
			_exit(work((void *)worker) != NULL);
	}
	close(go[1]);
	for (long worker = 0; worker < workers; worker++)
		use_fork ? wait(NULL) : pthread_join(threads[worker], NULL);
	if (lingers)
		for (say("done"); getchar() != EOF;)
			;
	exit(unused != NULL);
}

int main(int argc, char **argv)
{
	int leaves = 0;
	pthread_t heir;

	workers = atol(argv[1]);
	pages = atol(argv[2]);
	for (int i = 3; i < argc; i++) {
		use_fork |= !strcmp(argv[i], "fork");
		waits |= !strcmp(argv[i], "wait");
		lingers |= !strcmp(argv[i], "linger");
		leaves |= !strcmp(argv[i], "leave");
	}
	if (pipe(go) || mmap(BASE, workers * pages * 4096, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != BASE)
		return 1;
	madvise(BASE, workers * pages * 4096, MADV_NOHUGEPAGE);
	if (!leaves)
		lead(NULL);
	pthread_create(&heir, NULL, lead, NULL);
	pthread_exit(NULL);
}
