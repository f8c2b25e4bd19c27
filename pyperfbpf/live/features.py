"""The list of features that `pb.features()` and `pyperfbpf doctor` report."""

from __future__ import annotations

import mmap
from collections.abc import Callable
from pathlib import Path

from pyperfbpf.errors import EventError, PrivilegeError, UnsupportedError
from pyperfbpf.live.system import interrupts, probes
from pyperfbpf.live.system.connector import Connector
from pyperfbpf.live.system.probes import behaviour
from pyperfbpf.perf.events import Event, parse_event, traps_after_store
from pyperfbpf.privileges import explains_shortage, require_descriptors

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


@interrupts.held
@explains_shortage
def features() -> dict[str, bool | None]:
    """Whether this kernel and machine have each feature; None where we lack the privilege to find out."""
    require_descriptors(24)  # or a trial would fail for want of one, and the feature would seem to be absent
    trials: dict[str, Callable[[], bool]] = {
        "profiling": lambda: bool(behaviour()),
        "kfunc": lambda: behaviour().kfunc,
        "prepared_sample": lambda: behaviour().prepared_sample,
        "quiet_rejection": lambda: behaviour().quiet_rejection,
        "hardware_events": lambda: _samples(parse_event("cycles:u")),
        "ibs": lambda: _samples(parse_event("ibs_op//")),
        "watchpoints": lambda: _samples(parse_event(f"mem:{mmap.PAGESIZE:#x}/8:w:u")),
        "watch_value": lambda: traps_after_store() and trials["watchpoints"](),
        "uprobes": Path("/sys/bus/event_source/devices/uprobe").exists,
        "process_connector": _has_connector,
    }
    return {name: _answer(trials[name]) for name in DESCRIPTIONS}


def _samples(event: Event) -> bool:
    refusal = probes.refusal(event, -1 if event.ibs else 0)
    if isinstance(refusal, PermissionError):
        raise PrivilegeError
    return refusal is None


def _has_connector() -> bool:
    Connector().close()
    return True


def _answer(probe: Callable[[], bool]) -> bool | None:
    try:
        return probe()
    except PrivilegeError:
        return None
    except (UnsupportedError, EventError):
        return False
