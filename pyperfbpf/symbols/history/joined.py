"""The names of a recording that was joined from several runs.

Two runs can have the same pid at the same time, or two builds of a program at one address. So their histories
are never merged. Each sample says which run it is from, and is named by that run's history alone.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np

from pyperfbpf.fields.store import Array, Machine, Store
from pyperfbpf.perf.sideband import Sideband
from pyperfbpf.symbols.history.history import History

#: The array that holds each sample's index into `JoinedHistory.runs`.
RUN = "#run"


class JoinedHistory(History):
    """Stands in for several histories. Whatever looks up names must go through `by_run`."""

    def __init__(self, runs: Sequence[History]) -> None:
        facts = [asdict(run.machine) for run in runs]
        shared = {
            name: fact for name, fact in facts[0].items() if all(other[name] == fact for other in facts)
        }
        super().__init__(Machine(**shared))
        self.runs = tuple(runs)

    def records(self) -> list[Sideband]:
        raise TypeError("a joined history has no records of its own: ask each of its runs")

    def __reduce__(self) -> tuple[type[JoinedHistory], tuple[object, ...]]:
        return JoinedHistory, (self.runs,)


def runs_of(history: History) -> tuple[History, ...]:
    return history.runs if isinstance(history, JoinedHistory) else (history,)


def by_run(store: Store, history: History) -> Iterator[tuple[Array | slice, Store, History]]:
    """Yields, for each run that has samples, its rows, a store of them and its history. It yields at least once."""
    if not isinstance(history, JoinedHistory) or not store.length:
        yield slice(None), store, runs_of(history)[0]
        return
    order = np.argsort(store.flat(RUN), kind="stable")
    ends = np.cumsum(np.bincount(store.flat(RUN))).tolist()
    for run, start, end in zip(history.runs, [0, *ends], ends, strict=False):
        if start < end:
            yield order[start:end], _as_recorded(store.take(order[start:end]), run.machine), run


def _as_recorded(store: Store, machine: Machine) -> Store:
    """Takes away what only other runs brought, where it would change how this run is read."""
    events = store.events
    if "event" in store.arrays:
        # How stacks are read depends on the attributes of all the events, so only this run's may count.
        own = np.flatnonzero(np.bincount(store.flat("event"))).tolist()
        events = tuple(e if n in own else replace(e, attr=events[own[0]].attr) for n, e in enumerate(events))
    arrays = dict(store.arrays)
    if "comm" in store.absent and store.absent["comm"].all():  # the history then tells the threads' names
        del arrays["comm"]
    return replace(store, arrays=arrays, events=events, machine=machine)
