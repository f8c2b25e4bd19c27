"""What a recording knows besides its samples: who had what mapped, and under which name, at each time."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from operator import attrgetter
from typing import Any, TypeVar

from pyperfbpf.fields.store import Array, Machine, Mask
from pyperfbpf.perf.sideband import CgroupName, Mmap, Sideband
from pyperfbpf.symbols import files, procfs, vdso
from pyperfbpf.symbols.elf import Elf
from pyperfbpf.symbols.files import Identity, OpenFile
from pyperfbpf.symbols.labels import mend_labels
from pyperfbpf.symbols.survivors import Life, ancestors, lives, survivors
from pyperfbpf.symbols.timeline import ThreadNames

T = TypeVar("T")


class History:
    """Adding is cheap, and safe while another thread asks. Indexes are built when names are first wanted."""

    def __init__(self, machine: Machine, *, live: bool = False) -> None:
        self.machine = machine
        self.live = live
        self.cgroups: dict[int, str] = {}
        #: When a loaded file was written. A binary that has no build id and is newer gives no names.
        self.written: float | None = None
        #: The wall time at which a loaded file's clock read 0, if it says; and its last sample's time.
        self.epoch: float | None = None
        self.last_sample = 0
        #: The binaries of a live recording, held open.
        self.pins: dict[Identity, OpenFile] = {}
        #: For processes with generated code and a /tmp of their own: that folder, and their own id.
        self.jit_folders: dict[int, tuple[OpenFile, int]] = {}
        #: What has been read from binaries, for those who read them.
        self.binaries: dict[Identity, Any] = {}
        self._records: list[Sideband] = []
        self._build_ids: dict[str, bytes] = {}
        self._found_ids: dict[Identity, bytes] = {}
        self._jit_pids: set[int] = set()
        self._earlier_lives: dict[int, Life] = {}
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
            elif self.live and isinstance(record, Mmap) and record.pid > 0 and files.is_code(record):
                record = self._pin(record)
            added.append(record)
        if added:
            with self._lock:
                self._records += added
                self._derived = {}
        return added

    def add_build_ids(self, build_ids: Mapping[str, bytes]) -> None:
        """Build ids by path, for the mappings whose records have none."""
        with self._lock:
            self._build_ids.update(build_ids)
            self._derived = {}

    def records(self) -> list[Sideband]:
        """In time order, with every build id that is known."""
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

    def successor(self, time: int) -> History:
        """A history for samples from `time` on, without what had died or been mapped over by then."""
        records = mend_labels(self.records())
        heir = History(self.machine, live=self.live)
        heir._records = survivors([r for r in records if r.time < time])
        heir._records += (r for r in records if r.time >= time)
        mappings = [r for r in heir._records if isinstance(r, Mmap)]
        mapped, pids = set(map(files.identity, mappings)), {mapping.pid for mapping in mappings}
        pids.update(*ancestors(heir._records).values())
        heir.cgroups, heir.written = dict(self.cgroups), self.written
        heir.epoch, heir.last_sample = self.epoch, self.last_sample
        heir.pins = {key: file for key, file in self.pins.copy().items() if key in mapped}
        heir.binaries = {key: binary for key, binary in self.binaries.copy().items() if key in mapped}
        heir.jit_folders = {pid: place for pid, place in self.jit_folders.copy().items() if pid in pids}
        heir._earlier_lives = {pid: life for pid, life in self.lives().items() if pid in pids}
        return heir

    def lives(self) -> dict[int, Life]:
        """By process id. A successor remembers those that began before it."""
        return lives(self.records(), self._earlier_lives)

    def comm(self, tid: Array, time: Array) -> tuple[Array, Mask]:
        """Each thread's name at its time, and where that is unknown."""
        return self.derived(_thread_names).at(tid, time)

    def derived(self, build: Callable[[History], T]) -> T:
        """`build(self)`, remembered until records are added."""
        derived = self._derived
        if build not in derived:
            derived[build] = build(self)
        result: T = derived[build]
        return result

    def _pin(self, mapping: Mmap) -> Mmap:
        """Holds a mapping's file open, and gives the record the build id that the kernel did not."""
        if files.may_be_generated(mapping.path):
            self._pin_jit_folder(mapping.pid)
        if mapping.path == vdso.NAME and vdso.is_64_bit(mapping):
            return mapping._replace(build_id=vdso.build_id())
        if not files.is_file(mapping.path):
            return mapping
        key = files.identity(mapping)
        if key in self._found_ids:
            known = mapping._replace(build_id=self._found_ids[key])
            if self._is_pinned(known):  # which also keeps its inode from being reused
                return known
        elif self._is_pinned(mapping):
            return mapping
        with suppress(OSError):
            if file := files.open_mapped(mapping, live=True):
                if not mapping.build_id and (build_id := Elf(file.fd).build_id[:20]):
                    self._found_ids[key] = build_id
                    mapping = mapping._replace(build_id=build_id)
                # Without a build id, a file that was written over has the identity of its former self.
                if (mapping.build_id or key not in self.pins) and (held := files.pin(file)):
                    self.pins[files.identity(mapping)] = held
        return mapping

    def _is_pinned(self, mapping: Mmap) -> bool:
        file = self.pins.get(files.identity(mapping))
        return file is not None and file.unchanged()

    def _pin_jit_folder(self, pid: int) -> None:
        if pid in self._jit_pids:
            return
        self._jit_pids.add(pid)
        with suppress(OSError):
            folder = OpenFile(os.open(f"/proc/{pid}/root/tmp", os.O_PATH | os.O_DIRECTORY))
            inner = procfs.innermost_pid(pid)
            ours = inner == pid and os.path.samestat(os.fstat(folder.fd), os.stat("/tmp"))
            if not ours and (held := files.pin(folder)):
                self.jit_folders[pid] = held, inner


def _thread_names(history: History) -> ThreadNames:
    return ThreadNames(history.records())
