/* paths COUNT: faults on page i from BASE, once or for every third i twice, each i by a call stack of its own. */
#include <stdlib.h>
#include <sys/mman.h>

#define BASE ((volatile char *)0x2000000000)
#define BITS 17
#define FRAME __attribute__((noipa)) static void

FRAME descend(long page, int bit);

FRAME left(long page, int bit)
{
	descend(page, bit);
}

FRAME right(long page, int bit)
{
	descend(page, bit);
}

FRAME descend(long page, int bit)
{
	if (bit < BITS)
		(page >> bit & 1 ? right : left)(page, bit + 1);
	else
		BASE[page * 4096] = 1;
}

int main(int argc, char **argv)
{
	long count = atol(argv[argc - 1]);

	if (mmap((void *)BASE, count * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != BASE)
		return 1;
	madvise((void *)BASE, count * 4096, MADV_NOHUGEPAGE);
	for (long turn = 0; turn < 2 * count; turn++) {
		long page = turn / 2;

		if (turn % 2 == 0 || page % 3 == 0)
			descend(page, 0);
		madvise((void *)(BASE + page * 4096), 4096, MADV_DONTNEED);
	}
	return 0;
}
