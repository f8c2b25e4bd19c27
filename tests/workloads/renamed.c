/* Obeys a line at a time, and answers each with a number: fork | exec | thread | name NAME | touch PAGES */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static char **arguments;

static void touch(long pages)
{
	static char *next = (char *)0x200000000000;
	long size = sysconf(_SC_PAGESIZE);

	for (; pages > 0; pages--, next += size) {
		mmap(next, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
		*(volatile char *)next = 1;
	}
}

static void *serve(void *unused)
{
	char line[256];
	pthread_t thread;

	for (int answer = 0; dprintf(1, "%d\n", answer) > 0 && fgets(line, sizeof(line), stdin);) {
		line[strcspn(line, "\n")] = 0;
		if (!strcmp(line, "fork") && !(answer = fork())) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			pause();
		} else if (!strcmp(line, "exec")) {
			execv(arguments[0], arguments);
		} else if (!strcmp(line, "thread")) {
			pthread_create(&thread, NULL, serve, NULL);
			pthread_exit(NULL);
		} else if (!strncmp(line, "name ", 5)) {
			prctl(PR_SET_NAME, line + 5);
		} else if (!strncmp(line, "touch ", 6)) {
			touch(atol(line + 6));
		}
	}
	return unused;
}

int main(int argc, char **argv)
{
	(void)argc;
	arguments = argv;
	serve(NULL);
	return 0;
}
