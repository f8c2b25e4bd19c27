"""Which of a task's changes was the latest at a given time, for many samples at once."""

from collections.abc import Iterable, Sequence

import numpy as np

from pyperfbpf.fields.store import Array, Mask
from pyperfbpf.perf.sideband import Comm, Fork, Sideband


class Timeline:
    """Changes in time order, each of which belongs to a key such as a thread's id."""

    def __init__(self, keys: Sequence[int], times: Sequence[int]) -> None:
        """Change i happened to `keys[i]` at `times[i]`. Times must not fall."""
        self._times = np.array(times, np.uint64)
        # A change's index stands in for its time, so that key and time fit one sortable word.
        words = np.array(keys, np.uint64) << np.uint64(32) | np.arange(len(keys), dtype=np.uint64)
        self._words = np.sort(words)

    def latest(self, keys: Array, times: Array) -> Array:
        """The index of each key's last change at or before its time, or -1."""
        if not len(self._words):
            return np.full(len(keys), -1, np.int64)
        high = keys.astype(np.uint64) << np.uint64(32)
        so_far = np.searchsorted(self._times, times.astype(np.uint64, copy=False), "right")
        at = np.searchsorted(self._words, high | so_far.astype(np.uint64)) - 1
        change = self._words[at] ^ high
        return np.where((at >= 0) & (change < 2**32), change.astype(np.int64), -1)


class ThreadNames:
    """The name of each thread at each time. A new thread begins with its parent's name."""

    def __init__(self, records: Iterable[Sideband]) -> None:
        current = {0: b"swapper"}
        changes = [(0, 0, current[0])]
        for record in records:
            if isinstance(record, Comm):
                name = record.name.encode(errors="surrogateescape")[:15]
            elif isinstance(record, Fork) and record.time:
                name = current.get(record.parent_tid, _UNKNOWN) if record.parent_tid else _UNKNOWN
            else:
                continue
            current[record.tid] = name
            changes.append((record.tid & 0xFFFFFFFF, record.time, name))
        tids, times, names = zip(*changes, strict=True)
        self._timeline = Timeline(tids, times)
        self._missing = np.array([*(name == _UNKNOWN for name in names), True])
        self._names = np.array([*names, b""], "S16")

    def at(self, tid: Array, time: Array) -> tuple[Array, Mask]:
        change = self._timeline.latest(tid, time)
        return self._names[change], self._missing[change]


_UNKNOWN = b"\0"  # no thread's name, though the empty one can be
