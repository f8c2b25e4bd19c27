#define _GNU_SOURCE
#include "child.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* The first version of the kernel's struct pidfd_info, which older headers lack. */
struct process_facts {
	uint64_t mask, cgroup;
	uint32_t ids[11];
	int32_t status;
};

#define GET_FACTS _IOWR(0xFF, 11, struct process_facts) /* PIDFD_GET_INFO */
#define FACT_OF_EXIT (1 << 3) /* PIDFD_INFO_EXIT */

static struct sigaction users_action, our_action; /* for SIGCHLD */
static bool has_our_action, watches_forks;

/* An action that the program has set since ours stays. */
static bool restore_action(void)
{
	struct sigaction now;
	bool restores = has_our_action && !sigaction(SIGCHLD, NULL, &now) && now.sa_handler == our_action.sa_handler;

	has_our_action = false;
	return restores && !sigaction(SIGCHLD, &users_action, NULL);
}

static void after_fork(void)
{
	restore_action();
}

void ppb_keep_statuses(void)
{
	struct sigaction now;

	if (sigaction(SIGCHLD, NULL, &now) || (now.sa_handler != SIG_IGN && !(now.sa_flags & SA_NOCLDWAIT)))
		return;
	if (!watches_forks)
		watches_forks = !pthread_atfork(NULL, NULL, after_fork);
	users_action = our_action = now;
	our_action.sa_flags &= ~SA_NOCLDWAIT;
	if (now.sa_handler == SIG_IGN)
		our_action.sa_handler = SIG_DFL;
	has_our_action = true;
	sigaction(SIGCHLD, &our_action, NULL);
}

void ppb_discard_statuses(void)
{
	/* The program expects no zombies, so we reap its other children that have exited meanwhile. */
	if (restore_action())
		while (waitpid(-1, NULL, WNOHANG) > 0)
			;
}

/* Other threads may have held locks at the fork, so this makes system calls and nothing else. */
static int prepare(const char *cwd, const int stdio[3], const int *kept, uint64_t ignored)
{
	int copies[3], first = 3;

	for (int number = 1; number < NSIG; number++) {
		struct sigaction action;

		/* Python ignores SIGPIPE and SIGXFSZ for its own sake, and keeps no note of what they were. */
		if (ignored >> (number - 1) & 1)
			signal(number, SIG_IGN);
		else if (!sigaction(number, NULL, &action) &&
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
	      int channel, const int *kept, int own_session, unsigned long long ignored, unsigned long long open_files)
{
	struct rlimit files;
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
	if (!prepare(cwd, stdio, kept, ignored)) {
		if (read(channel, &go, 1) != 1)
			_exit(127);
		if (!getrlimit(RLIMIT_NOFILE, &files) && open_files < files.rlim_cur)
			setrlimit(RLIMIT_NOFILE, &(struct rlimit){ open_files, files.rlim_max });
		pthread_sigmask(SIG_SETMASK, &before, NULL);
		execve(path, argv, envp);
	}
	error = errno;
	_exit(write(channel, &error, sizeof(error)) < 0 ? 126 : 127);
}

int ppb_pidfd_status(int pidfd)
{
	struct process_facts facts = { .mask = FACT_OF_EXIT };

	return !ioctl(pidfd, GET_FACTS, &facts) && facts.mask & FACT_OF_EXIT ? facts.status : -1;
}

int ppb_pidfd_open(int pid)
{
	return syscall(SYS_pidfd_open, pid, 0);
}

int ppb_pidfd_signal(int pidfd, int number)
{
	return syscall(SYS_pidfd_send_signal, pidfd, number, NULL, 0);
}
