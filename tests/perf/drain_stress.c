/*
 * Drives csrc/drain.c with real page faults from several threads, for the sanitizers: a two-page ring, records of
 * a size that wraps around it unevenly, and a reader that takes while the drain fills. Prints faults, samples, lost.
 */
#define _GNU_SOURCE
#include <linux/perf_event.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "drain.h"

#define THREADS 3
#define PAGES 3000

static struct ppb_drain *drain;
static int running = THREADS, events[THREADS];

static void *fault(void *slot)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE, .size = sizeof(attr), .disabled = 1,
					.config = PERF_COUNT_SW_PAGE_FAULTS, .sample_period = 1,
					.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_ADDR, .read_format = PERF_FORMAT_LOST };
	volatile char *memory = mmap(NULL, PAGES * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int fd = events[(long)slot] = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);

	if (ppb_drain_add_ring(drain, fd, 8192, 1))
		exit(2);
	madvise((void *)memory, PAGES * 4096, MADV_NOHUGEPAGE);
	ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
	for (long page = 0; page < PAGES; page++)
		memory[page * 4096] = 1;
	ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
	__atomic_fetch_sub(&running, 1, __ATOMIC_RELEASE);
	return NULL;
}

int main(void)
{
	uint64_t faults = 0, samples = 0, lost = 0, reading[2];
	struct ppb_drain_counts counts[2];
	pthread_t threads[THREADS];
	struct ppb_batch batches[2];

	drain = ppb_drain_open(2);
	for (long slot = 0; slot < THREADS; slot++)
		pthread_create(&threads[slot], NULL, fault, (void *)slot);
	for (int more = 1; more; usleep(500)) {
		more = __atomic_load_n(&running, __ATOMIC_ACQUIRE);
		ppb_drain_set_paused(drain, more % 2);
		ppb_drain_take(drain, PPB_TAKE_ALL, 16384, batches);
		for (size_t at = 0; at < batches[1].size; at += 24, samples++) {
			struct perf_event_header *header = (void *)(batches[1].data + at);

			if (header->type != PERF_RECORD_SAMPLE || header->size != 24)
				return 3;
		}
	}
	ppb_drain_end(drain);
	ppb_drain_flush(drain, counts);
	for (int slot = 0; slot < THREADS; slot++) {
		pthread_join(threads[slot], NULL);
		if (read(events[slot], reading, sizeof(reading)) != sizeof(reading))
			return 4;
		faults += reading[0];
		lost += reading[1];
	}
	ppb_drain_close(drain);
	printf("%lu %lu %lu\n", faults, samples, lost + counts[1].dropped);
	return counts[1].queued != samples;
}
