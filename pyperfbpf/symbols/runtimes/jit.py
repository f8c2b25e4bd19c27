"""Names of generated code, from the /tmp/perf-PID.map files that runtimes write for perf."""

import os
import re
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np

from pyperfbpf.fields.store import Array
from pyperfbpf.perf.sideband import Mmap
from pyperfbpf.symbols.binaries import files
from pyperfbpf.symbols.history import ancestry, clock
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.lives import Life
from pyperfbpf.symbols.history.spaces import Spaces

_LINE = re.compile(rb"^(?:0x)?([0-9a-fA-F]{1,16}) +(?:0x)?([0-9a-fA-F]{1,16}) +(.+?)\r?\n", re.MULTILINE)
MODULE = "[jit]"
_MAPS_KEPT = 16
_CLOCK_SLACK = 0.1  # seconds by which a file's stamp may lag


def map_path(pid: int) -> str:
    return f"/tmp/perf-{pid}.map"


class JitMap:
    """The lines of one process's map. A map tells no times, so where lines overlap the last one holds."""

    def __init__(self, history: History, pid: int) -> None:
        self.entries = [
            Mmap(0, 0, 0, int(start, 16), int(size, 16), 0, name.decode(errors="surrogateescape"), 0)
            for start, size, name in _LINE.findall(_read(history, pid))
        ]
        self._spaces = Spaces(self.entries)

    def find(self, addresses: Array) -> Array:
        """An index into `entries` for each address, or -1."""
        return self._spaces.find(np.full(len(addresses), len(self.entries) - 1), addresses)


class GeneratedNames:
    """Names generated code for the length of one question.

    Maps grow, so make a new one for each question. Within one, a map that many children share is read once.
    """

    def __init__(self, history: History) -> None:
        self._map_of = lru_cache(maxsize=_MAPS_KEPT)(partial(JitMap, history))

    def at(self, pid: int, makers: tuple[int, ...], addresses: Array) -> list[str | None]:
        """Names addresses from the process's own map, and then from those of the code's `makers`.

        A forked child runs code that only the map of the process that mapped it lists.
        """
        names: list[str | None] = [None] * len(addresses)
        for owner in dict.fromkeys((pid, *makers)):
            if None in names:
                jit = self._map_of(owner)
                found = (jit.entries[i].path if i >= 0 else None for i in jit.find(addresses).tolist())
                names = [old or new for old, new in zip(names, found, strict=True)]
        return names


def makers_of(history: History, mapping: Mmap) -> tuple[int, ...]:
    return ancestry.makers(mapping, history.derived(_ancestors))


def _ancestors(history: History) -> dict[int, list[int]]:
    return ancestry.ancestors(history.records())


def is_python(history: History, mapping: Mmap) -> bool:
    """Whether generated code is the trampolines of -X perf."""
    starts = (_read(history, pid, 64) for pid in makers_of(history, mapping))
    return any(start.split(b" ", 2)[-1].startswith(b"py::") for start in starts)


def _read(history: History, pid: int, size: int = -1) -> bytes:
    if not history.live and not history.machine.may_be_here:
        return b""
    with suppress(OSError):
        if tmp := history.held.jit_folders.get(pid):
            file = files.open_file(f"perf-{tmp[1]}.map", tmp[0].fd, follow=False)
        else:
            file = files.open_file(map_path(pid), follow=False)
        if _is_own(history, pid, os.fstat(file.fd).st_mtime):
            with open(file.fd, "rb", closefd=False) as stream:
                return stream.read(size)
    return b""


def _is_own(history: History, pid: int, stamp: float) -> bool:
    """Whether a map that was last written at `stamp` is this process's.

    Nobody removes these files, so one may be from an earlier or a later process with the same id.
    """
    birth, death = history.derived(History.lives).get(pid, Life())
    if birth and stamp < clock.earliest(history, birth) - _CLOCK_SLACK:
        return False
    return not death or stamp <= clock.latest(history, death) + _CLOCK_SLACK
