"""What a recording knows besides its samples: who had what mapped, and under which name, at each time."""

from __future__ import annotations

import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from operator import attrgetter
from time import monotonic_ns, time_ns
from typing import Any, TypeVar

from pyperfbpf.fields.read import times_of
from pyperfbpf.fields.store import Array, Machine, Mask, Store
from pyperfbpf.perf.sideband import CgroupName, Exit, Mmap, PythonCode, Sideband
from pyperfbpf.symbols.binaries.binary import Binary
from pyperfbpf.symbols.history import procfs
from pyperfbpf.symbols.history.heap_and_stack import mend_heap_and_stack
from pyperfbpf.symbols.history.held_files import HeldFiles
from pyperfbpf.symbols.history.mappings import Identity, identity, is_code
from pyperfbpf.symbols.history.survivors import Census, Sampled, survivors
from pyperfbpf.symbols.history.timeline import ThreadNames

K = TypeVar("K")
T = TypeVar("T")


class History:
    """The side-band records of a recording, and the indexes that are built from them.

    Adding records is cheap, and is safe while another thread asks for names. An index is built when it is
    first wanted.
    """

    def __init__(self, machine: Machine, *, live: bool = False) -> None:
        self.machine = machine
        self.live = live
        self.cgroups: dict[int, str] = {}
        #: Python's code objects, by their hashes.
        self.python: dict[int, PythonCode] = {}
        #: When a loaded file was written. A binary that has no build id and is newer gives no names.
        self.written: float | None = None
        #: The wall time at which a loaded file's clock read 0, if the file says so.
        self.epoch: float | None = None
        #: The time of a loaded file's last sample.
        self.last_sample = 0
        self.held = HeldFiles()
        #: The binaries that have been read so far. `BinaryFinder` fills this in.
        self.binaries: dict[Identity, Binary] = {}
        #: The JIT maps that have been read so far, by process. `runtimes.jit` fills this in.
        self.jit_maps: dict[int, Any] = {}
        self._records: list[Sideband] = []
        self._build_ids: dict[str, bytes] = {}
        self._derived: dict[Callable[[History], Any], Any] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._records)

    def add(self, records: Iterable[Sideband]) -> list[Sideband]:
        """Returns the records as they were added, with the build ids that were found for them."""
        added = []
        for record in records:
            if isinstance(record, CgroupName):
                self.cgroups[record.id] = record.path
            elif isinstance(record, PythonCode):
                if self.python.setdefault(record.hash, record) is not record:
                    continue
            elif self.live and isinstance(record, Mmap) and record.pid > 0 and is_code(record):
                record = self.held.hold(record)
            added.append(record)
        if added:
            with self._lock:
                self._records += added
                self._derived = {}
        return added

    def add_build_ids(self, build_ids: Mapping[str, bytes]) -> None:
        """Takes build ids by path, for the mappings whose own records have none."""
        with self._lock:
            self._build_ids.update(build_ids)
            self._derived = {}

    def records(self) -> list[Sideband]:
        """Returns the records in time order, with every build id that is known filled in."""
        with self._lock:
            records = sorted(self._records, key=attrgetter("time"))
        if not self._build_ids:
            return records
        inodes = defaultdict(set)
        for record in records:
            if isinstance(record, Mmap) and record.inode:
                inodes[record.path].add(record.inode)
        for index, record in enumerate(records):
            # perf reads build ids when it ends, so they say nothing of a path that was several files.
            if isinstance(record, Mmap) and not record.build_id and len(inodes[record.path]) < 2:
                path = procfs.KERNEL if record.path.startswith(procfs.KERNEL) else record.path
                if build_id := self._build_ids.get(path):
                    records[index] = record._replace(build_id=build_id)
        return records

    def added_since(self, count: int) -> list[Sideband]:
        """Returns all but the first `count` records, in the order in which they were added."""
        with self._lock:
            return self._records[count:]

    def successor(self, time: int, sampled: Iterable[Store] = ()) -> History:
        """Returns a history with only what is needed by samples from `time` on, and by those in `sampled`."""
        records = mend_heap_and_stack(self.records())
        cut = bisect_left(records, time, key=attrgetter("time"))
        past, census = records[:cut], Census(records[:cut])
        rows = (
            Sampled(store.flat("pid"), store.flat("tid" if "tid" in store.arrays else "pid"), times_of(store))
            for store in sampled
            if "pid" in store.arrays
        )
        heir = History(self.machine, live=self.live)
        heir._records = survivors(past, census, rows) + records[cut:]
        if self.live:
            heir._records += _lost_exits(census, records[cut:])
        heir.cgroups, heir.written = dict(self.cgroups), self.written
        heir.python = dict(self.python)
        heir.epoch, heir.last_sample = self.epoch, self.last_sample
        # What was read from a file outlasts its last mapping by one history, since programs are run again.
        mapped = {identity(record) for record in records if isinstance(record, Mmap) and is_code(record)}
        heir.held.binaries = {key: file for key, file in self.held.binaries.copy().items() if key in mapped}
        pids = {getattr(record, "pid", -1) for record in heir._records}
        heir.held.jit_folders = {pid: tmp for pid, tmp in self.held.jit_folders.copy().items() if pid in pids}
        # These are shared and not copied, since earlier samples may be named only after this.
        heir.binaries, heir.jit_maps = _narrow(self.binaries, mapped), _narrow(self.jit_maps, pids)
        return heir

    def keep_python(self, ids: Container[int]) -> None:
        """Forgets all code objects but those with these ids."""
        with self._lock:
            self.python = {key: code for key, code in self.python.items() if code.id in ids}
            self._records = [r for r in self._records if not isinstance(r, PythonCode) or r.id in ids]

    def times(self) -> tuple[float, float | None, int]:
        """Returns `written`, `epoch` and `last_sample` as a file would have them, if it were written now."""
        if self.written is not None:
            return self.written, self.epoch, self.last_sample
        # In this order, no mapping seems older than its file.
        own, wall = monotonic_ns() / 1e9, time_ns() / 1e9
        return wall, wall - own, 0

    def __reduce__(self) -> tuple[Callable[..., History], tuple[object, ...]]:
        return restored, (self.machine, self.records(), *self.times())

    def comm(self, tid: Array, time: Array) -> tuple[Array, Mask]:
        """Returns each thread's name at its time, and a mask of those that are unknown."""
        return self.derived(_thread_names).at(tid, time)

    def derived(self, build: Callable[[History], T]) -> T:
        """Returns `build(self)`, which is remembered until records are added."""
        derived = self._derived
        if build not in derived:
            derived[build] = build(self)
        result: T = derived[build]
        return result


def _narrow(cache: dict[K, T], wanted: set[K]) -> dict[K, T]:
    for key in cache.copy().keys() - wanted:
        cache.pop(key, None)
    return cache


def _lost_exits(census: Census, later: Iterable[Sideband]) -> Iterator[Exit]:
    """Makes up exits for the processes that are gone without one, whose records would otherwise stay for ever."""
    seen = {record.pid for record in later if isinstance(record, Exit)}
    for pid, threads in census.threads.items():
        if pid > 0 and pid not in seen and not procfs.exists(pid):
            yield from (Exit(monotonic_ns(), pid, tid, 0, 0) for tid in {pid, *threads})


def restored(
    machine: Machine, records: Iterable[Sideband], written: float, epoch: float | None, last_sample: int
) -> History:
    """Makes a history from what was saved of one. It finds binaries by their paths and build ids."""
    history = History(machine)
    history.written, history.epoch, history.last_sample = written, epoch, last_sample
    history.add(records)
    return history


def _thread_names(history: History) -> ThreadNames:
    return ThreadNames(history.records())
