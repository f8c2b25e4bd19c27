/* Page faults that differ in thread, process, time, address and code, for the page to tell apart.
 *
 *     thread "worker"    in NEAR     200 under parse > scan, then 100 in parse itself (70 and 30 on two lines)
 *     thread "worker"    in SHARED   120 under render > scan, while the first one runs
 *     process "child"    in NEAR     60 under again x 3 > scan, afterwards; then 40 in FAR, in `stray`
 *
 * SHARED is a file called "canvas". Each fault is followed by a short sleep, which spreads them over time.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#define NEAR ((char *)0x200000000)
#define SHARED ((char *)0x280000000)
#define FAR ((char *)0x3f00000000)
#define SIZE (512 * page)
#define FAULT(start, pages) \
	for (int i = 0; i < (pages); i++) { \
		((volatile char *)(start))[i * page] = 1; \
		usleep(50); \
	}

static long page;

APART void scan(char *start, int pages)
{
	FAULT(start, pages);
}

APART void *parse(void *unused)
{
	prctl(PR_SET_NAME, "worker");
	scan(NEAR, 200); /* line: call */
	FAULT(NEAR + 200 * page, 70); /* line: most */
	FAULT(NEAR + 270 * page, 30); /* line: least */
	return unused;
}

APART void *render(void *unused)
{
	prctl(PR_SET_NAME, "worker");
	scan(SHARED, 120);
	return unused;
}

APART void again(int depth)
{
	if (depth > 1)
		again(depth - 1);
	else
		scan(NEAR + 400 * page, 60);
}

APART void stray(void)
{
	FAULT(FAR, 40);
}

int main(void)
{
	int private = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, file = memfd_create("canvas", 0);
	pthread_t first, second;

	page = sysconf(_SC_PAGESIZE);
	if (ftruncate(file, SIZE) || mmap(NEAR, SIZE, PROT_WRITE, private, -1, 0) == MAP_FAILED ||
	    mmap(FAR, SIZE, PROT_WRITE, private, -1, 0) == MAP_FAILED ||
	    mmap(SHARED, SIZE, PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED)
		return 100;
	pthread_create(&first, NULL, parse, NULL);
	pthread_create(&second, NULL, render, NULL);
	pthread_join(first, NULL);
	pthread_join(second, NULL);
	if (fork() == 0) {
		prctl(PR_SET_NAME, "child");
		again(3);
		stray();
		_exit(0);
	}
	return wait(NULL) < 0;
}
