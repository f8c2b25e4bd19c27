/* Samples its own page faults with deferred call chains, and writes them as a perf.data in pipe mode:
 * 3 in user mode and 2 in the kernel. Exits with 77 if the kernel cannot defer. */
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE 4096

static __attribute__((noipa)) void touch(char *pages)
{
	for (int i = 0; i < 3; i++)
		((volatile char *)pages)[i * PAGE] = 1;
}

int main(int argc, char **argv)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE, .size = sizeof(attr), .config = PERF_COUNT_SW_PAGE_FAULTS, .sample_period = 1,
		.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_ADDR | PERF_SAMPLE_CALLCHAIN,
	};
	uint64_t flags = argc > 2 ? 3ULL << 38 : 0; /* defer_callchain and defer_output, which old headers lack */
	memcpy((char *)&attr + 40, &flags, sizeof(flags));
	int event = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
	if (event < 0)
		return 77;
	struct perf_event_mmap_page *ring = mmap(NULL, 17 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, event, 0);
	char *pages = mmap((void *)0x2000000000, 5 * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	touch(pages);
	if (read(open("/dev/zero", O_RDONLY), pages + 3 * PAGE, 2 * PAGE) < 0)
		return 1;
	ioctl(event, PERF_EVENT_IOC_DISABLE, 0);

	FILE *out = fopen(argv[1], "w");
	fwrite("PERFILE2\20\0\0\0\0\0\0", 16, 1, out);
	fwrite(&(struct perf_event_header){ 64, 0, 8 + sizeof(attr) }, 8, 1, out);
	fwrite(&attr, sizeof(attr), 1, out);
	fwrite((char *)ring + ring->data_offset, ring->data_head, 1, out);
	return fclose(out);
}
