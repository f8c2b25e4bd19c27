/* SPDX-License-Identifier: MIT */
/* Readers of what the event measured. Include pyperfbpf.h instead. */
#pragma once

/* pyperfbpf sets these when it loads the object. They select the IBS errata, and the weights of PEBS. */
const volatile __u32 ppb_cpu_family __weak = 0;
const volatile __u32 ppb_cpu_model __weak = 0;

#define PPB__TYPE_SOFTWARE 1
#define PPB__TYPE_BREAKPOINT 5
#define PPB__FAULT_EVENTS (1 << 2 | 1 << 5 | 1 << 6 | 1 << 7 | 1 << 8) /* by PERF_COUNT_SW_* */

/* A field that the kernel sets to 0, and calls filled, when it has no value for it. */
#define PPB__NONZERO(ctx, bits, member, out)                                         \
	({                                                                           \
		struct perf_sample_data___ppb *ppb__sample = ppb__data(ctx);         \
		ppb__filled(ppb__sample, bits) && (*(out) = PPB__GET(ppb__sample, member)); \
	})

/* The sample's time if the event records it, else CLOCK_MONOTONIC now; in ns. */
static __always_inline bool ppb_time(struct bpf_perf_event_data *ctx, __u64 *out)
{
	if (!PPB__NONZERO(ctx, PPB__SAMPLE_TIME, time, out))
		*out = bpf_ktime_get_ns();
	return true;
}

static __always_inline bool ppb_period(struct bpf_perf_event_data *ctx, __u64 *out)
{
	*out = PPB__GET(ppb__data(ctx), period);
	return true;
}

static __always_inline bool ppb_id(struct bpf_perf_event_data *ctx, __u64 *out)
{
	*out = PPB__GET(ppb__opened_event(ctx), id);
	return true;
}

/* The data address. Only a fault or a breakpoint can have one of 0. */
static __always_inline bool ppb_addr(struct bpf_perf_event_data *ctx, __u64 *out)
{
	struct perf_event___ppb *event;
	__u32 type;

	if (PPB__NONZERO(ctx, PPB__SAMPLE_ADDR, addr, out))
		return true;
	event = ppb__event(ctx);
	type = PPB__GET(event, attr.type);
	*out = 0;
	return type == PPB__TYPE_BREAKPOINT ||
	       (type == PPB__TYPE_SOFTWARE && PPB__FAULT_EVENTS >> (PPB__GET(event, attr.config) & 31) & 1);
}

static __always_inline bool ppb_phys_addr(struct bpf_perf_event_data *ctx, __u64 *out)
{
	return PPB__NONZERO(ctx, PPB__SAMPLE_PHYS_ADDR, phys_addr, out);
}

static __always_inline bool ppb_data_pgsz(struct bpf_perf_event_data *ctx, __u64 *out)
{
	return PPB__NONZERO(ctx, PPB__SAMPLE_DATA_PAGE_SIZE, data_page_size, out);
}

static __always_inline bool ppb_code_pgsz(struct bpf_perf_event_data *ctx, __u64 *out)
{
	return PPB__NONZERO(ctx, PPB__SAMPLE_CODE_PAGE_SIZE, code_page_size, out);
}

/* One of the three weights that a PMU packs into a word under PERF_SAMPLE_WEIGHT_STRUCT. */
static __always_inline bool ppb__packed_weight(struct bpf_perf_event_data *ctx, int shift, __u64 mask, __u64 *out)
{
	return ppb__asked(ctx, PPB__SAMPLE_WEIGHT_STRUCT) &&
	       PPB__NONZERO(ctx, PPB__SAMPLE_WEIGHT | PPB__SAMPLE_WEIGHT_STRUCT, weight.full, out) &&
	       (*out = *out >> shift & mask);
}

static __always_inline bool ppb_weight(struct bpf_perf_event_data *ctx, __u64 *out)
{
	if (ppb__asked(ctx, PPB__SAMPLE_WEIGHT))
		return PPB__NONZERO(ctx, PPB__SAMPLE_WEIGHT | PPB__SAMPLE_WEIGHT_STRUCT, weight.full, out);
	return ppb__packed_weight(ctx, 0, 0xffffffff, out);
}

/* How many weights Intel's models give. Some kernels leave the others uninitialised. */
static __always_inline int ppb__weights(void)
{
	switch (ppb_cpu_family == 6 ? ppb_cpu_model : 0) {
	case 0:
		return 3;
	case 0x6a: case 0x6c: case 0x7d: case 0x7e: case 0x86: case 0x8c: case 0x8d: case 0x96: case 0x9c:
	case 0x9d: case 0xa7:
		return 1;
	case 0x8f: case 0x97: case 0x9a: case 0xaf: case 0xb6: case 0xb7: case 0xba: case 0xbe: case 0xbf:
	case 0xcf:
		return 2;
	default: /* The driver learnt of the third in Linux 6.3, which also brought this member. */
		return bpf_core_field_exists(struct perf_sample_data___ppb, dyn_size) ? 3 : 2;
	}
}

static __always_inline bool ppb_weight2(struct bpf_perf_event_data *ctx, __u64 *out)
{
	return ppb__weights() >= 2 && ppb__packed_weight(ctx, 32, 0xffff, out);
}

static __always_inline bool ppb_weight3(struct bpf_perf_event_data *ctx, __u64 *out)
{
	return ppb__weights() == 3 && ppb__packed_weight(ctx, 48, 0xffff, out);
}

/* Where a kernel runs the program on an unprepared sample, these two give what preparing would. */
static __always_inline bool ppb_txn(struct bpf_perf_event_data *ctx, __u64 *out)
{
	struct perf_sample_data___ppb *data = ppb__data(ctx);

	*out = ppb__filled(data, PPB__SAMPLE_TRANSACTION) ? PPB__GET(data, txn) : 0;
	return ppb__asked(ctx, PPB__SAMPLE_TRANSACTION);
}

static __always_inline bool ppb_data_src(struct bpf_perf_event_data *ctx, __u64 *out)
{
	struct perf_sample_data___ppb *data = ppb__data(ctx);

	*out = ppb__filled(data, PPB__SAMPLE_DATA_SRC) ? PPB__GET(data, data_src.val) : PPB_DATA_SRC_NA;
	return ppb__asked(ctx, PPB__SAMPLE_DATA_SRC);
}

/* A part of the data source. */
static __always_inline bool ppb_mem(struct bpf_perf_event_data *ctx, enum ppb_mem_field field, __u64 *out)
{
	return ppb_data_src(ctx, out) && ppb_mem_decode(*out, field, out);
}

/* What a breakpoint's bytes hold now: after the store on x86-64, but before it on arm64. */
static __always_inline bool ppb_value(struct bpf_perf_event_data *ctx, __u64 *out)
{
	struct perf_event___ppb *event = ppb__event(ctx);
	__u64 size = PPB__GET(event, attr.bp_len);

	*out = 0;
	return PPB__GET(event, attr.type) == PPB__TYPE_BREAKPOINT && size <= 8 &&
	       ppb_memory(ctx, PPB__GET(event, attr.bp_addr), out, size);
}

static __always_inline struct perf_raw_record___ppb *ppb__raw(struct bpf_perf_event_data *ctx)
{
	struct perf_sample_data___ppb *data = ppb__data(ctx);

	return ppb__filled(data, PPB__SAMPLE_RAW) ? PPB__GET(data, raw) : NULL;
}

static __always_inline bool ppb_raw_size(struct bpf_perf_event_data *ctx, __u64 *out)
{
	struct perf_raw_record___ppb *raw = ppb__raw(ctx);

	/* The record's own size is only set by preparing the sample. */
	return raw && (*out = PPB__GET(raw, frag.size));
}

/* `size` bytes of the raw data, from `offset` on. */
static __always_inline bool ppb_raw(struct bpf_perf_event_data *ctx, __u64 offset, void *out, __u32 size)
{
	struct perf_raw_record___ppb *raw = ppb__raw(ctx);
	__u64 whole;

	if (!raw)
		return false;
	whole = PPB__GET(raw, frag.size);
	return offset <= whole && size <= whole - offset &&
	       !bpf_probe_read_kernel(out, size, BPF_CORE_READ(raw, frag.data) + offset);
}

/* The registers of an IBS sample, for ppb_ibs_decode: cheaper than ppb_ibs when several fields are wanted. */
static __always_inline bool ppb_ibs_record(struct bpf_perf_event_data *ctx, struct ppb_ibs_record *out)
{
	const __u64 op = 0x706f5f736269, fetch = 0x65665f736269; /* "ibs_op" and "ibs_fe" */
	struct pmu___ppb *pmu = PPB__GET(ppb__event(ctx), pmu);
	__u64 name = 0, size, count;

	__builtin_memset(out, 0, sizeof(*out));
	bpf_probe_read_kernel(&name, 6, PPB__GET(pmu, name));
	if ((name != op && name != fetch) || !ppb_raw_size(ctx, &size) || !ppb_raw(ctx, 0, &out->caps, 4))
		return false;
	count = (size - 4) / 8;
	asm volatile("" : "+r"(count)); /* so that the bound is tested on the register that is used */
	if (count > sizeof(out->regs) / 8)
		count = sizeof(out->regs) / 8;
	out->count = count;
	out->fetch = name == fetch;
	out->erratum = ppb_cpu_family == 0x19 && ppb_cpu_model < 0x10;
	return !bpf_probe_read_kernel(out->regs, count * 8, BPF_CORE_READ(ppb__raw(ctx), frag.data) + 4);
}

static __always_inline bool ppb_ibs(struct bpf_perf_event_data *ctx, enum ppb_ibs_field field, __u64 *out)
{
	struct ppb_ibs_record record;

	return ppb_ibs_record(ctx, &record) && ppb_ibs_decode(&record, field, out);
}

struct ppb_branch {
	__u64 source, target;
	__u64 mispredicted : 1, predicted : 1, in_transaction : 1, aborted : 1, cycles : 16, : 44;
};

static __always_inline struct perf_branch_stack___ppb *ppb__branch_stack(struct bpf_perf_event_data *ctx)
{
	struct perf_sample_data___ppb *data = ppb__data(ctx);

	return ppb__filled(data, PPB__SAMPLE_BRANCH_STACK) ? BPF_CORE_READ(data, br_stack) : NULL;
}

/* How many entries the branch stack has. */
static __always_inline bool ppb_branch_count(struct bpf_perf_event_data *ctx, __u64 *out)
{
	struct perf_branch_stack___ppb *stack = ppb__branch_stack(ctx);

	*out = BPF_CORE_READ(stack, nr);
	return stack || ppb__asked(ctx, PPB__SAMPLE_BRANCH_STACK);
}

/* `count` entries of the branch stack, from `first` on; entry 0 is the latest branch. */
static __always_inline bool ppb_branches(struct bpf_perf_event_data *ctx, __u64 first, struct ppb_branch *out,
					 __u32 count)
{
	struct perf_branch_stack___ppb *stack = ppb__branch_stack(ctx);
	struct ppb_branch *entries = (void *)stack + bpf_core_type_size(struct perf_branch_stack___ppb);
	__u64 whole;

	if (!stack)
		return false;
	whole = BPF_CORE_READ(stack, nr);
	return first <= whole && count <= whole - first &&
	       !bpf_probe_read_kernel(out, count * sizeof(*out), entries + first);
}
