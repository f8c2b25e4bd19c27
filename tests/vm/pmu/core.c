// SPDX-License-Identifier: MIT
/* A core PMU with PEBS and LBR, after arch/x86/events/intel/ds.c; or AMD's, which hands precise events to IBS. */
#include <linux/module.h>

#include "replay.h"

#define MEM_LOADS 0x1cd
#define TAKEN_BRANCHES 0xc4
#define BRS_DEPTH 16

static bool amd;
module_param(amd, bool, 0644);
/* What records branches. */
enum { LBR, NOTHING, BRS };
static int branches = LBR;
module_param(branches, int, 0644);
/* As Linux 6.1 does on Ice Lake, set only the first weight. */
static bool one_weight;
module_param(one_weight, bool, 0644);

static int check_branches(const struct perf_event_attr *attr)
{
	if (branches == NOTHING)
		return -EOPNOTSUPP;
	if (branches == BRS && (attr->config != TAKEN_BRANCHES || attr->freq || attr->sample_period <= BRS_DEPTH))
		return -EINVAL;
	return 0;
}

static int forward_to_ibs(struct perf_event_attr *attr)
{
	if (attr->precise_ip > 2)
		return -EOPNOTSUPP;
	if (attr->type == PERF_TYPE_HARDWARE && attr->config == PERF_COUNT_HW_CPU_CYCLES)
		attr->type = ibs_op.pmu.type;
	return -ENOENT; /* the kernel then looks for the PMU again */
}

static int init(struct perf_event *event)
{
	struct perf_event_attr *attr = &event->attr;

	if (attr->type != PERF_TYPE_HARDWARE && attr->type != PERF_TYPE_RAW)
		return -ENOENT;
	if (amd && attr->precise_ip)
		return forward_to_ibs(attr);
	if (attr->precise_ip && !is_sampling_event(event))
		return -EINVAL;
	/* These two are Sapphire Rapids' rules. */
	if (attr->precise_ip == 3 && !attr->freq && attr->sample_period < 128)
		return -EINVAL;
	if (attr->config == MEM_LOADS && (attr->sample_type & PERF_SAMPLE_DATA_SRC) && !is_helper(event->group_leader))
		return -ENODATA;
	return attr->branch_sample_type ? check_branches(attr) : 0;
}

static void describe_access(u64 wanted, const struct replay_record *record, struct perf_sample_data *data)
{
	if (wanted & PERF_SAMPLE_WEIGHT_TYPE) {
		if (one_weight && (wanted & PERF_SAMPLE_WEIGHT_STRUCT))
			data->weight.full = (u32)record->weight | 0xa5a5a5a5ULL << 32; /* as if left on the stack */
		else
			data->weight.full = wanted & PERF_SAMPLE_WEIGHT ? (u32)record->weight : record->weight;
		data->sample_flags |= PERF_SAMPLE_WEIGHT_TYPE;
	}
	if (wanted & PERF_SAMPLE_DATA_SRC) {
		data->data_src.val = record->data_src;
		data->sample_flags |= PERF_SAMPLE_DATA_SRC;
	}
	if (wanted & (PERF_SAMPLE_ADDR | PERF_SAMPLE_PHYS_ADDR | PERF_SAMPLE_DATA_PAGE_SIZE)) {
		data->addr = record->addr;
		data->sample_flags |= PERF_SAMPLE_ADDR;
	}
	if (wanted & PERF_SAMPLE_TRANSACTION) {
		data->txn = record->txn;
		data->sample_flags |= PERF_SAMPLE_TRANSACTION;
	}
}

static DEFINE_PER_CPU(u64[2 + 3 * REPLAY_BRANCHES], branch_buffer);

static void save_branches(struct perf_event *event, const struct replay_record *record,
			  struct perf_sample_data *data)
{
	struct perf_branch_stack *stack = (void *)this_cpu_ptr(&branch_buffer);

	stack->nr = record->branch_count;
	stack->hw_idx = -1ULL;
	/* Entries past the count are copied too, as the hardware's buffer keeps older ones. */
	memcpy(stack->entries, record->branches, sizeof(record->branches));
#if SINCE(6, 8)
	perf_sample_save_brstack(data, event, stack, NULL);
#else
	data->br_stack = stack;
	data->sample_flags |= PERF_SAMPLE_BRANCH_STACK;
#endif
}

static void deliver(struct perf_event *event, const struct replay_record *record, struct pt_regs *interrupted)
{
	struct perf_sample_data data;
	struct pt_regs regs = *interrupted;

	if (record->discarded) {
		perf_log_lost_samples(event, record->discarded);
		return;
	}
	perf_sample_data_init(&data, 0, event->hw.last_period);
	if (event->attr.precise_ip)
		set_exact_ip(&regs, record->ip);
	if (user_mode(&regs) ? event->attr.exclude_user : event->attr.exclude_kernel)
		return;
	if (event->attr.precise_ip) {
		save_callchain(event, &data, interrupted);
		describe_access(event->attr.sample_type, record, &data);
	}
	if (has_branch_stack(event))
		save_branches(event, record, &data);
	counter_overflow(event, &data, &regs);
}

static const struct attribute_group *files[] = {
	FOLDER("format", TEXT_FILE("event", "config:0-7"), TEXT_FILE("umask", "config:8-15"),
	       TEXT_FILE("ldlat", "config1:0-15")),
	FOLDER("events", TEXT_FILE("mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
	       TEXT_FILE("mem-loads-aux", "event=0x03,umask=0x82"), TEXT_FILE("mem-stores", "event=0xd0,umask=0x82")),
	FOLDER("caps", TEXT_FILE("branches", "32"), TEXT_FILE("max_precise", "3")),
	NULL,
};

struct counter core = {
	.pmu = { .task_ctx_nr = perf_hw_context, .event_init = init, .attr_groups = files },
	.deliver = deliver,
};
