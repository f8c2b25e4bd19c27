/* Page faults that each have a stack of their own: many_stacks COUNT [flat]
 *
 * Every two seconds, it faults COUNT times in `touch`, under 16 of 256 functions that are picked at random. With `flat`
 * it faults COUNT times straight from main, and exits.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGES = 1024, DEPTH = 16 };

static char *memory;
static long page, touched;
static void (*functions[256])(int);

__attribute__((noipa)) void touch(void)
{
	if (touched % PAGES == 0)
		madvise(memory, PAGES * page, MADV_DONTNEED);
	*(volatile char *)(memory + touched++ % PAGES * page) = 1;
}

#define DEFINE(n) __attribute__((noipa)) void step_##n(int depth) { depth ? functions[random() % 256](depth - 1) : touch(); }
#define NAME(n) step_##n,
#define FOUR(X, n) X(n##0) X(n##1) X(n##2) X(n##3)
#define SIXTEEN(X, n) FOUR(X, n##0) FOUR(X, n##1) FOUR(X, n##2) FOUR(X, n##3)
#define SIXTY_FOUR(X, n) SIXTEEN(X, n##0) SIXTEEN(X, n##1) SIXTEEN(X, n##2) SIXTEEN(X, n##3)
#define ALL(X) SIXTY_FOUR(X, 0) SIXTY_FOUR(X, 1) SIXTY_FOUR(X, 2) SIXTY_FOUR(X, 3)

ALL(DEFINE)
static void (*functions[256])(int) = {ALL(NAME)};

int main(int argc, char **argv)
{
	page = sysconf(_SC_PAGESIZE);
	memory = mmap(NULL, PAGES * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	madvise(memory, PAGES * page, MADV_NOHUGEPAGE);
	for (int round = 0; round < 20; round++) {
		for (long left = atol(argv[1]); left; left--)
			argc > 2 ? touch() : functions[random() % 256](DEPTH - 1);
		if (argc > 2)
			break;
		sleep(2);
	}
	return 0;
}
