#define _GNU_SOURCE
#include "child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Other threads may have held locks at the fork, so this makes system calls and nothing else. */
static int prepare(const char *cwd, const int stdio[3], const int *kept)
{
	int copies[3], first = 3;

	for (int number = 1; number < NSIG; number++) {
		struct sigaction action;

		/* Python ignores the last two for its own sake. */
		if (!sigaction(number, NULL, &action) &&
		    (action.sa_handler != SIG_IGN || number == SIGPIPE || number == SIGXFSZ))
			signal(number, SIG_DFL);
	}
	/* By way of copies, since one stream may be given as another's number. */
	for (int i = 0; i < 3; i++)
		copies[i] = stdio[i] < 0 ? -1 : fcntl(stdio[i], F_DUPFD_CLOEXEC, first);
	for (int i = 0; i < 3; i++)
		if (stdio[i] >= 0 && dup2(copies[i], i) < 0)
			return -1;
	for (; *kept >= 0; first = *kept++ + 1)
		if (*kept > first && syscall(SYS_close_range, first, *kept - 1, 0))
			return -1;
	return syscall(SYS_close_range, first, ~0U, 0) || (cwd && chdir(cwd));
}

int ppb_spawn(const char *path, char *const argv[], char *const envp[], const char *cwd, const int stdio[3],
	      int channel, const int *kept, int own_session)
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
	if (!prepare(cwd, stdio, kept)) {
		if (read(channel, &go, 1) != 1)
			_exit(127);
		pthread_sigmask(SIG_SETMASK, &before, NULL);
		execve(path, argv, envp);
	}
	error = errno;
	_exit(write(channel, &error, sizeof(error)) < 0 ? 126 : 127);
}

int ppb_pidfd_open(int pid)
{
	return syscall(SYS_pidfd_open, pid, 0);
}

int ppb_pidfd_signal(int pidfd, int number)
{
	return syscall(SYS_pidfd_send_signal, pidfd, number, NULL, 0);
}
