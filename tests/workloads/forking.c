/*
 * Processes that come and go, or that share many mappings. Each faults in touch(), on pages from BASE on.
 *
 *   forking children COUNT PAUSE_US     forks COUNT children in turn, each of which faults once. Every other one
 *                                       then runs /bin/true.
 *   forking workers COUNT MAPPINGS MS   maps a page of code MAPPINGS times, and forks COUNT workers that each
 *                                       fault once a second, for MS milliseconds.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define BASE ((char *)0x2000000000)

__attribute__((noipa)) void touch(void)
{
	*(volatile char *)BASE = 1;
	madvise(BASE, 4096, MADV_DONTNEED);
}

static void children(long count, long pause)
{
	for (long i = 0; i < count; i++) {
		if (!fork()) {
			touch();
			_exit(i % 2 ? execl("/bin/true", "true", NULL) : 0);
		}
		wait(NULL);
		if (pause)
			usleep(pause);
	}
}

static void workers(long count, long mappings, long milliseconds)
{
	int self = open("/proc/self/exe", O_RDONLY);

	for (long i = 0; i < mappings; i++)
		mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, self, 0);
	for (long i = 0; i < count; i++) {
		if (fork())
			continue;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		usleep(i * 1000000 / count);
		for (long at = i * 1000 / count; at < milliseconds; at += 1000) {
			touch();
			if (at + 1000 < milliseconds)
				sleep(1);
		}
		_exit(0);
	}
	while (wait(NULL) > 0)
		;
}

int main(int argc, char **argv)
{
	if (mmap(BASE, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != BASE)
		return 1;
	if (argc == 4 && !strcmp(argv[1], "children"))
		children(atol(argv[2]), atol(argv[3]));
	else if (argc == 5 && !strcmp(argv[1], "workers"))
		workers(atol(argv[2]), atol(argv[3]), atol(argv[4]));
	else
		return 2;
	return 0;
}
