"""Time off the CPU as a source: each wait alone, or waiting and running together."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.bpf.raw import attach_raw_tracepoint
from pyperfbpf.errors import UnsupportedError, UsageError
from pyperfbpf.fields.store import Store
from pyperfbpf.fields.table import STATES
from pyperfbpf.live.sources.hook import Hook, Programs
from pyperfbpf.live.sources.rate import Rate, choose_rate
from pyperfbpf.live.system import probes
from pyperfbpf.live.system.descriptors import Descriptors
from pyperfbpf.perf import syscall
from pyperfbpf.perf.attr import Attr
from pyperfbpf.perf.cpus import online_cpus

_CPU_CLOCK, _TASK_CLOCK = 0, 1  # A recording knows that the periods of these are in ns.
_KPROBES = Path("/sys/bus/event_source/devices/kprobe/type")


class _Waits(Hook):
    """What both sources share: a time stamp as a thread leaves its CPU, and a program as it gets one back."""

    sees_waits = True

    def __init__(self, name: str, config: int) -> None:
        super().__init__(name, config)
        # Linux 6.16 has a tracepoint in the thread that resumes. Before that, we probe the function there.
        self._has_tracepoint = probes.has_kernel_name("btf_trace_sched_exit_tp")
        if not self._has_tracepoint and not _KPROBES.exists():
            raise UnsupportedError(f"{name} needs Linux 6.16, or a kernel built with CONFIG_KPROBE_EVENTS.")
        self.entries = {
            lib.PPB_ENTRY_RESUME: (
                lib.BPF_PROG_TYPE_RAW_TRACEPOINT if self._has_tracepoint else lib.BPF_PROG_TYPE_KPROBE
            ),
            lib.PPB_ENTRY_ASLEEP: lib.BPF_PROG_TYPE_TRACING,
        }

    def connect(self, stack: ExitStack, programs: Programs) -> None:
        resume = programs.dispatcher(lib.PPB_ENTRY_RESUME)
        if self._has_tracepoint:
            stack.callback(os.close, attach_raw_tracepoint("sched_exit_tp", resume))
        else:
            self._probe_switches(stack, resume)
        stack.callback(os.close, attach_raw_tracepoint("sched_switch", programs.tracer("on_switch")))

    def _probe_switches(self, stack: ExitStack, program: int) -> None:
        """A compiler may have renamed the function, and then only /proc/kallsyms knows its name."""
        events = stack.enter_context(closing(Descriptors(self.event)))
        for name in probes.kernel_functions("finish_task_switch"):
            text = ffi.new("char[]", name)
            attr = Attr(int(_KPROBES.read_text()), config1=int(ffi.cast("uintptr_t", text)))
            syscall.set_bpf(events.open(None, attr, 0, -1, online_cpus()[0]), program)
        if not list(events):
            raise UnsupportedError(
                f"{self.event.name} needs Linux 6.16: this kernel has no finish_task_switch."
            )

    def check_signal(self, number: int, limit: int | None) -> None:
        if number:
            raise UsageError(
                f"{self.event.name} takes no `signal`, since it would cut short the waits that it sees."
            )

    def finish(self, store: Store) -> Store:
        if "state" not in store.arrays:
            return store
        arrays = {**store.arrays, "state": store.flat("state").astype(np.uint32)}
        return replace(store, arrays=arrays, texts={**store.texts, "state": STATES})


class OffCpu(_Waits):
    """Each wait is a sample, whose period is its length."""

    columns = ("wait", "state", "waker")

    def __init__(self) -> None:
        super().__init__("off-cpu", _TASK_CLOCK)

    def connect(self, stack: ExitStack, programs: Programs) -> None:
        programs.attach("ppb_waking")
        super().connect(stack, programs)


class WallClock(_Waits):
    """Running is sampled by a clock on each CPU. One for each thread would be set anew at every switch."""

    columns = ("state",)
    lanes = 2
    has_own_rate = False
    reports_as_it_goes = True

    def __init__(self) -> None:
        super().__init__("wall-clock", _CPU_CLOCK)
        self.entries = {**self.entries, lib.PPB_ENTRY_TICK: lib.BPF_PROG_TYPE_PERF_EVENT}

    def rate(self, period: int | None, frequency: int | None) -> Rate:
        number, is_frequency, notices = choose_rate(self.event, period, frequency, os.uname().machine)
        return Rate(10**9 // number if is_frequency else number, notices=notices)

    def constants(self, period: int) -> Mapping[str, object]:
        return {"wall_period": period}
