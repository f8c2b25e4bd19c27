/*
 * The program that the released files sample. It writes n + 1 to page n of `pages`, eight times, and exits with
 * status 3. It has no C library, so that the recordings name no other binary. x86-64 only.
 */
static volatile char pages[8][4096] __attribute__((aligned(4096), section(".pages,\"aw\",@nobits#")));

static inline __attribute__((always_inline)) void call(long number, const void *argument)
{
	asm volatile("syscall" : "+a"(number) : "D"(argument), "S"(0) : "rcx", "r11", "memory");
}

void touch(int page)
{
	pages[page][0] = page + 1;
}

void work(void)
{
	long pause[] = {0, 40000000};

	for (int page = 0; page < 8; page++) {
		touch(page);
		call(35, pause); /* nanosleep */
	}
}

void _start(void)
{
	work();
	call(60, (void *)3); /* exit */
}
