"""Picks the records that a file needs while its samples are still arriving."""

from collections import defaultdict
from operator import attrgetter

import numpy as np

from pyperfbpf.fields.store import Store
from pyperfbpf.perf.sideband import Fork, Sideband
from pyperfbpf.symbols.history.history import History

_NO_PROCESS = -1  # the kernel's records, and those of no process, are always needed


class Excerpt:
    """Gives out each record once, when its process or one that descends from it is first sampled.

    No sample will be older than `since`, apart from those of the first batch.
    """

    def __init__(self, since: int) -> None:
        self._since = since
        self._history: History | None = None
        self._seen = 0  # records of that history
        self._waiting: defaultdict[int, list[Sideband]] = defaultdict(list)
        self._wanted = {_NO_PROCESS}
        self._given: set[Sideband] = set()

    def take(self, store: Store, history: History) -> list[Sideband]:
        """Returns the records that these samples need and that have not been given yet, in time order."""
        if history is self._history:
            news = history.added_since(self._seen)
            self._seen += len(news)
        else:
            news = self._begin_again(store, history)
        for record in news:
            self._waiting[_process(record)].append(record)
        due = {*np.unique(store.flat("pid")).tolist(), *self._wanted.intersection(map(_process, news))}
        records: list[Sideband] = []
        while due:
            self._wanted.add(pid := due.pop())
            own = self._waiting.pop(pid, [])
            due.update(record.parent_pid for record in own if isinstance(record, Fork))
            records += (record for record in own if record not in self._given)
        self._given.update(records)
        return sorted(records, key=attrgetter("time"))

    def _begin_again(self, store: Store, history: History) -> list[Sideband]:
        """A history was shortened, or this is the first. What it has forgotten, we can forget too."""
        first, self._history, self._seen = self._history is None, history, len(history)
        records = (history.successor(self._since, [store]) if first else history).records()
        self._waiting.clear()
        self._given.intersection_update(records)
        self._wanted &= {_NO_PROCESS, *map(_process, records)}
        return records


def _process(record: Sideband) -> int:
    return getattr(record, "pid", _NO_PROCESS)
