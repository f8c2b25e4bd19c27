/* Passes the static probe test:passed once, with the argument 7. Its note is written out, so that no sys/sdt.h is needed. */
#ifdef __x86_64__
#define SEVEN "$7"
#else
#define SEVEN "7"
#endif

int main(void)
{
	__asm__ volatile("1: nop\n"
			 ".pushsection .note.stapsdt, \"\", \"note\"\n"
			 ".balign 4\n"
			 ".4byte 8, 3f - 2f, 3\n"
			 ".asciz \"stapsdt\"\n"
			 "2: .8byte 1b, 0, 0\n" /* the place; no base, and no semaphore */
			 ".asciz \"test\", \"passed\", \"-4@" SEVEN "\"\n"
			 "3: .balign 4\n"
			 ".popsection");
	return 0;
}
