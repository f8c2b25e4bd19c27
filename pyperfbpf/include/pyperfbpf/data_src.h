/* SPDX-License-Identifier: MIT */
/* The parts of perf's `data_src` word. pyperfbpf/fields/data_src.py decodes them the same way. */
#ifndef PYPERFBPF_DATA_SRC_H
#define PYPERFBPF_DATA_SRC_H

enum ppb_mem_field {
	PPB_MEM_OP,
	PPB_MEM_LVL,
	PPB_MEM_SNOOP,
	PPB_MEM_REMOTE,
	PPB_MEM_LOCK,
	PPB_MEM_DTLB,
	PPB_MEM_BLK,
	PPB_MEM_HOPS,
};

/* Values of PPB_MEM_LVL: perf's PERF_MEM_LVLNUM_*. */
enum ppb_mem_level {
	PPB_LVL_L1 = 1,
	PPB_LVL_L2 = 2,
	PPB_LVL_L3 = 3,
	PPB_LVL_L4 = 4,
	PPB_LVL_UNCACHED = 8,
	PPB_LVL_CXL = 9,
	PPB_LVL_IO = 10,
	PPB_LVL_ANY_CACHE = 11,
	PPB_LVL_LFB = 12,
	PPB_LVL_RAM = 13,
	PPB_LVL_PMEM = 14,
	PPB_LVL_NA = 15,
};

/* The word that the kernel writes when the PMU says nothing. */
#define PPB_DATA_SRC_NA 0x1e05080021ULL

/* Whether the word only names a level that was missed, which is not where the data came from. */
static __always_inline bool ppb__mem_missed(__u64 data_src)
{
	return (data_src >> 5 & 6) == 4;
}

/*
 * Ivy Bridge, and IBS under Linux 6.1, give no level number: they set only the older PERF_MEM_LVL_* bits. Intel's
 * driver gives the number of L3 to two kinds of miss: an unknown source, and another node's RAM.
 */
static __always_inline bool ppb__mem_has_number(__u64 data_src)
{
	__u64 number = data_src >> 33 & 15;

	if (ppb__mem_missed(data_src) || (number == PPB_LVL_L3 && (data_src >> 5 & 0x3fff) == 0x102))
		return false;
	return number != 0 && number != PPB_LVL_NA;
}

static __always_inline __u64 ppb__mem_older_bits(__u64 data_src)
{
	return ppb__mem_missed(data_src) ? 0 : data_src >> 5 & 0x3fff;
}

static __always_inline __u64 ppb__mem_level(__u64 data_src)
{
	__u64 bits = ppb__mem_older_bits(data_src);

	if (ppb__mem_has_number(data_src))
		return data_src >> 33 & 15;
	if (bits & 0x8)
		return PPB_LVL_L1;
	if (bits & 0x10)
		return PPB_LVL_LFB;
	if (bits & 0x20)
		return PPB_LVL_L2;
	if (bits & 0xc00) /* before L3: newer kernels number "L3 or remote cache" so */
		return PPB_LVL_ANY_CACHE;
	if (bits & 0x40)
		return PPB_LVL_L3;
	if (bits & 0x380)
		return PPB_LVL_RAM;
	if (bits & 0x1000)
		return PPB_LVL_IO;
	if (bits & 0x2000)
		return PPB_LVL_UNCACHED;
	return PPB_LVL_NA;
}

static __always_inline __u64 ppb__mem_remote(__u64 data_src)
{
	__u64 bits = ppb__mem_older_bits(data_src);

	if (!ppb__mem_has_number(data_src) && (bits & 0xf00) && !(bits & 0xf8))
		return 1;
	return data_src >> 37 & 1;
}

/* Sets *out to one part of the word. "Not available" is a value, so only an unknown `field` gives false. */
static __always_inline bool ppb_mem_decode(__u64 data_src, enum ppb_mem_field field, __u64 *out)
{
	switch (field) {
	case PPB_MEM_OP:
		*out = data_src & 31;
		return true;
	case PPB_MEM_LVL:
		*out = ppb__mem_level(data_src);
		return true;
	case PPB_MEM_SNOOP:
		*out = (data_src >> 19 & 31) | (data_src >> 38 & 3) << 5;
		return true;
	case PPB_MEM_REMOTE:
		*out = ppb__mem_remote(data_src);
		return true;
	case PPB_MEM_LOCK:
		*out = data_src >> 24 & 3;
		return true;
	case PPB_MEM_DTLB:
		*out = data_src >> 26 & 127;
		return true;
	case PPB_MEM_BLK:
		*out = data_src >> 40 & 7;
		return true;
	case PPB_MEM_HOPS:
		*out = data_src >> 43 & 7;
		return true;
	}
	return false;
}

#endif
