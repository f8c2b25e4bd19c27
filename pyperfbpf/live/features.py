"""What this kernel and machine can do, found by trying it: distributions backport too much to go by version."""

from __future__ import annotations

import errno
import fcntl
import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pyperfbpf.bpf.object import BpfObject
from pyperfbpf.errors import Error, EventError, PrivilegeError, UnsupportedError
from pyperfbpf.fields.bits import Sample
from pyperfbpf.perf import syscall
from pyperfbpf.perf.attr import Attr, Flag, Type
from pyperfbpf.perf.cpus import online_cpus
from pyperfbpf.perf.events import Event, parse_event
from pyperfbpf.perf.explain import explain

OBJECTS = Path(__file__).parent.parent
_USER_ONLY = Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV

#: Each feature, and the first kernel with it.
DESCRIPTIONS = {
    "profiling": ("sampling, with a filter in the kernel", "6.1"),
    "kfunc": ("direct reads of a sample, by bpf_cast_to_kern_ctx", "6.2"),
    "prepared_sample": ("`phys_addr` and page sizes in filters", "6.3"),
    "quiet_rejection": ("a rejected sample sends no SIGTRAP or SIGIO of the kernel's own", "6.10"),
    "hardware_events": ("sampling with a hardware PMU", "6.1"),
    "ibs": ("AMD's instruction-based sampling", "6.1"),
    "watchpoints": ("hardware watchpoints and breakpoints", "6.1"),
    "watch_value": ("`value` in a watchpoint's filter, on x86-64", "6.1"),
    "uprobes": ("gates on functions", "6.1"),
    "process_connector": ("following processes by name", "6.1"),
}

_KERNEL_TYPES = Path("/sys/kernel/btf/vmlinux")
_REFRESH = 0x2402  # PERF_EVENT_IOC_REFRESH
_PAGE_FAULTS = 2
_PROBE_FAULTS = 8
_TRIAL_PERIOD = 1 << 20


class Behaviour(NamedTuple):
    kfunc: bool
    prepared_sample: bool
    quiet_rejection: bool


def features() -> dict[str, bool | None]:
    """Whether this kernel and machine have each feature; None where we lack the privilege to find out."""
    probes: dict[str, Callable[[], bool]] = {
        "profiling": lambda: bool(behaviour()),
        "kfunc": lambda: behaviour().kfunc,
        "prepared_sample": lambda: behaviour().prepared_sample,
        "quiet_rejection": lambda: behaviour().quiet_rejection,
        "hardware_events": lambda: _samples(parse_event("cycles:u")),
        "ibs": lambda: _samples(parse_event("ibs_op//")),
        "watchpoints": lambda: _samples(parse_event(f"mem:{mmap.PAGESIZE:#x}/8:w:u")),
        "watch_value": lambda: traps_after_store() and probes["watchpoints"](),
        "uprobes": Path("/sys/bus/event_source/devices/uprobe").exists,
        "process_connector": _has_connector,
    }
    return {name: _answer(probes[name]) for name in DESCRIPTIONS}


def traps_after_store() -> bool:
    return os.uname().machine == "x86_64"


def require_kernel() -> None:
    with _page_faults():
        pass
    if not _KERNEL_TYPES.exists():
        raise UnsupportedError(
            "this kernel does not describe its own types in /sys/kernel/btf/vmlinux, which live profiling "
            "needs. Use one built with CONFIG_DEBUG_INFO_BTF, as distributions' are."
        )
    if not _has_sample_flags():
        raise _too_old()


@cache
def _has_sample_flags() -> bool:
    """Stable 5.x kernels have gained PERF_FORMAT_LOST but not this, and may be too old to load our probe."""
    return b"\0sample_flags\0" in _KERNEL_TYPES.read_bytes()


def _too_old() -> UnsupportedError:
    return UnsupportedError(
        f"live profiling needs Linux 6.1 or later, for sample_flags and exact counts of lost samples; this is "
        f"{os.uname().release}. Recordings still load, with pb.load or `pyperfbpf report`."
    )


@cache
def behaviour() -> Behaviour:
    """Has a program reject some of our own page faults, on an event that may deliver only one."""
    require_kernel()
    with BpfObject(OBJECTS / "probe.bpf.o") as probe, _page_faults() as event:
        syscall.set_bpf(event, probe.programs["ppb_probe"].fileno())
        fcntl.ioctl(event, _REFRESH, 1)
        with mmap.mmap(-1, _PROBE_FAULTS * mmap.PAGESIZE) as memory:
            for page in range(_PROBE_FAULTS):
                memory[page * mmap.PAGESIZE] = 1
                os.sched_yield()
        syscall.disable(event)
        found = probe.globals
        flags = (bool(found[name]) for name in ("has_kfunc", "was_prepared"))
        return Behaviour._make((*flags, found["runs"] >= _PROBE_FAULTS))


def settle_precision(event: Event) -> Event:
    """The event with the most precision that it opens with, if that is what was asked for."""
    if not event.most_precise:
        return event
    for precise in (2, 1) if event.ibs and not event.pmu.startswith("ibs") else (3, 2, 1):
        variants = tuple(replace(v, attr=replace(v.attr, precise=precise)) for v in event.variants)
        candidate = replace(event, variants=variants, most_precise=False)
        refusal = _refusal(candidate, -1 if event.ibs else 0)
        if not refusal or isinstance(refusal, PermissionError):  # which the real open will explain
            return candidate
    return replace(event, most_precise=False, ibs=event.ibs if event.pmu.startswith("ibs") else None)


def follows_tasks(event: Event) -> bool:
    """Before Linux 6.2, IBS samples whole CPUs only."""
    return not (event.ibs and (refusal := _refusal(event, 0)) and refusal.errno == errno.EINVAL)


def _refusal(event: Event, pid: int) -> OSError | None:
    """Opens the event disabled, so that it samples nothing."""
    for variant in event.variants:
        flags = Flag.DISABLED | (0 if event.ibs else variant.attr.flags)
        attr = replace(variant.attr, period=_TRIAL_PERIOD, flags=flags)
        try:
            os.close(syscall.open_event(attr, pid, min(variant.cpus or online_cpus())))
        except OSError as error:
            return error
    return None


def _samples(event: Event) -> bool:
    refusal = _refusal(event, -1 if event.ibs else 0)
    if isinstance(refusal, PermissionError):
        raise PrivilegeError
    return refusal is None


def _has_connector() -> bool:
    from pyperfbpf.live.named import Named

    with Named("\x01")._follow(lambda pid: None, lambda pid: None):
        return True


def _answer(probe: Callable[[], bool]) -> bool | None:
    try:
        return probe()
    except PrivilegeError:
        return None
    except (UnsupportedError, EventError):
        return False


@contextmanager
def _page_faults() -> Iterator[int]:
    """A disabled event for this thread."""
    attr = Attr(Type.SOFTWARE, _PAGE_FAULTS, 1, Sample.TIME, syscall.FORMAT_LOST, Flag.DISABLED | _USER_ONLY)
    try:
        fd = syscall.open_event(attr, 0, -1)
    except OSError as error:
        failure: Error = explain(error, parse_event("page-faults"), attr, 0, -1)
        raise (_too_old() if error.errno == errno.EINVAL else failure) from None
    try:
        yield fd
    finally:
        os.close(fd)
