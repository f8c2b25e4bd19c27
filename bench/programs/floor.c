/* The hand-written floor: floor OBJECT PID START END
 *
 * Samples each page fault of PID with ADDR alone, behind floor.bpf.c. Prints `ready`, and at the end of stdin
 * the number of samples that were kept.
 */
#include <bpf/libbpf.h>
#include <err.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define RING_PAGES 1024
#define RECORD_SIZE (sizeof(struct perf_event_header) + sizeof(__u64))

int main(int argc, char **argv)
{
	if (argc != 5)
		return 2;
	__u64 span[2] = {strtoull(argv[3], NULL, 0), strtoull(argv[4], NULL, 0)};
	struct bpf_object *object = bpf_object__open(argv[1]);
	if (!object || bpf_map__set_initial_value(bpf_object__find_map_by_name(object, ".rodata"), span, sizeof span) ||
	    bpf_object__load(object))
		err(1, "%s", argv[1]);

	struct perf_event_attr attr = {
		.size = sizeof attr,
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_PAGE_FAULTS,
		.sample_period = 1,
		.sample_type = PERF_SAMPLE_ADDR,
		.disabled = 1,
	};
	int fd = syscall(SYS_perf_event_open, &attr, atoi(argv[2]), -1, -1, 0);
	if (fd < 0)
		err(1, "perf_event_open");
	/* A read-only ring overwrites itself, so it needs no reader and loses nothing from the count. */
	struct perf_event_mmap_page *ring = mmap(NULL, (1 + RING_PAGES) * getpagesize(), PROT_READ, MAP_SHARED, fd, 0);
	if (ring == MAP_FAILED ||
	    ioctl(fd, PERF_EVENT_IOC_SET_BPF, bpf_program__fd(bpf_object__next_program(object, NULL))) ||
	    ioctl(fd, PERF_EVENT_IOC_ENABLE, 0))
		err(1, "attaching");

	setlinebuf(stdout);
	puts("ready");
	while (getchar() != EOF)
		;
	printf("%llu\n", ring->data_head / RECORD_SIZE);
	return 0;
}
