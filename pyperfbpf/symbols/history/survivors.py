"""Drops the records that no longer matter, so that a long run needs steady memory.

The records that stay keep their times and their processes. So workers that were forked from one server go on
sharing its mappings, and each costs one Fork.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pyperfbpf.fields.store import Array
from pyperfbpf.perf.sideband import Comm, Exit, Fork, Mmap, Sideband
from pyperfbpf.symbols.history.timeline import Timeline


class Sampled(NamedTuple):
    """The process, the thread and the time of samples or counts that must keep their names."""

    pid: Array
    tid: Array
    time: Array


class Census:
    """The threads that are alive after some records, which are in time order."""

    def __init__(self, records: Iterable[Sideband]) -> None:
        #: For each living process, its threads with their names.
        self.threads: dict[int, dict[int, str | None]] = {}
        #: The name that each new thread got from its parent, by the index of its Fork.
        self.inherited: dict[int, str | None] = {}
        threads = self.threads
        for index, record in enumerate(records):
            if isinstance(record, Mmap):
                if record.pid not in threads:
                    threads[record.pid] = {}
            elif isinstance(record, Comm):
                if record.exec:
                    threads[record.pid] = {}
                threads.setdefault(record.pid, {})[record.tid] = record.name
            elif isinstance(record, Fork) and record.time:
                name = self.inherited[index] = threads.get(record.parent_pid, {}).get(record.parent_tid)
                if record.pid != record.parent_pid:
                    threads[record.pid] = {}
                threads.setdefault(record.pid, {})[record.tid] = name
            elif isinstance(record, Exit) and (own := threads.get(record.pid)) is not None:
                known = record.tid in own or record.tid == record.pid
                own.pop(record.tid, None)
                if known and not own:
                    del threads[record.pid]


def survivors(records: Sequence[Sideband], census: Census, sampled: Iterable[Sampled]) -> list[Sideband]:
    """Returns those of the records that the living and the `sampled` need, still in time order."""
    sieve, marks = _Sieve(census), _marks(records, sampled)
    for pid, threads in census.threads.items():
        sieve.need(pid, threads)
    for index in reversed(range(len(records))):
        if index in marks:
            sieve.need(*marks[index])
        sieve.sift(index, records[index])
    return [sieve.kept[index] for index in sorted(sieve.kept)]


def _marks(records: Sequence[Sideband], sampled: Iterable[Sampled]) -> Mapping[int, tuple[int, set[int]]]:
    """Maps the index of a process's last record before a sample to that process and its sampled threads."""
    marks: dict[int, tuple[int, set[int]]] = {}
    pids = [getattr(record, "pid", -1) for record in records]
    timeline = Timeline([pid & 0xFFFFFFFF for pid in pids], [record.time for record in records])
    for pid, tid, time in sampled:
        last = timeline.latest(pid, time)
        for pair in np.unique((last << 32 | tid.astype(np.int64))[last >= 0]).tolist():
            marks.setdefault(pair >> 32, (pids[pair >> 32], set()))[1].add(pair & 0xFFFFFFFF)
    return marks


class _Sieve:
    """Goes through the records from the last to the first, and keeps each that something later depends on."""

    def __init__(self, census: Census) -> None:
        #: By index. A record that we make up has a fraction, which puts it just after a real one.
        self.kept: dict[float, Sideband] = {}
        self._census = census
        #: For each process whose address space is needed, the bounds of the ranges that are mapped over before
        #: anything looks at it.
        self._covered: dict[int, list[int]] = {}
        self._unnamed: set[int] = set()  # threads whose name is needed
        self._exits: defaultdict[int, dict[int, tuple[float, Exit]]] = defaultdict(
            dict
        )  # by process and thread
        self._touched: set[int] = set()  # processes that are needed for their own sake, or have a kept record
        #: For a dead process that has so far only passed its mappings on to one child: that child's Fork.
        self._only_child: dict[int, tuple[int, Fork]] = {}

    def need(self, pid: int, tids: Iterable[int] = ()) -> None:
        self._covered[pid] = []
        self._unnamed.update(tids)
        self._touch(pid)

    def sift(self, index: int, record: Sideband) -> None:
        if isinstance(record, Mmap):
            if record.pid in self._covered and _cover(self._covered[record.pid], record):
                self._keep(index, record, record.pid)
        elif isinstance(record, Exit):
            self._exits[record.pid][record.tid] = index, record
        elif isinstance(record, Comm):
            begins = record.exec and self._covered.pop(record.pid, None) is not None
            if begins or record.tid in self._unnamed:
                self._unnamed.discard(record.tid)
                self._keep(index, record, record.tid)
        elif not isinstance(record, Fork):
            self.kept[index] = record
        elif record.time:
            self._sift_fork(index, record)
        elif record.pid in self._covered:
            self.kept[index] = record

    def _sift_fork(self, index: int, fork: Fork) -> None:
        if fork.tid in self._unnamed:
            # With a name of its own, a thread needs nothing of the threads that it descends from.
            self._unnamed.remove(fork.tid)
            self._keep(index, fork, fork.tid)
            if (name := self._census.inherited[index]) is not None:
                self.kept[index + 0.25] = Comm(fork.time, fork.pid, fork.tid, name)
        if fork.pid == fork.parent_pid:
            return
        if (covered := self._covered.pop(fork.pid, None)) is not None:
            self._pass_to_parent(index, fork, covered)
        self._exits.pop(fork.pid, None)  # Any earlier exits are those of another process with this id.

    def _pass_to_parent(self, index: int, fork: Fork, covered: list[int]) -> None:
        parent, child = fork.parent_pid, self._only_child.pop(fork.pid, None)
        if parent in self._touched or parent in self._covered:
            self._keep(index, fork, fork.pid)
            self.need(parent)
            return
        if child:
            # A line of processes that each fork and die would grow for ever, so we skip one that added nothing.
            # Its parent now dies after the later fork, since perf forgets the dead.
            index, fork = child[0], child[1]._replace(parent_pid=parent, parent_tid=parent)
            self._exits[parent] = {parent: (index + 0.5, Exit(fork.time, parent, parent, 0, 0))}
            self.kept[index] = fork
        else:
            self._keep(index, fork, fork.pid)
        self._covered[parent], self._only_child[parent] = covered, (index, fork)

    def _keep(self, index: int, record: Mmap | Comm | Fork, tid: int) -> None:
        """Also keeps the exits that show, the next time, that the record's thread and process are dead."""
        self.kept[index] = record
        self._touch(record.pid)
        if exits := self._exits.get(record.pid):
            last = next(iter(exits))
            self.kept.update(exits[each] for each in (tid, record.pid, last) if each in exits)

    def _touch(self, pid: int) -> None:
        self._touched.add(pid)
        self._only_child.pop(pid, None)


def _cover(covered: list[int], mapping: Mmap) -> bool:
    """Adds a mapping to the bounds of some disjoint ranges, and says whether any of it lay outside them."""
    end = mapping.start + mapping.length
    inside = bisect_right(covered, mapping.start)
    if inside % 2 and end <= covered[inside]:
        return False
    low, high = bisect_left(covered, mapping.start), bisect_right(covered, end)
    covered[low:high] = [mapping.start] * (1 - low % 2) + [end] * (1 - high % 2)
    return True
