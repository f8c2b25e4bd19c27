"""An event of perf_event_open as a source: a software event, a hardware counter or a breakpoint."""

from __future__ import annotations

import errno
import signal
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pyperfbpf.errors import UnsupportedError, printable
from pyperfbpf.fields.bits import Sample
from pyperfbpf.fields.machine import this_machine
from pyperfbpf.fields.table import FIELDS, HOOKS_GIVE, OF_HOOKS
from pyperfbpf.filters.tree import Condition
from pyperfbpf.live.sources.impossible import impossible
from pyperfbpf.live.sources.rate import Rate, choose_rate
from pyperfbpf.live.sources.source import PREPARED, Source
from pyperfbpf.live.system import probes
from pyperfbpf.perf.events import BP_EXECUTE, Event

_MEMORY = Sample.WEIGHT_STRUCT | Sample.DATA_SRC | Sample.TRANSACTION
_OF_A_PMU = _MEMORY | Sample.RAW | Sample.BRANCH_STACK
_OF_AN_ACCESS = Sample.ADDR | Sample.PHYS_ADDR | Sample.DATA_PAGE_SIZE
_SEE = "See `pyperfbpf list fields`."


class PerfEvent(Source):
    """An event whose overflows run our program. `arch` is the machine's, as uname gives it."""

    _may_yield = False

    def __init__(self, event: Event, arch: str) -> None:
        self.event, self._arch = event, arch
        self.has_own_rate = bool(event.period or event.frequency)
        self.is_exact = arch == "x86_64" and bool(event.ibs or event.variants[0].attr.precise)
        if event.kind == "hardware":
            # For an exact event, only the driver has the interrupt's registers to unwind from.
            of_the_driver = Sample.REGS_INTR | Sample.CALLCHAIN if self.is_exact else 0
            self.own_fields = PREPARED | _OF_A_PMU | Sample.ADDR | of_the_driver

    @classmethod
    def probed(cls, event: Event, arch: str) -> PerfEvent:
        """Tries the event on this kernel, to settle its precision and to see if it can follow threads."""
        source = cls(_settle_precision(event), arch)
        source._may_yield = event.most_precise
        # Before Linux 6.2, IBS samples whole CPUs only.
        refusal = source.event.ibs and probes.refusal(source.event, 0)
        source.follows_tasks = not (refusal and refusal.errno == errno.EINVAL)
        return source

    def why_not(self, name: str) -> str | None:
        event = self.event
        field, attr = FIELDS.get(name), event.variants[0].attr
        if field is None:
            return None
        cure, imprecise = None, event.kind == "hardware" and not (event.ibs or attr.precise)
        if field in OF_HOOKS:
            cure = HOOKS_GIVE
        elif field.ibs and event.ibs not in field.ibs:
            cure = f"{' and '.join(f'ibs_{pmu}//' for pmu in field.ibs)} can, on AMD processors."
        elif name == "value" and (event.kind != "breakpoint" or attr.bp_type == BP_EXECUTE):
            cure = "It is what a watchpoint's memory holds. For other memory, use mem.u64(address)."
        elif field.sample & _MEMORY and event.kind != "hardware":
            cure = "Memory events measure it, such as ibs_op// or mem-loads."
        elif field.sample & _OF_A_PMU and event.kind != "hardware":
            cure = "Only hardware events give it."
        elif field.sample & _OF_AN_ACCESS and event.kind in ("clock", "software"):
            cure = "page-faults, watchpoints and memory events such as mem-loads have a data address."
        elif field.sample & (_MEMORY | _OF_AN_ACCESS) and event.ibs == "fetch":
            cure = "A fetch accesses no data. Its own address and latency are among the ibs.* fields."
        elif name == "weight3" and event.ibs:  # the driver leaves it uninitialised
            cure = (
                "IBS has two weights: `weight`, a load's latency, and `weight2`, from tagging to retirement."
            )
        elif field.sample & (_MEMORY | _OF_AN_ACCESS) and imprecise:
            cure = "Only precise memory events measure it, such as mem-loads:pp or ibs_op//."
        return cure and f"`{name}` is not measured by {printable(event.name)}\n{cure} {_SEE}"

    def rate(self, period: int | None, frequency: int | None) -> Rate:
        return choose_rate(self.event, period, frequency, self._arch)

    def remarks(self, where: Condition | None) -> Iterable[str]:
        if where is None or self.event.kind != "hardware":
            return ()
        return impossible(self.event, this_machine(), where)

    def less_precise(self) -> Sequence[Source]:
        levels = reversed(range(self.event.variants[0].attr.precise)) if self._may_yield else ()
        others = [PerfEvent.probed(_with_precision(self.event, level), self._arch) for level in levels]
        for other in others:
            other.is_named = self.is_named
        return others

    def check_signal(self, number: int, limit: int | None) -> None:
        handled = number not in (0, signal.SIGSTOP, signal.SIGKILL)
        if self.event.kind == "breakpoint" and self._arch == "aarch64" and handled and limit != 1:
            raise UnsupportedError(
                "arm64 traps before the access, so a signal handler would return to the same trap, for ever. "
                "Use limit=1, or SIGSTOP."
            )


def _settle_precision(event: Event) -> Event:
    """The event with the most precision that it has at all, if that is what was asked for."""
    if not event.most_precise:
        return event
    for precise in (2, 1) if event.ibs and not event.pmu.startswith("ibs") else (3, 2, 1):
        candidate = _with_precision(event, precise)
        refusal = probes.refusal(candidate, -1 if event.ibs else 0)
        if not refusal or isinstance(refusal, PermissionError):  # which the real open will explain
            return candidate
    return _with_precision(event, 0)


def _with_precision(event: Event, precise: int) -> Event:
    """AMD's driver hands a core's event to IBS only if it is precise."""
    variants = tuple(replace(v, attr=replace(v.attr, precise=precise)) for v in event.variants)
    ibs = event.ibs if precise or event.pmu.startswith("ibs") else None
    return replace(event, variants=variants, most_precise=False, ibs=ibs)
