/* SPDX-License-Identifier: MIT */
#pragma once

#include <linux/perf_event.h>
#include <linux/version.h>

#include "record.h"

#define SINCE(major, minor) (LINUX_VERSION_CODE >= KERNEL_VERSION(major, minor, 0))

/* A PMU with one counter a CPU, which overflows when it is told to. */
struct counter {
	struct pmu pmu;
	struct perf_event *__percpu *event;
	/* Fills in the sample and calls counter_overflow. Runs in an NMI. */
	void (*deliver)(struct perf_event *, const struct replay_record *, struct pt_regs *interrupted);
};

extern struct counter ibs_op, ibs_fetch, core;

/* mem-loads-aux, which only leads a group and takes no counter of ours. */
static inline bool is_helper(const struct perf_event *event)
{
	return event->pmu == &core.pmu && event->attr.config == 0x8203;
}

int counter_register(struct counter *counter, const char *name, int type);
void counter_overflow(struct perf_event *event, struct perf_sample_data *data, struct pt_regs *regs);
void save_callchain(struct perf_event *event, struct perf_sample_data *data, struct pt_regs *interrupted);
void set_exact_ip(struct pt_regs *regs, u64 ip);

/* A sysfs file that holds a constant. */
#define TEXT_FILE(name, text)                                                                   \
	(&((struct perf_pmu_events_attr[]){ { .attr = __ATTR_TEXT(name), .event_str = text } }) \
		  ->attr.attr)
#define __ATTR_TEXT(file) { .attr = { .name = file, .mode = 0444 }, .show = perf_event_sysfs_show }
#define FOLDER(folder, ...) \
	(&(const struct attribute_group){ .name = folder, .attrs = (struct attribute *[]){ __VA_ARGS__, NULL } })
