"""What this kernel does, found by trying it. Distributions backport too much for its version to tell."""

from __future__ import annotations

import errno
import fcntl
import mmap
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pyperfbpf.bpf.object import BpfObject
from pyperfbpf.errors import Error, UnsupportedError
from pyperfbpf.fields.bits import Sample
from pyperfbpf.perf import syscall
from pyperfbpf.perf.attr import DUMMY, Attr, Flag, Type
from pyperfbpf.perf.cpus import online_cpus
from pyperfbpf.perf.events import Event, parse_event
from pyperfbpf.perf.explain import Trial, explain

#: The folder with our compiled BPF objects.
OBJECTS = Path(__file__).parents[2]

_USER_ONLY = Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV
_KERNEL_TYPES = Path("/sys/kernel/btf/vmlinux")
_BTF_HEADER = struct.Struct("4xI8xI")  # its own size, and where the names begin after it
_REFRESH = 0x2402  # PERF_EVENT_IOC_REFRESH
_PAGE_FAULTS = 2
_PROBE_FAULTS = 8
_TRIAL_PERIOD = 1 << 20


class Behaviour(NamedTuple):
    """What the kernel does for a perf_event program. `pb.features()` describes each item."""

    kfunc: bool
    prepared_sample: bool
    quiet_rejection: bool


def require_kernel() -> None:
    with _page_faults():
        pass
    if not _KERNEL_TYPES.exists():
        raise UnsupportedError(
            "this kernel does not describe its own types in /sys/kernel/btf/vmlinux, which live profiling "
            "needs. Use one built with CONFIG_DEBUG_INFO_BTF, as distributions' are."
        )
    # Stable 5.x kernels have gained PERF_FORMAT_LOST but not this, and may be too old to load our probe.
    if not has_kernel_name("sample_flags"):
        raise _too_old()


@cache
def has_kernel_name(name: str) -> bool:
    """Whether a type, member or function in the kernel's BTF has this name."""
    wanted, last = f"\0{name}\0".encode(), b""
    with open(_KERNEL_TYPES, "rb", buffering=0) as types:
        header_size, strings = _BTF_HEADER.unpack(types.read(_BTF_HEADER.size))
        types.seek(header_size + strings)  # The megabytes before this hold no names.
        while piece := types.read(1 << 16):
            if wanted in (last := last[-len(wanted) :] + piece):
                return True
    return False


def kernel_functions(name: str) -> list[bytes]:
    """The kernel's symbols for a function. A compiler may have given it a suffix, such as `.isra.0`."""
    pattern = rf"(?m) [tT] ({re.escape(name)}(?:\.(?:isra|constprop|llvm)\.\d+)*)$"
    return re.findall(pattern.encode(), Path("/proc/kallsyms").read_bytes())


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


@cache
def can_forbid_swaps() -> bool:
    """Whether an inherited event may have PERF_SAMPLE_READ, as from Linux 6.12. See runtime/periods.py."""
    flags = Flag.DISABLED | Flag.INHERIT | _USER_ONLY
    try:
        os.close(syscall.open_event(Attr(Type.SOFTWARE, DUMMY, 1, Sample.TID | Sample.READ, 0, flags), 0, -1))
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return False
    return True


def refusal(event: Event, pid: int) -> OSError | None:
    """Why the kernel will not open the event, if it will not. The trial is disabled, and samples nothing."""
    for variant in event.variants:
        flags = Flag.DISABLED | (0 if event.ibs else variant.attr.flags)
        attr = replace(variant.attr, period=_TRIAL_PERIOD, flags=flags)
        try:
            os.close(syscall.open_event(attr, pid, min(variant.cpus or online_cpus())))
        except OSError as error:
            return error
    return None


def opens(event: Event, pid: int) -> bool:
    """Whether the kernel takes a planned event just as it is, on each kind of core."""
    return all(Trial(event, pid, min(v.cpus or online_cpus())).opens(v.attr) for v in event.variants)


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
