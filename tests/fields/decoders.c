/* The kernel side's pure decoders, as a library for the host. */
#include <linux/types.h>
#include <stdbool.h>
#include <string.h>

#include "pyperfbpf/data_src.h"
#include "pyperfbpf/ibs.h"

bool decode_mem(__u64 word, int field, __u64 *out)
{
	return ppb_mem_decode(word, field, out);
}

bool decode_ibs(const char *raw, int size, bool fetch, bool erratum, int field, __u64 *out)
{
	struct ppb_ibs_record record = { .count = (size - 4) / 8, .fetch = fetch, .erratum = erratum };

	memset(record.regs, 0xff, sizeof(record.regs)); /* what the record does not fill must not be read */
	memcpy(&record.caps, raw, 4);
	memcpy(record.regs, raw + 4, record.count * 8);
	return ppb_ibs_decode(&record, field, out);
}
