#include "event.h"

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

int ppb_event_open(void *attr, int pid, int cpu, int group, unsigned long flags)
{
	return syscall(SYS_perf_event_open, attr, pid, cpu, group, flags | PERF_FLAG_FD_CLOEXEC);
}
