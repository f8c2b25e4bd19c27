"""Keeps each thread's half-spent period with that thread.

When a thread has inherited all of its parent's events, the kernel takes the two sets for equal. To switch from one
thread to the other, it then just swaps their sets. A child that exits takes its parent's half-spent period with it,
so a thread that keeps starting others may never reach a sample.

From Linux 6.12 the kernel swaps no set that has an inherited event with PERF_SAMPLE_READ, and our side-band event
asks for that. On older kernels a parent needs a guard, which is an event that its children do not inherit.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from pyperfbpf.errors import Error
from pyperfbpf.live.planning.sampler import SamplerPlan, quiet_attr
from pyperfbpf.live.runtime.collector import Collector
from pyperfbpf.live.runtime.pump import Pump
from pyperfbpf.live.system.descriptors import Descriptors
from pyperfbpf.perf.attr import Flag
from pyperfbpf.perf.sideband import Exit, Fork, Sideband


def spans_events(plan: SamplerPlan) -> bool:
    """Whether a period can be half spent. At period 1 it cannot, and the kernel's quicker switch does no harm."""
    return plan.described.period > 1 or bool(plan.described.flags & Flag.FREQ)


class Guards:
    """The guards of the threads that we attach to, and of those born later, once they are seen to be parents."""

    def __init__(
        self, stack: ExitStack, plans: Sequence[SamplerPlan], cpu: int, collector: Collector
    ) -> None:
        # Linux 6.1 keeps a thread's hardware events in a set of their own, which needs a guard of that kind.
        hardware = [plan.event.variants[0] for plan in plans if plan.event.kind == "hardware"][:1]
        # It asks for no field, since a driver gives some only to a member of a group.
        self._attrs = [(quiet_attr(), cpu)]
        self._attrs += [(replace(each.attr, sample_type=0), min(each.cpus or [cpu])) for each in hardware]
        self._events = stack.enter_context(closing(Descriptors(plans[0].event)))
        self._guarded: set[int] = set()
        collector.listeners.append(self._notice)
        stack.callback(collector.listeners.remove, self._notice)
        bell = os.eventfd(0)
        stack.callback(os.close, bell)
        stack.enter_context(closing(Pump(collector.catch_up, lambda: None, bell))).begin()

    def guard(self, tid: int) -> None:
        """A guard is never enabled, so it takes no counter."""
        with self._events.lock, suppress(ProcessLookupError):
            if tid not in self._guarded:
                for attr, cpu in self._attrs:
                    self._events.open(tid, attr, 0, tid, cpu)
                self._guarded.add(tid)

    def _notice(self, records: Iterable[Sideband]) -> None:
        for record in records:
            if isinstance(record, Fork):
                with suppress(Error):  # Running out of descriptors must not cost the samples that we have.
                    self.guard(record.parent_tid)
            elif isinstance(record, Exit):
                with self._events.lock:
                    self._guarded.discard(record.tid)
                    self._events.close_group(record.tid)
