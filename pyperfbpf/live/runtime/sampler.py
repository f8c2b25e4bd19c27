"""What each event of a running Profiler has to itself: its open events, its filter and its counters."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from pyperfbpf.fields.machine import this_machine
from pyperfbpf.fields.store import EventInfo, Store
from pyperfbpf.filters.kernel.program import Route
from pyperfbpf.live.planning.request import DEFAULT_COLUMNS
from pyperfbpf.live.planning.sampler import SamplerPlan
from pyperfbpf.live.runtime.counting import read_counts
from pyperfbpf.live.runtime.dispatcher import Dispatcher
from pyperfbpf.live.runtime.labels import with_label_texts
from pyperfbpf.live.runtime.rings import Rings
from pyperfbpf.live.system.descriptors import Descriptors
from pyperfbpf.perf import syscall
from pyperfbpf.perf.attr import Attr, Flag
from pyperfbpf.perf.decode_ring import RingDecoder
from pyperfbpf.perf.drain import Progress
from pyperfbpf.perf.events import BP_READ, breakpoint_name
from pyperfbpf.perf.layout import LABEL_TEXTS, Payload, dtype_of
from pyperfbpf.samples.stats import Stats

_COUNTED = ("seen", "kept", "filtered", "gated", "consumed", "undecided")


class Sampler:
    """One event, carried out. What it opens is closed by `stack`. Any thread may open its events.

    Its samples go to `rings`. An event that writes none of its own still needs a ring, to say that it was
    throttled, and uses `spare_rings`. `address` is where its source turned out to be, if that had to be found.
    """

    def __init__(
        self,
        stack: ExitStack,
        plan: SamplerPlan,
        dispatcher: Dispatcher,
        rings: Rings,
        spare_rings: Rings,
        address: int | None,
    ) -> None:
        self.plan, self.dispatcher, self.where, self._address = plan, dispatcher, plan.where, address
        self.events = stack.enter_context(closing(Descriptors(plan.event)))
        self._leaders = stack.enter_context(closing(Descriptors(plan.event)))
        self._enabled, self._copies, self._labels = False, 1, tuple(plan.action.labels)
        action, payload = plan.action, None
        self._rings = rings if action.route is Route.PLAIN else spare_rings
        if action.route is Route.OUTPUT:
            payload = Payload(tuple(action.slots), (*action.sections, *LABEL_TEXTS[: len(self._labels)]))
            for cpu, fd in rings.items():
                dispatcher.set_output(cpu, fd)
        counting = action.route is Route.COUNT
        self._decoder = None if counting else RingDecoder(plan.carrier, os.uname().machine, payload)
        #: A Store with the event and the machine, and no samples.
        self.blank = blank_store(plan, self._located(plan.described))

    @property
    def is_open(self) -> bool:
        return bool(list(self.events))

    def open(self, group: Hashable, pid: int, flags: int, cpus: Iterable[int], how: int = 0) -> bool:
        """Opens the event on those CPUs. The result is False if the thread has exited."""
        flags |= Flag.REMOVE_ON_EXEC if self.plan.source.in_one_program else 0
        with self.events.lock:
            self._copies = len(cpus := list(cpus)) if pid > 0 and not how else 1
            try:
                for variant in self.plan.event.variants:
                    for cpu in (cpu for cpu in cpus if variant.cpus is None or cpu in variant.cpus):
                        leader = -1
                        if variant.leader:
                            leader = self._leaders.open(group, variant.leader, flags, pid, cpu, -1, how)
                        fd = self.events.open(
                            group, self._located(variant.attr), flags, pid, cpu, leader, how
                        )
                        syscall.set_bpf(fd, self.dispatcher.program_fd)
                        # From Linux 6.16, only its leader says that a group was throttled.
                        for member in (fd, leader) if variant.leader else (fd,):
                            syscall.set_output(member, self._rings[cpu])
                            if self._enabled:
                                syscall.enable(member)
            except ProcessLookupError:
                return False
        return True

    def close_group(self, group: Hashable) -> None:
        with self.events.lock:
            self.events.close_group(group)
            self._leaders.close_group(group)
        self.dispatcher.control.epoch += 1

    def set_enabled(self, enabled: bool) -> None:
        """Also decides how later events start. A copy that is being inherited just now keeps the old state."""
        with self.events.lock:
            self._enabled = enabled
            for fd in (*self.events, *self._leaders):
                (syscall.enable if enabled else syscall.disable)(fd)

    def decode(self, records: object) -> Store:
        if self._decoder is None:
            return self.blank
        length, arrays, absent = self._decoder.decode(records)
        store = self.plan.source.finish(Store(length, arrays, self.blank.events, self.blank.machine, absent))
        if "raw" in arrays and not any(name.startswith(("raw", "ibs.")) for name in self.plan.columns):
            store = replace(store, arrays={name: a for name, a in store.arrays.items() if name != "raw"})
        return self._typed(store)

    def _typed(self, store: Store) -> Store:
        """The kernel sends only unsigned numbers, of which some stand for strings or have a sign."""
        if self.plan.signed:
            names = self.plan.signed & store.arrays.keys()
            signed = {name: store.flat(name).view(np.int64) for name in names}
            store = replace(store, arrays={**store.arrays, **signed})
        return with_label_texts(store, self._labels)

    def note_newcomers(self) -> None:
        """Takes note that a running process has joined the target."""

    def settle(self, *, at_any_cost: bool = False) -> None:
        """Makes samples of what is still going on, so that the next read has its share of that."""

    def share_of_time(self) -> float | None:
        """For how much of the time a hardware event had a counter. A thread's event on each CPU claims all of it."""
        if self.plan.event.kind != "hardware":
            return None
        enabled, running = self.events.times()
        return min(running * self._copies / enabled, 1) if enabled else None

    def counts(self) -> Store | None:
        table = self.dispatcher.counts
        if table is None:
            return None
        counts = read_counts(
            table, self.plan.action, self.dispatcher.counters(), self.blank, self.dispatcher.unwinding
        )
        return self._typed(self.plan.source.finish(counts))

    def stats(self, counters: Mapping[str, int], progress: Progress, *, running: bool) -> Stats:
        lost, reached = counters["lost"] + progress.dropped, counters["seen"] + counters["ignored"]
        astray = counters["kept"] - progress.queued - progress.dropped
        if self.plan.action.route is Route.PLAIN and astray > 0:
            # The event's own count of lost records includes those that say that it was throttled.
            lost += min(astray, self.events.totals()[1])
        return Stats(
            **{name: counters[name] for name in _COUNTED},
            delivered=progress.queued,
            lost=lost,
            throttled=progress.throttled,
            missed=progress.discarded or (None if running else self._missed(reached)),
        )

    def _missed(self, reached: int) -> int | None:
        """This is known only where every event is an overflow, and each thread has the event once."""
        attr = self.plan.described
        counts_overflows = (
            attr.period == 1 and not attr.flags & Flag.FREQ and self.plan.event.kind != "hardware"
        )
        trips_itself = attr.bp_type & BP_READ  # Our own reads of the watched memory are events too.
        if not counts_overflows or trips_itself or self.plan.conditions.contested:
            return None
        missed = self.events.totals()[0] - reached
        return None if missed and self.plan.conditions.whole_cpus else missed  # They may be anyone's.

    def _located(self, attr: Attr) -> Attr:
        return attr if self._address is None else replace(attr, config1=self._address)


def blank_store(plan: SamplerPlan, described: Attr) -> Store:
    event = plan.event
    name = (
        breakpoint_name(described) if plan.source.in_one_program and not plan.source.is_named else event.name
    )
    info = EventInfo(name, described.pack(), exact_addr=event.kind in ("fault", "breakpoint"), ibs=event.ibs)
    return Store(0, {name: np.empty(0, dtype_of(name)) for name in DEFAULT_COLUMNS}, (info,), this_machine())
