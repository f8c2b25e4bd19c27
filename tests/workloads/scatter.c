/* Faults on 256 pages at a fixed address, each at a different offset, from two instructions by turns. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

int main(void)
{
	long page = sysconf(_SC_PAGESIZE), pages = 256;
	volatile char *memory = mmap((void *)0x500000000, pages * page, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);

	if (memory == MAP_FAILED) {
		perror("mmap");
		return 1;
	}
	madvise((void *)memory, pages * page, MADV_NOHUGEPAGE);
	for (long i = 0; i < pages; i += 2) {
		memory[i * page + i * 37 % page] = 1;
		memory[(i + 1) * page + i * 101 % page] = 2;
	}
	return 0;
}
