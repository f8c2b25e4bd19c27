#define _GNU_SOURCE
#include "child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CHANNEL 3

/* Other threads may have held locks at the fork, so this makes system calls and nothing else. */
static int prepare(const char *cwd, const int stdio[3], int channel)
{
	int copies[3];

	for (int number = 1; number < NSIG; number++) {
		struct sigaction action;

		/* Python ignores the last two for its own sake. */
		if (!sigaction(number, NULL, &action) &&
		    (action.sa_handler != SIG_IGN || number == SIGPIPE || number == SIGXFSZ))
			signal(number, SIG_DFL);
	}
	/* By way of copies, since one stream may be given as another's number. */
	for (int i = 0; i < 3; i++)
		copies[i] = stdio[i] < 0 ? -1 : fcntl(stdio[i], F_DUPFD, CHANNEL + 1);
	if (channel != CHANNEL && dup3(channel, CHANNEL, O_CLOEXEC) < 0)
		_exit(127);
	for (int i = 0; i < 3; i++)
		if (stdio[i] >= 0 && dup2(copies[i], i) < 0)
			return -1;
	return syscall(SYS_close_range, CHANNEL + 1, ~0U, 0) || (cwd && chdir(cwd));
}

int ppb_spawn(const char *path, char *const argv[], char *const envp[], const char *cwd, const int stdio[3],
	      int channel, int own_session)
{
	sigset_t all, before;
	int pid, error;
	char go;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pid = fork();
	error = errno;
	if (pid) {
		pthread_sigmask(SIG_SETMASK, &before, NULL);
		return pid < 0 ? -error : pid;
	}
	if (own_session)
		setsid();
	if (!prepare(cwd, stdio, channel)) {
		if (read(CHANNEL, &go, 1) != 1)
			_exit(127);
		pthread_sigmask(SIG_SETMASK, &before, NULL);
		execve(path, argv, envp);
	}
	error = errno;
	_exit(write(CHANNEL, &error, sizeof(error)) < 0 ? 126 : 127);
}
