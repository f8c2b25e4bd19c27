"""How often to sample, within what each PMU can do."""

from __future__ import annotations

from typing import NamedTuple

from pyperfbpf.errors import EventError, printable
from pyperfbpf.perf.attr import Attr, Type
from pyperfbpf.perf.events import Event

DEFAULT_FREQUENCY = 999

_SHORTEST_TIMER = 10_000  # ns: the kernel silently lengthens a clock's period to this
_FASTEST_TIMER = 10**9 // _SHORTEST_TIMER
_IBS_STEP, _SHORTEST_IBS = 16, {"op": 0x90, "fetch": 0x10}
_GENERIC_BRANCHES, _X86_BRANCHES = 4, 0x00C4


class Rate(NamedTuple):
    """A period or a frequency, and what to tell the user if it is not the one that they asked for."""

    number: int
    is_frequency: bool = False
    notices: tuple[str, ...] = ()


def choose_rate(event: Event, period: int | None, frequency: int | None, arch: str) -> Rate:
    name = printable(event.name)
    if event.period or event.frequency:
        if (period or frequency) and (period, frequency) != (event.period, event.frequency):
            raise EventError(f"`{name}` has a rate of its own. Give only one.")
        period, frequency = event.period, event.frequency
    if not period and not frequency and event.kind == "breakpoint":
        period = 1
    if event.kind == "clock" and frequency and frequency > _FASTEST_TIMER:
        raise EventError(
            f"{name} ticks at {_FASTEST_TIMER:,} Hz at most, however high kernel.perf_event_max_sample_rate "
            "is. Ask for less."
        )
    if not period:
        return Rate(frequency or DEFAULT_FREQUENCY, is_frequency=True)
    if event.kind == "clock" and period < _SHORTEST_TIMER:
        raise EventError(
            f"the period of {name} is in nanoseconds, and the kernel's shortest is {_SHORTEST_TIMER:,}. "
            "Give a longer one, or a frequency."
        )
    if event.ibs:
        taken = max(_SHORTEST_IBS[event.ibs], (period + _IBS_STEP // 2) // _IBS_STEP * _IBS_STEP)
        rule = f"a multiple of {_IBS_STEP}, from {_SHORTEST_IBS[event.ibs]}"
        changed = (f"IBS takes a period that is {rule}: using {taken}, not {period}.",)
        return Rate(taken, notices=changed if taken != period else ())
    if period == 1 and arch == "x86_64" and event.kind == "hardware" and _is_branches(event.variants[0].attr):
        raise EventError(
            f"at period 1, Intel's driver turns {name} into a branch trace (BTS), which bypasses BPF. "
            "Give a longer period, or use perf for the trace."
        )
    return Rate(period)


def _is_branches(attr: Attr) -> bool:
    """As intel_pmu_has_bts decides it: by the event and its umask."""
    return attr.config & 0xFFFF == (_GENERIC_BRANCHES if attr.type == Type.HARDWARE else _X86_BRANCHES)
