/* tour PAGES CPU...: on each CPU in turn, faults on the next PAGES pages from 0x500000000000. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>

#define PAGE 4096L

__attribute__((noipa)) void touch(volatile char *page)
{
	*page = 1;
}

int main(int argc, char **argv)
{
	long pages = atol(argv[1]), size = pages * (argc - 2) * PAGE;
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
	char *next = mmap((void *)0x500000000000, size, PROT_READ | PROT_WRITE, flags, -1, 0);

	if (next == MAP_FAILED)
		return 1;
	madvise(next, size, MADV_NOHUGEPAGE);
	for (int i = 2; i < argc; i++) {
		cpu_set_t cpus;

		CPU_ZERO(&cpus);
		CPU_SET(atoi(argv[i]), &cpus);
		if (sched_setaffinity(0, sizeof(cpus), &cpus))
			return 1;
		for (long page = 0; page < pages; page++, next += PAGE)
			touch(next);
	}
	return 0;
}
