"""The Sampler of a source that is a hook."""

from __future__ import annotations

import os
import struct
import time
from collections.abc import Hashable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from pyperfbpf._native import lib
from pyperfbpf.fields.store import Store, concatenate
from pyperfbpf.live.planning.sampler import SamplerPlan
from pyperfbpf.live.runtime.hook_dispatcher import HookDispatcher
from pyperfbpf.live.runtime.sampler import Sampler
from pyperfbpf.live.sources.hook import Hook
from pyperfbpf.perf.attr import Flag
from pyperfbpf.perf.cpus import online_cpus
from pyperfbpf.perf.drain import Progress
from pyperfbpf.perf.encode import record
from pyperfbpf.samples.stats import Stats

_SAMPLE = 9  # PERF_RECORD_SAMPLE
# Reads that come in quick succession may skip a sweep, so that sweeping takes only this share of the time.
_SWEEPING_SHARE, _QUICK_SECONDS = 0.02, 0.2


class HookSampler(Sampler):
    """A hook is attached once, for the whole machine, and a flag for each CPU turns it on and off."""

    dispatcher: HookDispatcher

    def __init__(self, stack: ExitStack, plan: SamplerPlan, dispatcher: Any, *rest: Any) -> None:
        assert isinstance(plan.source, Hook)
        # This comes first so that it is undone last: a probe cannot be removed while it has events.
        self._on_tasks = plan.source.connect(stack, dispatcher)
        super().__init__(stack, plan, dispatcher, *rest)
        self._source, self._cpus = plan.source, online_cpus()
        self._swept: list[bytes] = []
        self._swept_count, self._next_sweep, self._has_begun = 0, 0.0, False

    @property
    def is_open(self) -> bool:
        return True

    def open(self, group: Hashable, pid: int, flags: int, cpus: Iterable[int], how: int = 0) -> bool:
        if how:  # `pid` is the descriptor of a cgroup's folder.
            self.dispatcher.keep_to_cgroup(os.fstat(pid).st_ino)
            pid = -1
        if pid < 0:
            self._cpus = list(cpus)
        if lib.PPB_ENTRY_TICK in self._source.entries:
            super().open(group, -1, 0, self._cpus)
        if self._on_tasks:
            try:
                self.events.open(group, self._on_tasks, flags, pid, self._cpus[0] if pid < 0 else -1)
            except ProcessLookupError:
                return False
        if flags & Flag.ENABLE_ON_EXEC:  # Until then, the kernel plants no probe.
            self.set_enabled(True)
        return True

    def set_enabled(self, enabled: bool) -> None:
        with self.events.lock:
            self.dispatcher.enable_on(self._cpus if enabled else ())
            if not self._on_tasks:
                super().set_enabled(enabled)
            self.note_newcomers()
            if self._source.sees_waits and self._has_begun and not enabled:
                self._sweep(last=True)
            self._has_begun |= enabled

    def note_newcomers(self) -> None:
        with self.events.lock:
            if self._source.sees_waits and self._enabled:
                self.dispatcher.begin_waits()

    def settle(self, *, at_any_cost: bool = False) -> None:
        began = time.monotonic()
        if self._source.reports_as_it_goes and self._enabled and (at_any_cost or began >= self._next_sweep):
            cost = time.thread_time()
            self._sweep(last=False)
            self._next_sweep = began + min((time.thread_time() - cost) / _SWEEPING_SHARE, _QUICK_SECONDS)

    def decode(self, records: object) -> Store:
        with self.events.lock:
            swept, self._swept = self._swept, []
        store = super().decode(records)
        return concatenate([store, super().decode(b"".join(swept))]) if swept else store

    def stats(self, counters: Mapping[str, int], progress: Progress, *, running: bool) -> Stats:
        """The kernel does not say how many hits of a tracepoint it has kept from us."""
        stats = super().stats(counters, progress, running=True)
        missed = self.dispatcher.missed() or (0 if self._on_tasks and not running else None)
        return replace(stats, delivered=stats.delivered + self._swept_count, missed=missed)

    def _sweep(self, *, last: bool) -> None:
        with self.events.lock:
            records = [as_sample(payload) for payload in self.dispatcher.sweep(last=last)]
            self._swept += records
            self._swept_count += len(records)


def as_sample(payload: bytes) -> bytes:
    """The record that an output event with only raw data would have written."""
    padded = payload + bytes((4 - len(payload)) % 8)
    return record(_SAMPLE, 0, struct.pack("<I", len(padded)) + padded)
