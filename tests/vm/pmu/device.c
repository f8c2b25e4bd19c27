// SPDX-License-Identifier: MIT
/*
 * PMUs that replay given records, for test guests only: this module trusts its loader with kernel addresses,
 * and cannot be unloaded. A write to /dev/replay raises an NMI on the writer's CPU, which makes the sample.
 */
#include <linux/delay.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <asm/apic.h>
#include <asm/nmi.h>

#include "replay.h"

static struct counter *const counters[REPLAY_PMUS] = { &ibs_op, &ibs_fetch, &core };

struct request {
	const struct replay_record *record;
	bool throttled;
};

static DEFINE_PER_CPU(struct request *, pending);

/* Drivers leave most of perf_sample_data uninitialised. Whoever reads that should not be lucky. */
static noinline void soil_stack(void)
{
	char junk[1000];

	memset(junk, 0xa5, sizeof(junk));
	barrier_data(junk);
}

static int on_nmi(unsigned int kind, struct pt_regs *regs)
{
	struct request *request = this_cpu_read(pending);
	struct counter *counter;
	struct perf_event *event;

	if (!request)
		return NMI_DONE;
	counter = counters[request->record->pmu];
	event = *this_cpu_ptr(counter->event);
	request->throttled = event && event->hw.state;
	if (event && !event->hw.state) {
		soil_stack();
		counter->deliver(event, request->record, request->record->in_user ? task_pt_regs(current) : regs);
	}
	this_cpu_write(pending, NULL);
	return NMI_HANDLED;
}

static noinline void replay_interrupt(struct request *request)
{
	unsigned long flags;

	local_irq_save(flags);
	this_cpu_write(pending, request);
	apic->send_IPI_mask(cpumask_of(smp_processor_id()), NMI_VECTOR);
	while (this_cpu_read(pending))
		cpu_relax();
	local_irq_restore(flags);
}

static ssize_t replay_write(struct file *file, const char __user *bytes, size_t size, loff_t *offset)
{
	struct replay_record *record __free(kfree) = NULL;
	struct request request;

	if (size != sizeof(*record))
		return -EINVAL;
	record = memdup_user(bytes, size);
	if (IS_ERR(record))
		return PTR_ERR(no_free_ptr(record));
	if (record->pmu >= REPLAY_PMUS || record->register_count > REPLAY_IBS_REGISTERS ||
	    record->branch_count > REPLAY_BRANCHES)
		return -EINVAL;

	/* A throttled PMU takes no samples, so the record waits for the tick that starts it again. */
	request.record = record;
	for (replay_interrupt(&request); request.throttled; replay_interrupt(&request)) {
		if (msleep_interruptible(1))
			return -EINTR;
	}
	return size;
}

static const struct file_operations operations = { .owner = THIS_MODULE, .write = replay_write };
static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR, .name = "replay", .fops = &operations, .mode = 0666
};

static int __init replay_init(void)
{
	/* Nothing is undone on failure: the guest is thrown away. */
	return counter_register(&core, "cpu", PERF_TYPE_RAW) ?: counter_register(&ibs_op, "ibs_op", -1) ?:
	       counter_register(&ibs_fetch, "ibs_fetch", -1) ?:
	       register_nmi_handler(NMI_LOCAL, on_nmi, 0, "replay") ?: misc_register(&device);
}
module_init(replay_init);

MODULE_DESCRIPTION("PMUs that replay IBS, PEBS and LBR records");
MODULE_LICENSE("Dual MIT/GPL");
