"""Which files of code the sampled processes have mapped now, as far as the side-band records tell."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from operator import attrgetter

from pyperfbpf.perf.sideband import Comm, Exit, Fork, Mmap, Sideband
from pyperfbpf.symbols.history.mappings import is_code, is_file


class MappedCode:
    """This only guides which tables are loaded and released. A mistake here costs time, and never a wrong frame."""

    def __init__(self) -> None:
        #: For each process. A forked child shares its parent's tuple until either maps something.
        self._mappings: dict[int, tuple[Mmap, ...]] = {}
        self._leaving: set[int] = set()

    def add(self, records: Iterable[Sideband]) -> list[Mmap]:
        """Returns the new mappings of files of code."""
        added = []
        for record in sorted(records, key=attrgetter("time")):
            if isinstance(record, Mmap) and record.pid > 0 and is_code(record):
                end, old = record.start + record.length, self._mappings.get(record.pid, ())
                new = [record] if is_file(record.path) else []
                left = [m for m in old if not (record.start <= m.start + m.length // 2 < end)]
                if new or len(left) < len(old):
                    self._mappings[record.pid] = (*left, *new)
                added += new
            elif isinstance(record, Fork) and record.pid != record.parent_pid:
                self._mappings[record.pid] = self._mappings.get(record.parent_pid, ())
            elif isinstance(record, Comm) and record.exec:
                self._mappings.pop(record.pid, None)
            elif isinstance(record, Exit) and record.pid == record.tid:
                self._leaving.add(record.pid)
        return added

    def forget_the_dead(self) -> None:
        """A process can outlive its main thread, so the record of that thread's exit is not enough."""
        for pid in [pid for pid in self._leaving if not os.path.exists(f"/proc/{pid}")]:
            self._leaving.remove(pid)
            self._mappings.pop(pid, None)

    def __iter__(self) -> Iterator[tuple[int, Mmap]]:
        """Yields each mapping with one of the processes that have it, the youngest first."""
        seen = set()
        for pid, mappings in reversed(self._mappings.items()):
            if id(mappings) not in seen:
                seen.add(id(mappings))
                yield from ((pid, mapping) for mapping in reversed(mappings))
