"""All that a Profiler settles before it opens anything, so that bad input fails before the target starts."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pyperfbpf.errors import TargetError, notice
from pyperfbpf.fields.machine import this_machine
from pyperfbpf.fields.store import EventInfo, Store
from pyperfbpf.live import features
from pyperfbpf.live.availability import PREPARED, sample_bits
from pyperfbpf.live.options import Options
from pyperfbpf.live.place import Place
from pyperfbpf.live.plan import Conditions, Plan, make_plan
from pyperfbpf.live.request import DEFAULT_COLUMNS, Checker, Request
from pyperfbpf.live.targets import Cgroup, System, Target
from pyperfbpf.live.watchpoint import Watchpoint, check_signal
from pyperfbpf.perf.events import parse_event
from pyperfbpf.perf.layout import dtype_of
from pyperfbpf.perf.syscall import sysctl


class Job:
    checker: Checker
    request: Request

    def __init__(self, event: str | Watchpoint, target: Target, options: Options) -> None:
        if not isinstance(target, Target):
            raise TargetError(
                f"a target is a pb.Command(argv), Process(pid), Thread, Cgroup, System or Named, not {target!r:.60}."
            )
        self.options = options
        self.watchpoint = event if isinstance(event, Watchpoint) else None
        parsed = event._event(0) if isinstance(event, Watchpoint) else parse_event(event)
        self.place = Place(target)
        features.require_kernel()
        self._event = features.settle_precision(parsed)
        self._whole_cpus = not isinstance(target, System | Cgroup) and not features.follows_tasks(self._event)
        self.machine = this_machine()
        if self._event.kind == "breakpoint":
            check_signal(options.signal, options.limit, os.uname().machine)
        self._check()
        for message in self.plan().notices:
            notice(message)

    def watch(self, address: int) -> None:
        """Only now is it known where the watchpoint is, and how wide its `value`."""
        assert self.watchpoint
        self._event = self.watchpoint._event(address)
        where = self.request.where
        self._check()
        self.set_filter(where.text, where.params)

    def set_filter(self, where: str | None, params: Mapping[str, object] | None) -> None:
        """Before anything is open, when the plan can still change with it."""
        self.request = replace(self.request, where=self.checker.filter(where, params))

    def unpin(self) -> None:
        """Lets go of the buffers among the params, which cannot be resized or closed while we hold them."""
        self.options = replace(self.options, params=None)
        self.request = replace(self.request, where=self.request.where._replace(params=None, pinned=()))

    def plan(self, *, contested: bool = False) -> Plan:
        # Probing takes a moment, so it waits until the answer matters.
        matters = sample_bits(self.request.columns) & PREPARED
        prepared = not matters or features.behaviour().prepared_sample
        conditions = Conditions(
            os.uname().machine, prepared, self._whole_cpus, contested, sysctl("max_stack")
        )
        return make_plan(self._event, self.options, self.request, conditions)

    def describe(self) -> EventInfo:
        exact_addr = self._event.kind in ("fault", "breakpoint")
        return EventInfo(
            self._event.name, self.plan().described.pack(), exact_addr=exact_addr, ibs=self._event.ibs
        )

    def blank(self) -> Store:
        arrays = {name: np.empty(0, dtype_of(name)) for name in DEFAULT_COLUMNS}
        return Store(0, arrays, (self.describe(),), self.machine)

    @property
    def columns(self) -> list[str]:
        return list(DEFAULT_COLUMNS if self.request.keys else self.request.columns)

    @property
    def count_columns(self) -> list[str]:
        return [*self.request.keys, "count", "period", "overflow"]

    def _check(self) -> None:
        self.checker = Checker(self._event, self.place)
        self.request = self.checker.request(self.options)
