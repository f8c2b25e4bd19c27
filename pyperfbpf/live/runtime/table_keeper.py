"""Decides when a file's table of unwinding rules is loaded, and when it is released."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pyperfbpf.errors import BpfError
from pyperfbpf.live.runtime.mapped_code import MappedCode
from pyperfbpf.live.runtime.rule_tables import VDSO, FileKey, RuleTables
from pyperfbpf.perf.sideband import Mmap, Sideband
from pyperfbpf.symbols.binaries import files
from pyperfbpf.symbols.history import vdso
from pyperfbpf.symbols.history.mapped_files import paths_in_process
from pyperfbpf.symbols.history.mappings import Identity, identity, plain_path

#: A table goes when two sweeps in a row find it unused, so a program that is run over and over keeps its own.
SWEEP_SECONDS = 1.0


@dataclass
class _Table:
    """What the keeper knows of a loaded table."""

    #: Unlinking a file changes its key, and may leave this as the only way to it.
    pin: files.OpenFile | None
    #: How mapping records name the file. A table that was loaded ahead has none until the file is mapped.
    names: set[Identity] = field(default_factory=set)
    was_unused: bool = False


class TableKeeper:
    """If `eager`, it loads a table as soon as a file is mapped. Otherwise it waits until a walk wants one.

    Any thread may call `remember`, and one at a time the rest. A table is stored under the key of the very file
    that it was built from, so opening the wrong file can never give a wrong rule.
    """

    def __init__(self, tables: RuleTables, *, eager: bool) -> None:
        self._tables, self._eager = tables, eager
        self._mapped = MappedCode()
        self._records: deque[Sequence[Sideband]] = deque()
        self._kept: dict[FileKey, _Table] = {}
        self._tried: set[Identity] = set()
        self._inodes: dict[Mmap, int] = {}
        self._given_up: set[FileKey] = set()  # until the next sweep, or the next mapping
        self._too_large: set[FileKey] = set()  # until a table is released
        self._swept_at = time.monotonic()
        #: The paths of the files that there was no room for.
        self.refused: dict[str, None] = {}
        if vdso.image():
            image = files.memory_file(vdso.image())
            tables.load(VDSO, image.fd)

    def remember(self, records: Sequence[Sideband]) -> None:
        self._records.append(records)

    def load_ahead(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._load([path], path)

    def update(self, wanted: Iterable[FileKey]) -> None:
        """Acts on the records that have come, and on the keys for which walks have found no table."""
        records = [record for _ in range(len(self._records)) for record in self._records.popleft()]
        if added := self._mapped.add(records):
            self._given_up.clear()
        for key in wanted:
            if key not in self._tables and key not in self._given_up and key not in self._too_large:
                self._find(key)
        for mapping in added if self._eager else ():
            if identity(mapping) not in self._tried:
                self._tried.add(identity(mapping))
                self._load_mapped(mapping.pid, mapping)
        if time.monotonic() - self._swept_at >= SWEEP_SECONDS:
            self._sweep()

    def _find(self, key: FileKey) -> None:
        for pid, mapping in self._mapped:
            if self._inode(pid, mapping) == key.inode and self._load_mapped(pid, mapping, key):
                return
        for old, table in list(self._kept.items()):
            if (
                old.inode == key.inode
                and table.pin
                and (new := self._load([f"/proc/self/fd/{table.pin.fd}"], "", key))
            ):
                new.names |= table.names
                return
        self._given_up.add(key)

    def _inode(self, pid: int, mapping: Mmap) -> int:
        """A record that has a build id has no inode number."""
        if not mapping.inode and mapping not in self._inodes:
            self._inodes[mapping] = 0
            for path in _paths(pid, mapping):
                with suppress(OSError):
                    self._inodes[mapping] = os.stat(path).st_ino
                    break
        return (mapping.inode or self._inodes[mapping]) % 2**32

    def _load_mapped(self, pid: int, mapping: Mmap, key: FileKey | None = None) -> bool:
        if table := self._load(_paths(pid, mapping), plain_path(mapping.path), key):
            table.names.add(identity(mapping))
        return table is not None or key in self._too_large

    def _load(self, paths: Iterable[str], name: str, wanted: FileKey | None = None) -> _Table | None:
        """Returns the table of the first file that opens and, if a key is wanted, has that key."""
        for path in paths:
            try:
                file = files.open_file(path)
            except OSError:
                continue
            key = FileKey.of(os.fstat(file.fd))
            if key in self._too_large or wanted not in (None, key):
                continue
            if key not in self._kept:
                try:
                    fits = self._tables.load(key, file.fd)
                except BpfError:  # A walk that needs the table will ask for it again.
                    return None
                if not fits:
                    self._too_large.add(key)
                    self.refused[name or os.path.realpath(path)] = None
                    return None
                self._kept[key] = _Table(files.pin(file))
            return self._kept[key]
        return None

    def _sweep(self) -> None:
        self._mapped.forget_the_dead()
        mappings = {mapping for _, mapping in self._mapped}
        used = set(map(identity, mappings))
        for key, table in list(self._kept.items()):
            unused = bool(table.names) and not table.names & used
            if unused and table.was_unused:
                self._tables.release(key)
                self._too_large.clear()
                del self._kept[key]
            table.was_unused = unused
        self._tried &= used
        self._inodes = {mapping: inode for mapping, inode in self._inodes.items() if mapping in mappings}
        self._given_up.clear()
        self._swept_at = time.monotonic()


def _paths(pid: int, mapping: Mmap) -> list[str]:
    """`pid` has the mapping now, though the record may be of its parent."""
    through_link, through_root, program = paths_in_process(mapping._replace(pid=pid, tid=pid))
    return [through_link, through_root, plain_path(mapping.path), program]
