/* A signal arrives at the first instruction of crashes(), and its handler faults once, at 0x2000000000. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE ((char *)0x2000000000)

void handler(int number)
{
	*(volatile char *)PAGE = number;
	_exit(0);
}

__attribute__((noipa)) int never_called(int x) { return x * 3; }
__attribute__((noipa)) int crashes(volatile int *p) { return *p; }

int main(void)
{
	mmap(PAGE, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	signal(SIGSEGV, handler);
	return crashes(0) + 1;
}
