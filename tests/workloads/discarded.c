/* With --gc-sections, the lines of `unused` stay in the line table at address 0, and reach over the real code. */
#include <sys/mman.h>

/* 8,192 instructions, each with a row of its own. */
void unused(void) { __asm__ volatile(".rept 8192\n.loc 1 1000\nnop\n.endr"); }

__attribute__((noipa)) void used(volatile char *pages)
{
	pages[0 * 4096] = 1;
	pages[1 * 4096] = 1;
	pages[2 * 4096] = 1;
	pages[3 * 4096] = 1;
	pages[4 * 4096] = 1;
	pages[5 * 4096] = 1;
}

int main(void)
{
	used(mmap((void *)0x2000000000, 6 * 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
	return 0;
}
