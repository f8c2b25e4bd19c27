/*
 * Makes a known number of calls and system calls.
 *
 *   calls N [wait]   calls visited(i, 2, 3, 4, 5, -6) and close(-i - 1) for i below N: in the main thread, in another
 *                    thread, in a forked child, and in a child that runs this program anew. With `wait`, it first
 *                    prints "ready" and reads a line.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static long rounds;

__attribute__((noinline, noclone)) void visited(long a, long b, long c, long d, long e, long f)
{
	__asm__ volatile("" : : "r"(a), "r"(b), "r"(c), "r"(d), "r"(e), "r"(f));
}

__attribute__((noinline, noclone)) void *visit(void *unused)
{
	for (long i = 0; i < rounds; i++) {
		visited(i, 2, 3, 4, 5, -6);
		close(-i - 1);
	}
	return unused;
}

int main(int argc, char **argv)
{
	const char *mode = argc > 2 ? argv[2] : "";
	pthread_t thread;

	rounds = atol(argv[1]);
	if (!strcmp(mode, "wait")) {
		puts("ready");
		fflush(stdout);
		getchar();
	}
	visit(NULL);
	if (!strcmp(mode, "once"))
		return 0;
	pthread_create(&thread, NULL, visit, NULL);
	pthread_join(thread, NULL);
	for (int anew = 0; anew < 2; anew++) {
		if (!fork()) {
			if (anew)
				execl(argv[0], argv[0], argv[1], "once", NULL);
			visit(NULL);
			_exit(0);
		}
		wait(NULL);
	}
	return 0;
}
