/* SPDX-License-Identifier: MIT */
/* AMD IBS records, field by field. pyperfbpf/fields/ibs.py decodes them the same way. */
#ifndef PYPERFBPF_IBS_H
#define PYPERFBPF_IBS_H

enum ppb_ibs_field {
	/* both */
	PPB_IBS_LIN_ADDR,
	PPB_IBS_PHYS_ADDR,
	PPB_IBS_PAGE_SIZE,
	PPB_IBS_L2_MISS,
	/* op */
	PPB_IBS_RIP,
	PPB_IBS_LD_OP,
	PPB_IBS_ST_OP,
	PPB_IBS_DC_MISS,
	PPB_IBS_DC_MISS_LAT,
	PPB_IBS_DC_L1TLB_MISS,
	PPB_IBS_DC_L2TLB_MISS,
	PPB_IBS_TLB_REFILL_LAT,
	PPB_IBS_DC_MIS_ACC,
	PPB_IBS_DC_LOCKED_OP,
	PPB_IBS_DC_WC_MEM_ACC,
	PPB_IBS_DC_UC_MEM_ACC,
	PPB_IBS_DC_MISS_NO_MAB_ALLOC,
	PPB_IBS_SW_PF,
	PPB_IBS_MEM_WIDTH,
	PPB_IBS_OPEN_MEM_REQS,
	PPB_IBS_DATA_SRC,
	PPB_IBS_RMT_NODE,
	PPB_IBS_COMP_TO_RET_CTR,
	PPB_IBS_TAG_TO_RET_CTR,
	PPB_IBS_BRN_RET,
	PPB_IBS_BRN_TAKEN,
	PPB_IBS_BRN_MISP,
	PPB_IBS_BRN_RETURN,
	PPB_IBS_BR_TARGET,
	PPB_IBS_MICROCODE,
	/* fetch */
	PPB_IBS_FETCH_LAT,
	PPB_IBS_FETCH_COMP,
	PPB_IBS_IC_MISS,
	PPB_IBS_OC_MISS,
	PPB_IBS_L3_MISS,
	PPB_IBS_L1TLB_MISS,
	PPB_IBS_L2TLB_MISS,
	PPB_IBS_ITLB_REFILL_LAT,
};

/* A sample's raw data is `caps`, and then `count` registers with no padding between. */
struct ppb_ibs_record {
	__u32 caps;
	__u32 count;
	__u64 regs[9];
	bool fetch;   /* from ibs_fetch, not ibs_op */
	bool erratum; /* family 19h below model 10h: errata 1238, 1293 and 1347 */
};

#define PPB_IBS_CAP_BRANCH_TARGET (1U << 5)
#define PPB_IBS_CAP_RIP_INVALID (1U << 7)
#define PPB_IBS_CAP_FETCH_EXTD (1U << 9)
#define PPB_IBS_CAP_ZEN4 (1U << 11)
#define PPB_IBS_CAP_PAGE_SIZE (1U << 19)

static __always_inline __u64 ppb__ibs_bits(__u64 reg, int lowest, int width)
{
	return reg >> lowest & ((1ULL << width) - 1);
}

static __always_inline bool ppb__ibs_give(__u64 *out, __u64 value, bool valid)
{
	*out = valid ? value : 0;
	return valid;
}

#define PPB__BIT(reg, bit) ppb__ibs_bits(reg, bit, 1)

/* Erratum 1293 voids DATA2, the L2 miss and the open requests of prefetches and of misses without a MAB. */
static __always_inline bool ppb__ibs_spoiled(const struct ppb_ibs_record *r)
{
	return r->erratum && (r->regs[4] & (1ULL << 16 | 1ULL << 21));
}

/* DataSrc, or 0, which is also the hardware's "no valid status". An uncached load can only tell of I/O. */
static __always_inline __u64 ppb__ibs_source(const struct ppb_ibs_record *r)
{
	__u64 source = ppb__ibs_bits(r->regs[3], 0, 3);

	if (r->caps & PPB_IBS_CAP_ZEN4)
		source |= ppb__ibs_bits(r->regs[3], 6, 2) << 3;
	if (!PPB__BIT(r->regs[4], 0) || ppb__ibs_spoiled(r) || (PPB__BIT(r->regs[4], 14) && source != 7))
		return 0;
	return source;
}

/* Bytes, or 0 for the reserved code. */
static __always_inline __u64 ppb__ibs_page_size(__u64 code)
{
	return code == 3 ? 0 : 4096ULL << 9 * code;
}

static __always_inline __u64 ppb__ibs_op_page_size(const struct ppb_ibs_record *r)
{
	__u64 data3 = r->regs[4];

	if (r->caps & PPB_IBS_CAP_PAGE_SIZE)
		return ppb__ibs_page_size(ppb__ibs_bits(data3, 4, 2));
	if (data3 & (1ULL << 5 | 1ULL << 19))
		return 1ULL << 30;
	return data3 & (1ULL << 4 | 1ULL << 6) ? 1ULL << 21 : 4096;
}

static __always_inline __u64 ppb__ibs_fetch_page_size(const struct ppb_ibs_record *r)
{
	__u64 code = ppb__ibs_bits(r->regs[0], 53, 2);

	if (r->erratum && code) /* erratum 1347: the codes are 4 KiB, 16 KiB, 2 MiB and 1 GiB */
		return code == 1 ? 16384 : ppb__ibs_page_size(code - 1);
	return ppb__ibs_page_size(code);
}

/* Registers: CTL, RIP, DATA, DATA2, DATA3, DCLINAD, DCPHYSAD, and BRTARGET with its capability. */
static __always_inline bool ppb__ibs_op(const struct ppb_ibs_record *r, enum ppb_ibs_field field, __u64 *out)
{
	__u64 data = r->regs[2], data3 = r->regs[4], value;
	bool cached = !PPB__BIT(data3, 14), linear = PPB__BIT(data3, 17), branch = PPB__BIT(data, 37);
	bool looked_up = linear && (PPB__BIT(data3, 18) || !(r->caps & PPB_IBS_CAP_PAGE_SIZE));

	switch (field) {
	case PPB_IBS_LIN_ADDR:
		return ppb__ibs_give(out, r->regs[5], linear);
	case PPB_IBS_PHYS_ADDR:
		return ppb__ibs_give(out, r->regs[6], PPB__BIT(data3, 18));
	case PPB_IBS_PAGE_SIZE:
		value = ppb__ibs_op_page_size(r);
		return ppb__ibs_give(out, value, PPB__BIT(data3, 18) && value);
	case PPB_IBS_L2_MISS:
		return ppb__ibs_give(out, PPB__BIT(data3, 20), cached && !ppb__ibs_spoiled(r));
	case PPB_IBS_RIP:
		return ppb__ibs_give(out, r->regs[1], !((r->caps & PPB_IBS_CAP_RIP_INVALID) && PPB__BIT(data, 38)));
	case PPB_IBS_LD_OP:
		return ppb__ibs_give(out, PPB__BIT(data3, 0), true);
	case PPB_IBS_ST_OP:
		return ppb__ibs_give(out, PPB__BIT(data3, 1), true);
	case PPB_IBS_DC_MISS:
		return ppb__ibs_give(out, PPB__BIT(data3, 7), cached);
	case PPB_IBS_DC_MISS_LAT: /* only a load's miss is timed */
		return ppb__ibs_give(out, ppb__ibs_bits(data3, 32, 16),
				     cached && (PPB__BIT(data3, 0) || !PPB__BIT(data3, 7)));
	case PPB_IBS_DC_L1TLB_MISS:
		return ppb__ibs_give(out, PPB__BIT(data3, 2), looked_up);
	case PPB_IBS_DC_L2TLB_MISS:
		return ppb__ibs_give(out, PPB__BIT(data3, 3), looked_up);
	case PPB_IBS_TLB_REFILL_LAT:
		return ppb__ibs_give(out, ppb__ibs_bits(data3, 48, 16), looked_up);
	case PPB_IBS_DC_MIS_ACC:
		return ppb__ibs_give(out, PPB__BIT(data3, 8), true);
	case PPB_IBS_DC_LOCKED_OP:
		return ppb__ibs_give(out, PPB__BIT(data3, 15), true);
	case PPB_IBS_DC_WC_MEM_ACC:
		return ppb__ibs_give(out, PPB__BIT(data3, 13), true);
	case PPB_IBS_DC_UC_MEM_ACC:
		return ppb__ibs_give(out, PPB__BIT(data3, 14), true);
	case PPB_IBS_DC_MISS_NO_MAB_ALLOC:
		return ppb__ibs_give(out, PPB__BIT(data3, 16), cached);
	case PPB_IBS_SW_PF:
		return ppb__ibs_give(out, PPB__BIT(data3, 21), true);
	case PPB_IBS_MEM_WIDTH:
		value = ppb__ibs_bits(data3, 22, 4);
		return ppb__ibs_give(out, (1ULL << value) >> 1, value);
	case PPB_IBS_OPEN_MEM_REQS:
		return ppb__ibs_give(out, ppb__ibs_bits(data3, 26, 6), cached && !ppb__ibs_spoiled(r));
	case PPB_IBS_DATA_SRC:
		value = ppb__ibs_source(r);
		return ppb__ibs_give(out, value, value);
	case PPB_IBS_RMT_NODE:
		return ppb__ibs_give(out, PPB__BIT(r->regs[3], 4), ppb__ibs_source(r));
	case PPB_IBS_COMP_TO_RET_CTR:
		return ppb__ibs_give(out, ppb__ibs_bits(data, 0, 16), true);
	case PPB_IBS_TAG_TO_RET_CTR:
		return ppb__ibs_give(out, ppb__ibs_bits(data, 16, 16), true);
	case PPB_IBS_BRN_RET:
		return ppb__ibs_give(out, branch, true);
	case PPB_IBS_BRN_TAKEN:
		return ppb__ibs_give(out, PPB__BIT(data, 35), branch);
	case PPB_IBS_BRN_MISP:
		return ppb__ibs_give(out, PPB__BIT(data, 36), branch);
	case PPB_IBS_BRN_RETURN:
		return ppb__ibs_give(out, PPB__BIT(data, 34), branch);
	case PPB_IBS_BR_TARGET:
		return ppb__ibs_give(out, r->regs[7], branch && (r->caps & PPB_IBS_CAP_BRANCH_TARGET) && r->count > 7);
	case PPB_IBS_MICROCODE:
		return ppb__ibs_give(out, PPB__BIT(data, 40), true);
	default:
		return false;
	}
}

/* Registers: CTL, LINAD, PHYSAD, and EXTD with its capability. */
static __always_inline bool ppb__ibs_fetch(const struct ppb_ibs_record *r, enum ppb_ibs_field field, __u64 *out)
{
	__u64 ctl = r->regs[0], value;

	switch (field) {
	case PPB_IBS_LIN_ADDR:
		return ppb__ibs_give(out, r->regs[1], PPB__BIT(ctl, 49));
	case PPB_IBS_PHYS_ADDR:
		return ppb__ibs_give(out, r->regs[2], PPB__BIT(ctl, 52));
	case PPB_IBS_PAGE_SIZE:
		value = ppb__ibs_fetch_page_size(r);
		return ppb__ibs_give(out, value, PPB__BIT(ctl, 52) && value);
	case PPB_IBS_L2_MISS:
		return ppb__ibs_give(out, PPB__BIT(ctl, 58), PPB__BIT(ctl, 50));
	case PPB_IBS_FETCH_LAT:
		return ppb__ibs_give(out, ppb__ibs_bits(ctl, 32, 16), true);
	case PPB_IBS_FETCH_COMP:
		return ppb__ibs_give(out, PPB__BIT(ctl, 50), true);
	case PPB_IBS_IC_MISS: /* erratum 1238 */
		return ppb__ibs_give(out, PPB__BIT(ctl, 51), !r->erratum);
	case PPB_IBS_OC_MISS:
		return ppb__ibs_give(out, PPB__BIT(ctl, 60), r->caps & PPB_IBS_CAP_ZEN4);
	case PPB_IBS_L3_MISS:
		return ppb__ibs_give(out, PPB__BIT(ctl, 61), r->caps & PPB_IBS_CAP_ZEN4);
	case PPB_IBS_L1TLB_MISS:
		return ppb__ibs_give(out, PPB__BIT(ctl, 55), true);
	case PPB_IBS_L2TLB_MISS:
		return ppb__ibs_give(out, PPB__BIT(ctl, 56), true);
	case PPB_IBS_ITLB_REFILL_LAT:
		return ppb__ibs_give(out, ppb__ibs_bits(r->regs[3], 0, 16),
				     (r->caps & PPB_IBS_CAP_FETCH_EXTD) && r->count > 3);
	default:
		return false;
	}
}

#undef PPB__BIT

/* Sets *out to one field. False means that this record lacks it, or is shorter than any that the driver writes. */
static __always_inline bool ppb_ibs_decode(const struct ppb_ibs_record *r, enum ppb_ibs_field field, __u64 *out)
{
	if (r->fetch)
		return r->count >= 3 && ppb__ibs_fetch(r, field, out);
	return r->count >= 7 && ppb__ibs_op(r, field, out);
}

#endif
