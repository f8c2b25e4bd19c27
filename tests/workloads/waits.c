/*
 * Threads whose waits are known. Each has the name of what it does, and waits in a function called wait_in_NAME.
 *
 *   waits mix MS        for MS ms, threads that sleep, spin, do both, wait for a lock, and wait for the disk
 *   waits count N       N waits for a pipe that another thread writes to, then N sleeps of 2 ms and 3 of 30 ms
 *   waits stuck         two threads in a deadlock; it prints "stuck", and ends when its input does
 *
 * In `mix` each thread prints its name, the ns that it lived, and the ns of those that it ran or was ready to run.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noclone))
#define MS 1000000L

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both;
static long until, number;
static int ends[2], reader;

static long now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000 * MS + time.tv_nsec;
}

KEPT void wait_in_sleep(long ns)
{
	nanosleep(&(struct timespec){ ns / (1000 * MS), ns % (1000 * MS) }, NULL);
}

KEPT void wait_in_lock(pthread_mutex_t *lock)
{
	pthread_mutex_lock(lock);
	__asm__ volatile("");
}

KEPT void wait_in_disk(int file)
{
	static char block[4096];

	if (pwrite(file, block, sizeof(block), 0) < 0 || fdatasync(file))
		exit(1);
}

KEPT void wait_in_pipe(void)
{
	char byte;

	if (read(ends[0], &byte, 1) != 1)
		exit(1);
}

KEPT void spin(long ns)
{
	for (long end = now(CLOCK_MONOTONIC) + ns; now(CLOCK_MONOTONIC) < end;)
		;
}

static void *live(void *name)
{
	long born = now(CLOCK_MONOTONIC), ran = 0, ready = 0;
	int file = strcmp(name, "disk") ? -1 : open("block", O_CREAT | O_WRONLY, 0600);
	FILE *schedstat;

	pthread_setname_np(pthread_self(), name);
	while (now(CLOCK_MONOTONIC) < until) {
		if (!strcmp(name, "lock"))
			wait_in_lock(&first);
		if (!strcmp(name, "disk"))
			wait_in_disk(file);
		if (!strcmp(name, "spin") || !strcmp(name, "both"))
			spin(3 * MS);
		if (!strcmp(name, "sleep") || !strcmp(name, "both"))
			wait_in_sleep(strcmp(name, "both") ? 200000 : 7 * MS);
	}
	schedstat = fopen("/proc/thread-self/schedstat", "r");
	if (!schedstat || fscanf(schedstat, "%ld %ld", &ran, &ready) != 2)
		exit(1);
	printf("%s %ld %ld\n", (char *)name, now(CLOCK_MONOTONIC) - born, now(CLOCK_THREAD_CPUTIME_ID) + ready);
	return NULL;
}

static void mix(void)
{
	char *names[] = { "sleep", "spin", "both", "lock", "disk" };
	pthread_t threads[5];

	until = now(CLOCK_MONOTONIC) + number * MS;
	pthread_mutex_lock(&first);
	for (int i = 0; i < 5; i++)
		pthread_create(threads + i, NULL, live, names[i]);
	wait_in_sleep(number * MS);
	pthread_mutex_unlock(&first);
	for (int i = 0; i < 5; i++)
		pthread_join(threads[i], NULL);
}

/* The kernel shows where a thread waits only once it has left its CPU's queue. */
static void await_sleeper(int tid, const char *place)
{
	char path[64], found[64] = "";

	snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", tid);
	while (!found[0] || !strncmp(found, "running", 7) || !strstr(found, place)) {
		int file = open(path, O_RDONLY);

		memset(found, 0, sizeof(found));
		if (read(file, found, sizeof(found) - 1) < 0)
			exit(1);
		close(file);
		sched_yield();
	}
}

static void *write_when_it_waits(void *done)
{
	char descriptor[16];

	pthread_setname_np(pthread_self(), "writer");
	printf("%d\n", gettid());
	snprintf(descriptor, sizeof(descriptor), " %#x ", ends[0]);
	for (long i = 0; i < number; i++) {
		while (*(volatile long *)done < i)
			sched_yield();
		await_sleeper(reader, descriptor);
		if (write(ends[1], "", 1) != 1)
			exit(1);
	}
	return NULL;
}

static void count(void)
{
	volatile long done = 0;
	pthread_t writer;

	reader = gettid();
	if (pipe(ends))
		exit(1);
	pthread_create(&writer, NULL, write_when_it_waits, (void *)&done);
	for (; done < number; done++)
		wait_in_pipe();
	pthread_join(writer, NULL);
	for (long i = 0; i < number + 3; i++)
		wait_in_sleep(i < number ? 2 * MS : 30 * MS);
}

static void *deadlock(void *mine)
{
	pthread_setname_np(pthread_self(), "stuck");
	pthread_mutex_lock(mine);
	__atomic_store_n(ends + (mine == &first), gettid(), __ATOMIC_RELEASE);
	pthread_barrier_wait(&both);
	wait_in_lock(mine == &first ? &second : &first);
	return NULL;
}

static void stuck(void)
{
	pthread_t threads[2];
	char lock[32];

	pthread_barrier_init(&both, NULL, 3);
	pthread_create(threads, NULL, deadlock, &first);
	pthread_create(threads + 1, NULL, deadlock, &second);
	pthread_barrier_wait(&both);
	for (int i = 0; i < 2; i++) {
		snprintf(lock, sizeof(lock), " %p ", (void *)(i ? &second : &first));
		await_sleeper(ends[i], lock);
	}
	puts("stuck");
	fflush(stdout);
	getchar();
}

int main(int argc, char **argv)
{
	number = argc > 2 ? atol(argv[2]) : 0;
	if (!strcmp(argv[1], "mix"))
		mix();
	else if (!strcmp(argv[1], "count"))
		count();
	else
		stuck();
	return 0;
}
