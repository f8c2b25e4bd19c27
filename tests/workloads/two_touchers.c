/* Faults on 300 fresh pages in touch_many, then on 100 in touch_few. With an argument, does so that often. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static long page;

__attribute__((noipa)) static void touch_many(volatile char *memory, long size)
{
	for (long at = 0; at < size; at += page)
		memory[at] = 1;
}

__attribute__((noipa)) static void touch_few(volatile char *memory, long size)
{
	for (long at = 0; at < size; at += page)
		memory[at] = 2;
}

int main(int argc, char **argv)
{
	page = sysconf(_SC_PAGESIZE);
	for (long rounds = argc > 1 ? atol(argv[1]) : 1; rounds; rounds--) {
		char *memory = mmap(NULL, 400 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		if (memory == MAP_FAILED)
			return 1;
		touch_many(memory, 300 * page);
		touch_few(memory + 300 * page, 100 * page);
		munmap(memory, 400 * page);
	}
	return 0;
}
