/*
 * Threads that keep being born: churn SLOTS PAGES [forever [forks]]
 *
 * It prints "ready", and keeps up to SLOTS threads alive, replacing the oldest again and again. Every other
 * thread is started by the one before it. At a line of input, each living thread touches its slot's PAGES pages
 * from BASE on. With `forever`, each touches them as it is born instead, at full speed. `forks` runs programs too.
 */
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define BASE ((char *)0x2000000000)

static struct slot {
	pthread_t thread;
	sem_t dismissed;
} *slots;
static long count, pages;
static int forever;
static volatile int finale;
static sem_t born;

static void touch(long slot)
{
	for (long page = 0; page < pages; page++)
		((volatile char *)BASE)[(slot * pages + page) * 4096] = 1;
	madvise(BASE + slot * pages * 4096, pages * 4096, MADV_DONTNEED);
}

static void *live(void *argument)
{
	long slot = (long)argument;

	if (slot % 2)
		sem_post(&born);
	else
		pthread_create(&slots[slot + 1].thread, NULL, live, (void *)(slot + 1)), sem_post(&born);
	if (forever)
		touch(slot);
	sem_wait(&slots[slot].dismissed);
	if (finale)
		touch(slot);
	return NULL;
}

static void start_pair(long slot)
{
	pthread_create(&slots[slot].thread, NULL, live, (void *)slot);
	sem_wait(&born);
	sem_wait(&born);
}

static void end_pair(long slot)
{
	for (long each = slot; each < slot + 2; each++) {
		sem_post(&slots[each].dismissed);
		pthread_join(slots[each].thread, NULL);
	}
}

int main(int argc, char **argv)
{
	struct pollfd input = { .fd = 0, .events = POLLIN };

	count = atol(argv[1]);
	pages = atol(argv[2]);
	forever = argc > 3;
	slots = calloc(count, sizeof(*slots));
	if (mmap(BASE, count * pages * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE,
		 -1, 0) != BASE)
		return 1;
	madvise(BASE, count * pages * 4096, MADV_NOHUGEPAGE);
	for (long slot = 0; slot < count; slot += 2)
		start_pair(slot);
	puts("ready");
	fflush(stdout);
	for (long slot = 0; !poll(&input, 1, 0); slot = (slot + 2) % count) {
		end_pair(slot);
		start_pair(slot);
		if (!forever)
			usleep(4000);
		if (argc > 4 && !slot) {
			if (!fork())
				_exit(execl("/bin/true", "true", NULL));
			wait(NULL);
		}
	}
	finale = 1;
	for (long slot = 0; slot < count; slot += 2)
		end_pair(slot);
	return 0;
}
