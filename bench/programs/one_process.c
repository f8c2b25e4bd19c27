/* Preloaded into bpftrace, whose software probes fire in every process whatever -p says, and so would slow
 * the other contestants too. This binds them to BENCH_PID, and prints `ready` for each CPU.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int bpf_attach_perf_event(int program, uint32_t type, uint32_t config, uint64_t period, uint64_t frequency,
			  int pid, int cpu, int group)
{
	typeof(bpf_attach_perf_event) *attach = dlsym(RTLD_NEXT, "bpf_attach_perf_event");

	pid = atoi(getenv("BENCH_PID"));
	int fd = attach(program, type, config, period, frequency, pid, cpu, group);
	if (fd >= 0) {
		puts("ready");
		fflush(stdout);
	}
	return fd;
}
