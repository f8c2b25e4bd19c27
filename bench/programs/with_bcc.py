"""BCC's side of each benchmark, run by Debian's python3: with_bcc.py JOB ARGUMENT..."""

import ctypes
import mmap
import os
import select
import sys
import time

from bcc import BPF, PerfSWConfig, PerfType

SAMPLER = """
#include <uapi/linux/bpf_perf_event.h>

struct sample { u64 ip, addr, time, period; u32 pid, tid, cpu; int user_stack, kernel_stack; };
BPF_PERF_OUTPUT(samples);
#if STACKS
BPF_STACK_TRACE(stacks, 16384);
#endif

int on_fault(struct bpf_perf_event_data *ctx)
{
    if (ctx->addr < START || ctx->addr >= END)
        return 0;
    u64 ids = bpf_get_current_pid_tgid();
    struct sample sample = {};
    sample.ip = PT_REGS_IP(&ctx->regs);
    sample.addr = ctx->addr;
    sample.time = bpf_ktime_get_ns();
    sample.period = ctx->sample_period;
    sample.pid = ids >> 32;
    sample.tid = ids;
    sample.cpu = bpf_get_smp_processor_id();
#if STACKS
    sample.user_stack = stacks.get_stackid(&ctx->regs, BPF_F_USER_STACK);
    sample.kernel_stack = stacks.get_stackid(&ctx->regs, 0);
#endif
    samples.perf_submit(ctx, &sample, sizeof(sample));
    return 0;
}
"""


def attach(pid, start, end, stacks, wakeup_events):
    """(the program, the list that each sample's address is added to)"""
    bpf = BPF(text=SAMPLER, cflags=[f"-DSTART={start}ull", f"-DEND={end}ull", f"-DSTACKS={stacks}", "-w"])
    ring, addresses = bpf["samples"], []
    ring.open_perf_buffer(
        lambda cpu, data, size: addresses.append(ring.event(data).addr),
        page_cnt=2048,
        wakeup_events=wakeup_events,
        lost_cb=lambda count: None,
    )
    bpf.attach_perf_event(PerfType.SOFTWARE, PerfSWConfig.PAGE_FAULTS, "on_fault", sample_period=1, pid=pid)
    return bpf, addresses


def sample(pid, start, end, stacks):
    """Reads until stdin ends, then prints the number of samples and the CPU time that they took."""
    bpf, addresses = attach(pid, start, end, stacks, wakeup_events=4096)
    print("ready", flush=True)
    began = time.process_time()
    while not select.select([sys.stdin], [], [], 0)[0]:
        bpf.perf_buffer_poll(100)
    bpf.perf_buffer_consume()
    print(len(addresses), time.process_time() - began)


def first_sample():
    memory = mmap.mmap(-1, mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    bpf, addresses = attach(os.getpid(), start, start + mmap.PAGESIZE, 0, wakeup_events=1)
    memory[0] = 1
    while not addresses:
        bpf.perf_buffer_poll()
    print(len(addresses), flush=True)


def items(entries, repeats):
    """Prints the number of entries and the CPU time, for each time that it goes through the map."""
    bpf = BPF(text=f"BPF_HASH(table, u64, u64, {entries});", cflags=["-w"])
    table = bpf["table"]
    for key in range(entries):
        table[table.Key(key)] = table.Leaf(key)
    for _ in range(repeats):
        began = time.process_time()
        found = sum(1 for _key, _value in table.items_lookup_batch())
        print(found, time.process_time() - began)


{"sample": sample, "first_sample": first_sample, "items": items}[sys.argv[1]](*map(int, sys.argv[2:]))
