"""What each process had mapped at each time, across fork and exec."""

from collections.abc import Iterable, Iterator

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.fields.store import Array
from pyperfbpf.perf.pointers import pointer
from pyperfbpf.perf.sideband import Comm, Fork, Mmap, Sideband
from pyperfbpf.symbols.history.heap_and_stack import mend_heap_and_stack
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.mappings import is_code
from pyperfbpf.symbols.history.timeline import Timeline

_END_OF_MEMORY = 2**64 - 1


def groups(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct key, with the indices that have it."""
    order = np.argsort(keys, kind="stable")
    distinct, firsts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, firsts[1:]), strict=False)


class Spaces:
    """An index that finds the mapping of an address, in any process and at any time.

    Each fork, exec and mmap is a change, and changes are numbered in time order. A state is a process's
    address space just after a change, and has that change's number. The kernel records no munmap, so a
    mapping lasts until another covers it.
    """

    def __init__(self, records: Iterable[Sideband]) -> None:
        #: The mapping that each change made, or None for a fork or an exec.
        self.mappings: list[Mmap | None] = []
        latest: dict[int, int] = {}
        before, pids, times = [], [], []
        for record in records:
            if isinstance(record, Mmap) and record.pid >= 0:
                before.append(latest.get(record.pid, -1))
            elif isinstance(record, Fork) and record.pid != record.parent_pid and record.time:
                before.append(latest.get(record.parent_pid, -1))
            elif isinstance(record, Comm) and record.exec:
                before.append(-1)
            else:
                continue
            latest[record.pid] = len(self.mappings)
            self.mappings.append(record if isinstance(record, Mmap) else None)
            pids.append(record.pid & 0xFFFFFFFF)
            times.append(record.time)
        self.pids = np.array(pids, np.uint32)
        self._timeline = Timeline(pids, times)
        self.starts = np.array([m.start if m else 0 for m in self.mappings], np.uint64)
        ends = np.array([min(m.start + m.length, _END_OF_MEMORY) if m else 0 for m in self.mappings], "u8")
        # Asked for the values alone, np.unique imports numpy.ma, which takes longer than all of this.
        self.bounds, _ = np.unique(np.concatenate([self.starts, ends]), return_counts=True)
        self._bounds = pointer("uint64_t", self.bounds)
        tree = lib.ppb_spaces_new(
            before, pointer("uint64_t", self.starts), pointer("uint64_t", ends), len(before),
            self._bounds, len(self._bounds),
        )  # fmt: skip
        if not tree:
            raise MemoryError
        self.tree = ffi.gc(tree, lib.ppb_spaces_free)

    def states(self, pid: Array, time: Array) -> Array:
        """The state of each process at its time; -1 where nothing is known of it."""
        return self._timeline.latest(pid, time)

    def find(self, states: Array, addresses: Array) -> Array:
        """The change that mapped each address, or -1."""
        found = np.empty(len(states), np.int64)
        lib.ppb_spaces_find_all(
            self.tree, pointer("int64_t", states), pointer("uint64_t", addresses), len(found),
            pointer("int64_t", found),
        )  # fmt: skip
        return found


def all_spaces(history: History) -> Spaces:
    """Indexes every mapping, of code and of data."""
    return Spaces(mend_heap_and_stack(history.records()))


def code_spaces(history: History) -> Spaces:
    """Indexes the mappings of code alone.

    Those change seldom, so that most samples of a process share a state, and their equal stacks are seen to
    be equal.
    """
    return Spaces(r for r in history.records() if not isinstance(r, Mmap) or is_code(r))
