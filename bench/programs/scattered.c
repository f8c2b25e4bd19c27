/* Page faults under many distinct stacks, at random addresses, in several threads.
 *
 * usage: scattered FAULTS STACKS
 *
 * Each stack is DEPTH calls among 1,024 functions. The first SHARED of them form a tree with two branches at
 * each level, and the rest are random, so stacks have much less in common than those of a real program.
 */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define BASE ((char *)0x200000000)
#define THREADS 4
#define PAGES 16384 /* of each thread */
#define DEPTH 40
#define SHARED 10

typedef void step(uint64_t stack, int depth, volatile char *page);
static step *const steps[1024];
static long faults, stacks, page_size;

static uint64_t mix(uint64_t value)
{
	value = (value ^ value >> 31) * 0x9e3779b97f4a7c15;
	value = (value ^ value >> 29) * 0xbf58476d1ce4e5b9;
	return value ^ value >> 32;
}

static step *next(uint64_t stack, int depth)
{
	return steps[mix((depth < SHARED ? stack % (1 << depth) : stack) * DEPTH + depth) % 1024];
}

#define DEFINE(n) \
	static __attribute__((noipa)) void step_##n(uint64_t stack, int depth, volatile char *page) \
	{ \
		if (depth < DEPTH) \
			next(stack, depth)(stack, depth + 1, page); \
		else \
			*page = 1; \
		__asm__ volatile(""); /* so that the call is no jump */ \
	}
#define LIST(n) step_##n,
#define X4(each, n) each(n##0) each(n##1) each(n##2) each(n##3)
#define X16(each, n) X4(each, n##0) X4(each, n##1) X4(each, n##2) X4(each, n##3)
#define X64(each, n) X16(each, n##0) X16(each, n##1) X16(each, n##2) X16(each, n##3)
#define X256(each, n) X64(each, n##0) X64(each, n##1) X64(each, n##2) X64(each, n##3)
#define X1024(each) X256(each, 0) X256(each, 1) X256(each, 2) X256(each, 3)

X1024(DEFINE)
static step *const steps[1024] = { X1024(LIST) };

static void *work(void *number)
{
	char *buffer = BASE + (long)number * PAGES * page_size;

	for (long fault = (long)number; fault < faults; fault += THREADS) {
		uint64_t stack = fault < stacks ? (uint64_t)fault : mix(fault) % stacks;
		char *page = buffer + mix(~fault) % PAGES * page_size;

		next(stack, 0)(stack, 1, page);
		madvise(page, page_size, MADV_DONTNEED);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[THREADS];

	if (argc != 3)
		return 2;
	faults = atol(argv[1]);
	stacks = atol(argv[2]);
	page_size = sysconf(_SC_PAGESIZE);
	if (mmap(BASE, THREADS * PAGES * page_size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != BASE)
		return 1;
	madvise(BASE, THREADS * PAGES * page_size, MADV_NOHUGEPAGE);
	for (long i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, work, (void *)i);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
