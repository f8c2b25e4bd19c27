/* A child that waits before its exec, so that events can be attached to it first. */
#pragma once

/*
 * The child takes `stdio` (-1 leaves one as it is) and `cwd` (or NULL), then waits for a byte on `channel`.
 * It closes the descriptors above 2 that are not in `kept`, which rises, has `channel` and ends with -1.
 * It ignores the signals whose bits, from bit 0 for signal 1, are in `ignored`. `open_files` is its soft limit.
 * If the other end closes instead, it exits. If it cannot exec, it sends errno as an int. Returns its pid, or -errno.
 */
int ppb_spawn(const char *path, char *const argv[], char *const envp[], const char *cwd, const int stdio[3],
	      int channel, const int *kept, int own_session, unsigned long long ignored, unsigned long long open_files);

/*
 * The first makes the kernel keep our children's statuses, if SIGCHLD is set to have them discarded. The second
 * undoes that, and so does a fork, for the child. The caller lets only one thread at a time call these.
 */
void ppb_keep_statuses(void);
void ppb_discard_statuses(void);

/* The wait status of a process that someone else has reaped. It is -1 before Linux 6.15, which keeps none. */
int ppb_pidfd_status(int pidfd);

/* Python has these only if its C library was recent when it was built, which conda's is not. -1, with errno. */
int ppb_pidfd_open(int pid);
int ppb_pidfd_signal(int pidfd, int number);
