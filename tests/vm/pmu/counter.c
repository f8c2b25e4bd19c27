// SPDX-License-Identifier: MIT
/* What the replay PMUs share: scheduling, throttling, and the kernel functions that modules lack. */
#include <linux/module.h>

#include "replay.h"

/* None is exported, so the loader finds them in /proc/kallsyms. */
static unsigned long overflow_address, callchain_address, lost_address;
module_param_named(perf_event_overflow, overflow_address, ulong, 0);
module_param_named(perf_callchain, callchain_address, ulong, 0);
module_param_named(perf_log_lost_samples, lost_address, ulong, 0);

void perf_log_lost_samples(struct perf_event *event, u64 lost)
{
	((typeof(&perf_log_lost_samples))lost_address)(event, lost);
}

struct perf_callchain_entry *perf_callchain(struct perf_event *event, struct pt_regs *regs)
{
	return ((typeof(&perf_callchain))callchain_address)(event, regs);
}

/* The sampled instruction is long past, so precise drivers unwind from the interrupt's registers. */
void save_callchain(struct perf_event *event, struct perf_sample_data *data, struct pt_regs *interrupted)
{
	if (!(event->attr.sample_type & PERF_SAMPLE_CALLCHAIN))
		return;
#if SINCE(6, 3)
	perf_sample_save_callchain(data, event, interrupted);
#else
	data->callchain = perf_callchain(event, interrupted);
	data->sample_flags |= PERF_SAMPLE_CALLCHAIN;
#endif
}

/* The privilege level of a precise sample follows from its address. */
void set_exact_ip(struct pt_regs *regs, u64 ip)
{
	regs->ip = ip;
	regs->cs = (s64)ip < 0 ? __KERNEL_CS : __USER_CS;
	regs->flags |= PERF_EFLAGS_EXACT;
}

static void start(struct perf_event *event, int flags)
{
	event->hw.state = 0;
}

static void stop(struct perf_event *event, int flags)
{
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
}

void counter_overflow(struct perf_event *event, struct perf_sample_data *data, struct pt_regs *regs)
{
	local64_add(event->hw.last_period, &event->count);
	event->hw.last_period = event->hw.sample_period;
	if (((typeof(&perf_event_overflow))overflow_address)(event, data, regs))
		stop(event, 0);
}

static struct perf_event **slot(struct perf_event *event)
{
	return this_cpu_ptr(container_of(event->pmu, struct counter, pmu)->event);
}

static int add(struct perf_event *event, int flags)
{
	if (is_helper(event))
		return 0;
	if (*slot(event))
		return -ENOSPC;
	stop(event, 0);
	*slot(event) = event;
	if (flags & PERF_EF_START)
		start(event, PERF_EF_RELOAD);
	return 0;
}

static void del(struct perf_event *event, int flags)
{
	stop(event, PERF_EF_UPDATE);
	if (!is_helper(event))
		*slot(event) = NULL;
}

static void read(struct perf_event *event)
{
}

int counter_register(struct counter *counter, const char *name, int type)
{
	if (!overflow_address || !callchain_address || !lost_address)
		return -EINVAL;
	counter->event = alloc_percpu(struct perf_event *);
	if (!counter->event)
		return -ENOMEM;
	counter->pmu.module = THIS_MODULE;
	counter->pmu.add = add;
	counter->pmu.del = del;
	counter->pmu.start = start;
	counter->pmu.stop = stop;
	counter->pmu.read = read;
	return perf_pmu_register(&counter->pmu, name, type);
}
