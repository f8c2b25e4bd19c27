/* SPDX-License-Identifier: MIT */
/* From a program's context to the kernel's own perf_sample_data and perf_event. Include pyperfbpf.h instead. */
#pragma once

extern void *bpf_cast_to_kern_ctx(void *ctx) __ksym __weak;

/*
 * libbpf settles these when it loads the object, and the verifier then drops the other branch. The verifier
 * lists its special kfuncs in an enum, so the kernel's BTF tells whether it has this one (commit fd264ca02094).
 */
#define PPB__DIRECT bpf_core_enum_value_exists(enum special_kfunc_type___ppb, KF_bpf_cast_to_kern_ctx___ppb)
#define PPB__X86 bpf_core_field_exists(((struct pt_regs___ppb *)0)->orig_ax)

/* Without the kfunc a kernel pointer is only a number to the verifier, and takes a helper to follow. */
#define PPB__GET(pointer, member)                                                   \
	({                                                                          \
		__auto_type ppb__base = (pointer);                                  \
		PPB__DIRECT ? ppb__base->member : BPF_CORE_READ(ppb__base, member); \
	})

/* Word `index` of the sampled registers, which open the context. Our own hooks find them elsewhere. */
#ifndef PPB__REGISTER
#define PPB__REGISTER(ctx, index)                                                                \
	({                                                                                       \
		__u64 ppb__word; /* in assembly, or clang may add the offset to ctx, which is refused */ \
		asm volatile("%0 = *(u64 *)(%1 + %2)" : "=r"(ppb__word) : "r"(ctx), "i"(8 * (index))); \
		ppb__word;                                                                       \
	})
#endif

enum {
	PPB__SAMPLE_TIME = 1 << 2,
	PPB__SAMPLE_ADDR = 1 << 3,
	PPB__SAMPLE_CALLCHAIN = 1 << 5,
	PPB__SAMPLE_RAW = 1 << 10,
	PPB__SAMPLE_BRANCH_STACK = 1 << 11,
	PPB__SAMPLE_WEIGHT = 1 << 14,
	PPB__SAMPLE_DATA_SRC = 1 << 15,
	PPB__SAMPLE_TRANSACTION = 1 << 17,
	PPB__SAMPLE_PHYS_ADDR = 1 << 19,
	PPB__SAMPLE_DATA_PAGE_SIZE = 1 << 22,
	PPB__SAMPLE_CODE_PAGE_SIZE = 1 << 23,
	PPB__SAMPLE_WEIGHT_STRUCT = 1 << 24,
};

static __always_inline struct bpf_perf_event_data_kern___ppb *ppb__kern(struct bpf_perf_event_data *ctx)
{
	return PPB__DIRECT ? bpf_cast_to_kern_ctx(ctx) : (void *)ctx;
}

static __always_inline struct perf_sample_data___ppb *ppb__data(struct bpf_perf_event_data *ctx)
{
	return PPB__GET(ppb__kern(ctx), data);
}

static __always_inline struct perf_event___ppb *ppb__event(struct bpf_perf_event_data *ctx)
{
	return PPB__GET(ppb__kern(ctx), event);
}

/* The event that was opened, of which this one may be an inherited copy. */
static __always_inline struct perf_event___ppb *ppb__opened_event(struct bpf_perf_event_data *ctx)
{
	struct perf_event___ppb *event = ppb__event(ctx), *parent = PPB__GET(event, parent);

	return parent ? parent : event;
}

/* Fields without their bit in sample_flags are uninitialised, pointers included. */
static __always_inline bool ppb__filled(struct perf_sample_data___ppb *data, __u64 bits)
{
	return PPB__GET(data, sample_flags) & bits;
}

static __always_inline bool ppb__asked(struct bpf_perf_event_data *ctx, __u64 bits)
{
	return PPB__GET(ppb__event(ctx), attr.sample_type) & bits;
}
