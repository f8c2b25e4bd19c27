/*
 * A thread that takes 50 page faults, starts a thread or a process that does nothing, waits for it, and repeats:
 * spawner ROUNDS threads|forks [wait] [later]
 *
 *   wait   print "ready", and begin at a line of input
 *   later  the spawner is itself a new thread, which starts one child and then rests for a second before it begins
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define BASE ((char *)0x2000000000)
#define PAGES 50

static int rounds, forks;

static void *nothing(void *unused)
{
	return unused;
}

static void start_one(void)
{
	pthread_t thread;

	if (!forks)
		pthread_create(&thread, NULL, nothing, NULL), pthread_join(thread, NULL);
	else if (fork())
		wait(NULL);
	else
		_exit(0);
}

static void *spawn(void *rests)
{
	if (rests)
		start_one(), sleep(1);
	for (int round = 0; round < rounds; round++) {
		for (int page = 0; page < PAGES; page++)
			((volatile char *)BASE)[page * 4096] = 1;
		madvise(BASE, PAGES * 4096, MADV_DONTNEED);
		start_one();
	}
	return NULL;
}

int main(int argc, char **argv)
{
	int later = 0;
	pthread_t thread;
	cpu_set_t one;

	rounds = atoi(argv[1]);
	forks = !strcmp(argv[2], "forks");
	/* The kernel swaps events only when one CPU switches from parent to child, with nothing in between. */
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	if (sched_setaffinity(0, sizeof(one), &one) ||
	    mmap(BASE, PAGES * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != BASE)
		return 1;
	for (int i = 3; i < argc; i++) {
		later |= !strcmp(argv[i], "later");
		if (!strcmp(argv[i], "wait"))
			puts("ready"), fflush(stdout), getchar();
	}
	if (later)
		pthread_create(&thread, NULL, spawn, &later), pthread_join(thread, NULL);
	else
		spawn(NULL);
	return 0;
}
