"""From the drain's queue to Stores, with the History that names their addresses."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable, Sized
from typing import NamedTuple

import numpy as np

from pyperfbpf.fields.bits import Sample
from pyperfbpf.fields.store import Store, concatenate
from pyperfbpf.filters.kernel.program import Route
from pyperfbpf.live.plan import Plan
from pyperfbpf.perf.decode_ring import RingDecoder, decode_sideband
from pyperfbpf.perf.drain import Drain
from pyperfbpf.perf.layout import Payload
from pyperfbpf.perf.sideband import Mmap, Sideband
from pyperfbpf.symbols.history.history import History

_SHORT_HISTORY = 20_000  # records
_LONGEST_DELAY = 10**9  # ns from a sample's time to its arrival in a ring
_WORTH_UNWINDING = 256  # samples
_NO_TASK = (1 << 32) - 1


class Batch(NamedTuple):
    store: Store
    history: History
    sideband: list[Sideband]  # since the last batch, if `journal` is set

    def emptied(self) -> Batch:
        return Batch(self.store.take(np.empty(0, np.intp)), self.history, [])


class Collector:
    """`blank` has the event and the machine, and no samples.

    With `strangers`, samples can be of tasks outside our pid namespace, whose ids the kernel gives as 0.
    """

    def __init__(self, drain: Drain, plan: Plan, blank: Store, *, journal: bool, strangers: bool) -> None:
        self.plan = plan
        self.history = History(blank.machine, live=True)
        self.saw_mapping = False
        self.is_whole = True  # the history has forgotten nothing
        self._drain, self._blank, self._strangers = drain, blank, strangers
        self._journal: list[Sideband] | None = [] if journal else None
        self._taken_at, self._longest = 0, _SHORT_HISTORY
        self._lock = threading.RLock()
        action = plan.action
        payload = Payload(tuple(action.slots), action.sections) if action.route is Route.OUTPUT else None
        counting = action.route is Route.COUNT
        self._decoder = None if counting else RingDecoder(plan.carrier, os.uname().machine, payload)
        self._has_copies = bool(plan.carrier.sample_type & Sample.STACK_USER)
        self._unwound: list[Store] = []
        self._unwound_length = 0

    def remember(self, records: Iterable[Sideband]) -> None:
        with self._lock:
            added = self.history.add(records)
            if self._journal is not None:
                self._journal += added

    def catch_up(self) -> None:
        """Takes side-band records alone. The sooner that is, the likelier their files are still there to pin."""
        with self._lock:
            self._add_sideband(self._drain.take_sideband())

    def unwind_early(self) -> None:
        """Until the first read every sample is kept, and a copy of a stack is a hundred times its call chain."""
        with self._lock:
            if not self._taken_at and self._drain.flush().queued - self._unwound_length >= _WORTH_UNWINDING:
                samples, sideband = self._drain.take(for_later=True)
                self._add_sideband(sideband)
                self._unwound.append(self._decode(samples))
                self._unwound_length += self._unwound[-1].length

    def take(self) -> Batch:
        with self._lock:
            if self._taken_at and len(self.history) > self._longest:
                self.history, self.is_whole = self.history.successor(self._taken_at - _LONGEST_DELAY), False
                self._longest = max(_SHORT_HISTORY, 2 * len(self.history))
            self._taken_at = time.monotonic_ns()
            samples, sideband = self._drain.take()
            self._add_sideband(sideband)
            store, journal = self._decode(samples), self._journal or []
            if journal:
                self._journal = []
            if self._unwound:
                store, self._unwound = concatenate([*self._unwound, store]), []
            return Batch(store, self.history, journal)

    def _add_sideband(self, records: Sized) -> None:
        if len(records):
            decoded = decode_sideband(records, self.plan.sideband)
            self.saw_mapping = self.saw_mapping or any(isinstance(record, Mmap) for record in decoded)
            self.remember(decoded)

    def _decode(self, records: object) -> Store:
        if self._decoder is None:
            return self._blank
        length, arrays, absent = self._decoder.decode(records)
        store = Store(length, arrays, self._blank.events, self._blank.machine, absent)
        if self._strangers:
            for name in ("pid", "tid"):
                absent[name] = np.isin(store.flat(name), (0, _NO_TASK))
        if self._has_copies:
            from pyperfbpf.symbols.stacks.unwind import unwind

            store = unwind(store, self.history)
        return store
