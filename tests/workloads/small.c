/* A 32-bit x86 program without a C library. It faults once at 0x20000000, in _start > outer > inner. */
static void inner(void)
{
	*(volatile char *)0x20000000 = 1;
}

static void outer(void)
{
	inner();
}

void _start(void)
{
	long result, mapping[] = { 0x20000000, 4096, 3, 0x32, -1, 0 };

	__asm__ volatile("int $0x80" : "=a"(result) : "a"(90), "b"(mapping) : "memory"); /* mmap */
	outer();
	__asm__ volatile("int $0x80" : : "a"(1), "b"(0)); /* exit */
}
