"""From the drain's queue to Stores, with the History that names their addresses."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyperfbpf.fields.store import Store, concatenate, side_by_side
from pyperfbpf.live.planning.plan import Plan
from pyperfbpf.live.runtime.interpreters import Interpreters
from pyperfbpf.live.runtime.sampler import Sampler
from pyperfbpf.live.system import interrupts
from pyperfbpf.perf.decode_ring import decode_sideband
from pyperfbpf.perf.decode_sideband import SidebandDecoder
from pyperfbpf.perf.drain import Drain
from pyperfbpf.perf.sideband import Mmap, Sideband
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.mappings import is_code
from pyperfbpf.symbols.stacks.python import code_ids

#: A history is first shortened at the one number of records, and never again below the other.
_WHOLE_HISTORY, _SHORT_HISTORY = 20_000, 2_000
_LONGEST_DELAY = 10**9  # ns from a sample's time to its arrival in a ring
_WORTH_DECODING = 256  # samples
_NO_TASK = (1 << 32) - 1


class Batch(NamedTuple):
    """The samples of one read, and the History that names them."""

    store: Store
    history: History
    #: The side-band records since the last batch, if the Collector keeps a journal.
    sideband: list[Sideband]

    def emptied(self) -> Batch:
        return Batch(self.store.take(np.empty(0, np.intp)), self.history, [])


class Collector:
    """Takes records from the drain: samples go to their Samplers to be decoded, and the rest into one History.

    With `strangers`, samples can be of tasks outside our pid namespace, whose ids the kernel gives as 0.
    """

    def __init__(
        self,
        drain: Drain,
        plan: Plan,
        samplers: Sequence[Sampler],
        interpreters: Interpreters,
        *,
        strangers: bool,
    ) -> None:
        self.history = History(samplers[0].blank.machine, live=True)
        self.saw_mapping = False
        #: Each is called with the side-band records as they are remembered, and must be quick.
        self.listeners: list[Callable[[Sequence[Sideband]], None]] = []
        self.interpreters = interpreters
        #: The history has forgotten nothing yet.
        self.is_whole = True
        self._drain, self._samplers, self._strangers = drain, samplers, strangers
        self._sideband = SidebandDecoder([plan.sideband])
        self._journal: list[Sideband] | None = None if plan.output is None else []
        self._taken_at, self._longest = 0, _WHOLE_HISTORY
        self._counts = any(sampler.dispatcher.counts for sampler in samplers)
        self._lock = threading.RLock()
        self._held: list[Store] = []
        self._decoded = 0

    def remember(self, records: Iterable[Sideband]) -> None:
        """It opens the files that code is mapped from, so signal handlers must be held back if there are any."""
        with self._lock:
            added = self.history.add(records)
            if self._journal is not None:
                self._journal += added
            for listener in self.listeners:
                listener(added)

    def catch_up(self) -> None:
        """Takes side-band records alone. The sooner that is, the likelier their files are still there to pin."""
        with self._lock:
            self._add_sideband(self._drain.take_sideband())
            if self._counts and self._is_long():
                self.hold()

    def counts(self, sampler: Sampler) -> Store | None:
        """What names a count is sent before it is first counted, so we catch up after reading the table."""
        counts = sampler.counts()
        self.catch_up()
        return counts and self.interpreters.with_counted_stacks(counts)

    def hold(self) -> None:
        """Decodes the waiting samples and keeps them for the next `take`, so that the queue does not fill."""
        with self._lock:
            now = time.monotonic_ns()
            self._hold()
            self._shorten(now, self._held)

    def keep_up(self) -> None:
        """What a reader of windows does between them. Decoding a few samples costs nearly as much as decoding many."""
        with self._lock:
            if self._is_worth_decoding() or self._is_long():
                self.hold()
            else:
                self.catch_up()

    def unwind_early(self) -> None:
        """Until the first read every sample is kept, and a copy of a stack is a hundred times its call chain."""
        with self._lock:
            if not self._taken_at and self._is_worth_decoding():
                self._hold()

    def take(self) -> Batch:
        with self._lock:
            is_first, self._taken_at = not self._taken_at, time.monotonic_ns()
            stores, self._held = [*self._held, *self._decode(self._drain.take())], []
            if not is_first:  # A run that is read all at once keeps its whole history.
                self._shorten(self._taken_at, stores)
            journal = self._journal or []
            if journal:
                self._journal = []
            return Batch(concatenate(stores), self.history, journal)

    def _hold(self) -> None:
        stores = self._decode(self._drain.take(for_later=True))
        self._held += (store for store in stores if store.length)

    def _is_worth_decoding(self) -> bool:
        return sum(queue.queued for queue in self._drain.flush()[1:]) - self._decoded >= _WORTH_DECODING

    def _is_long(self) -> bool:
        return len(self.history) > self._longest

    def _shorten(self, taken_at: int, unread: Sequence[Store]) -> None:
        """Forgets what neither the unread samples, the kernel's counts nor later samples can need."""
        if not self._is_long():
            return
        counted = (sampler.counts() for sampler in self._samplers if "pid" in sampler.plan.action.slots)
        sampled = [*unread, *(store for store in counted if store is not None)]
        self.history, self.is_whole = self.history.successor(taken_at - _LONGEST_DELAY, sampled), False
        # A count can be of Python code that ran long ago.
        if self.interpreters.in_use and not any(sampler.dispatcher.counts for sampler in self._samplers):
            self.history.keep_python(self.interpreters.renew() | code_ids(unread))
        # Shortening looks at every row, so many rows make it rarer. Code objects are renewed, and not kept for good.
        codes, rows = len(self.history.python), sum(store.length for store in sampled)
        self._longest = codes + max(_SHORT_HISTORY, 2 * (len(self.history) - codes), rows // 16)

    def _add_sideband(self, records: Sized) -> None:
        if len(records) or self.interpreters.swept:
            decoded = decode_sideband(records, self._sideband)
            mappings = [record for record in decoded if isinstance(record, Mmap)]
            self.saw_mapping = self.saw_mapping or bool(mappings)
            if self.interpreters.in_use:
                decoded += self.interpreters.codes_in(records)
            (interrupts.held(self.remember) if any(map(is_code, mappings)) else self.remember)(decoded)

    def _decode(self, buffers: Sequence[Sized]) -> list[Store]:
        """Gives a Store for each sampler. The first buffer holds the side-band records that explain them."""
        self._add_sideband(buffers[0])
        stores = []
        for sampler, records in zip(self._samplers, buffers[1:], strict=True):
            stores.append(self._complete(sampler.decode(records)))
            self._decoded += stores[-1].length
        return side_by_side(stores)

    def _complete(self, store: Store) -> Store:
        if self._strangers:
            unknown = {name: np.isin(store.flat(name), (0, _NO_TASK)) for name in ("pid", "tid")}
            store = replace(store, absent={**store.absent, **unknown})
        if "user_stack" in store.arrays:
            from pyperfbpf.symbols.stacks.unwind import unwind

            store = unwind(store, self.history)
        if "stack_copy" in store.arrays:
            from pyperfbpf.symbols.stacks.unwind import finish_stacks

            store = finish_stacks(store, self.history)
        if "python_stack" in store.arrays and "callchain" in store.absent:
            # A native stack that gave way to Python's is empty, but the sample does not lack a stack.
            lacking = store.absent["callchain"] & (store.ragged("python_stack").lengths == 0)
            store = replace(store, absent={**store.absent, "callchain": lacking})
        return store
