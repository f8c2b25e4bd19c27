// SPDX-License-Identifier: MIT
/*
 * ibs_op and ibs_fetch, as arch/x86/events/amd/ibs.c of the same kernel presents them on Zen 4. Unlike it,
 * we take data_src from the record instead of working it out from the registers.
 */
#include "replay.h"

/* The software filter for exclude_*, and the higher floor on periods, are in 7.3 and not in 6.12. */
#define NEWER_DRIVER SINCE(6, 15)

#define CAPS_RIP_CHECKED BIT(7)
#define OP_COUNT 0x07f0ffffULL
#define OP_CONFIG (OP_COUNT | BIT_ULL(16) | BIT_ULL(19))
#define FETCH_COUNT 0xffffULL
#define FETCH_CONFIG (FETCH_COUNT | BIT_ULL(57) | BIT_ULL(59))

enum { CTL, RIP, DATA, DATA2, DATA3, LINEAR, PHYSICAL };
#define DATA_RIP_INVALID BIT_ULL(38)
#define DATA3_LOAD BIT_ULL(0)
#define DATA3_STORE BIT_ULL(1)
#define DATA3_MISS BIT_ULL(7)
#define DATA3_LINEAR_VALID BIT_ULL(17)
#define DATA3_PHYSICAL_VALID BIT_ULL(18)

static bool filters_in_software(struct perf_event *event)
{
	return NEWER_DRIVER && (event->attr.config2 & 1);
}

static int set_period(struct perf_event *event, bool op)
{
	u64 count = event->attr.config & (op ? OP_COUNT : FETCH_COUNT);
	u64 shortest = NEWER_DRIVER && op ? 0x90 : 0x10;
	u64 period = event->hw.sample_period;

	if (!period == !count)
		return -EINVAL;
	if (count)
		period = event->attr.sample_period = (count & 0xffff) << 4 | (count & ~0xffffULL);
	/*
	 * Older drivers mean to refuse a period that is no multiple of 16, but test a field that shares its
	 * place with the period, and so round down.
	 */
	period &= ~0xfULL;
	if (period < shortest && NEWER_DRIVER && !event->attr.freq)
		return -EINVAL;
	event->hw.sample_period = event->hw.last_period = max(period, shortest);
	local64_set(&event->hw.period_left, event->hw.sample_period);
	return 0;
}

static int init(struct perf_event *event)
{
	const struct perf_event_attr *attr = &event->attr;
	bool op = event->pmu == &ibs_op.pmu;

	if (attr->type != event->pmu->type)
		return -ENOENT;
	if (attr->config & ~(op ? OP_CONFIG : FETCH_CONFIG))
		return -EINVAL;
	if (has_branch_stack(event))
		return -EOPNOTSUPP;
	if (attr->exclude_host || attr->exclude_guest || attr->exclude_idle)
		return -EINVAL;
	if ((attr->exclude_user || attr->exclude_kernel || attr->exclude_hv) && !filters_in_software(event))
		return -EINVAL;
	if (event->group_leader != event && event->group_leader->pmu == event->pmu)
		return -EINVAL;
	return set_period(event, op);
}

static void describe_access(u64 wanted, const struct replay_record *record, struct perf_sample_data *data)
{
	const u64 *registers = record->registers;
	u64 access = registers[DATA3];

	data->data_src.val = PERF_MEM_NA;
	if (!(access & (DATA3_LOAD | DATA3_STORE)))
		return;
	if (wanted & PERF_SAMPLE_DATA_SRC) {
		data->data_src.val = record->data_src;
		data->sample_flags |= PERF_SAMPLE_DATA_SRC;
	}
	if ((wanted & PERF_SAMPLE_WEIGHT_TYPE) && (access & DATA3_LOAD) && (access & DATA3_MISS)) {
		/* The driver leaves the third weight as it finds it. */
		if (wanted & PERF_SAMPLE_WEIGHT_STRUCT) {
			data->weight.var1_dw = (u16)(access >> 32);
			data->weight.var2_w = (u16)(registers[DATA] >> 16);
		} else {
			data->weight.full = (u16)(access >> 32);
		}
		data->sample_flags |= PERF_SAMPLE_WEIGHT_TYPE;
	}
	if ((wanted & PERF_SAMPLE_ADDR) && (access & DATA3_LINEAR_VALID)) {
		data->addr = registers[LINEAR];
		data->sample_flags |= PERF_SAMPLE_ADDR;
	}
	if ((wanted & PERF_SAMPLE_PHYS_ADDR) && (access & DATA3_PHYSICAL_VALID)) {
		data->phys_addr = registers[PHYSICAL];
		data->sample_flags |= PERF_SAMPLE_PHYS_ADDR;
	}
}

static void deliver(struct perf_event *event, const struct replay_record *record, struct pt_regs *interrupted)
{
	bool op = event->pmu == &ibs_op.pmu;
	struct perf_sample_data data;
	struct pt_regs regs = *interrupted;
	struct {
		u32 caps;
		u64 registers[REPLAY_IBS_REGISTERS];
	} __packed bytes = { record->caps };
	struct perf_raw_record raw = {
		.frag = { .size = sizeof(u32) + record->register_count * sizeof(u64), .data = &bytes },
	};

	/* Registers past the count are copied too: a reader that overruns a short record gets plausible bits. */
	memcpy(bytes.registers, record->registers, sizeof(bytes.registers));
	perf_sample_data_init(&data, 0, event->hw.last_period);
	if (op && (record->caps & CAPS_RIP_CHECKED) && (record->registers[DATA] & DATA_RIP_INVALID))
		regs.flags &= ~PERF_EFLAGS_EXACT;
	else
		set_exact_ip(&regs, record->registers[RIP]);
	if (user_mode(&regs) ? event->attr.exclude_user : event->attr.exclude_kernel)
		return;

	if (event->attr.sample_type & PERF_SAMPLE_RAW) {
#if SINCE(6, 12)
		perf_sample_save_raw_data(&data, event, &raw);
#else
		data.raw = &raw;
		data.sample_flags |= PERF_SAMPLE_RAW;
#endif
	}
	if (op)
		describe_access(event->attr.sample_type, record, &data);
	save_callchain(event, &data, interrupted);
	counter_overflow(event, &data, &regs);
}

#if NEWER_DRIVER
#define FORMAT(...) FOLDER("format", TEXT_FILE("swfilt", "config2:0"), __VA_ARGS__)
#else
#define FORMAT(...) FOLDER("format", __VA_ARGS__)
#endif
#define CAPS FOLDER("caps", TEXT_FILE("zen4_ibs_extensions", "1"))
#define CONTEXT (SINCE(6, 2) ? perf_hw_context : perf_invalid_context)

static const struct attribute_group *op_files[] = {
	FORMAT(TEXT_FILE("cnt_ctl", "config:19"), TEXT_FILE("l3missonly", "config:16")), CAPS, NULL
};
static const struct attribute_group *fetch_files[] = {
	FORMAT(TEXT_FILE("rand_en", "config:57"), TEXT_FILE("l3missonly", "config:59")), CAPS, NULL
};

struct counter ibs_op = {
	.pmu = { .task_ctx_nr = CONTEXT, .event_init = init, .attr_groups = op_files },
	.deliver = deliver,
};
struct counter ibs_fetch = {
	.pmu = { .task_ctx_nr = CONTEXT, .event_init = init, .attr_groups = fetch_files },
	.deliver = deliver,
};
