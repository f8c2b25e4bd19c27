/* Faults 5 times in a version of an indirect function, and 3 times in a namesake of one of libc's. */
#include <sys/mman.h>

#define TOUCH(pages, count) for (long i = 0; i < (count); i++) ((volatile char *)(pages))[i * 4096] = 1

static void fill_plain(char *pages) { TOUCH(pages, 5); }
static void (*choose(void))(char *) { return fill_plain; }
void fill(char *pages) __attribute__((ifunc("choose")));
static __attribute__((noipa)) void strnlen(char *pages) { TOUCH(pages, 3); }

int main(void)
{
	char *pages = mmap((void *)0x2000000000, 8 * 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	fill(pages);
	strnlen(pages + 5 * 4096);
	return 0;
}
