"""Names of generated code, from the /tmp/perf-PID.map files that runtimes write for perf."""

import os
from contextlib import suppress

from pyperfbpf.fields.store import Array
from pyperfbpf.perf.sideband import Mmap
from pyperfbpf.symbols.binaries import files
from pyperfbpf.symbols.binaries.files import OpenFile
from pyperfbpf.symbols.history import ancestry, clock, procfs
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.lives import Life, lives
from pyperfbpf.symbols.runtimes.jit_map import JitMap

MODULE = "[jit]"
_CLOCK_SLACK = 0.1  # seconds by which a file's stamp may lag


def map_path(pid: int) -> str:
    return f"/tmp/perf-{pid}.map"


def map_of(history: History, pid: int) -> JitMap:
    """Returns a process's map as it is now. It is empty if there is none, or if it is another process's."""
    if file := _open(history, pid):
        with suppress(OSError):
            known: JitMap = history.jit_maps.get(pid) or JitMap()
            history.jit_maps[pid] = known = known.updated(file)
            return known
    return JitMap()


def names_at(history: History, pid: int, makers: tuple[int, ...], addresses: Array) -> list[str | None]:
    """Names addresses from the process's own map, and then from those of the code's `makers`.

    A forked child runs code that only the map of the process that mapped it lists.
    """
    names: list[str | None] = [None] * len(addresses)
    for owner in dict.fromkeys((pid, *makers)):
        if None in names:
            jit = map_of(history, owner)
            found = (jit.names[i] if i >= 0 else None for i in jit.find(addresses).tolist())
            names = [old or new for old, new in zip(names, found, strict=True)]
    return names


def makers_of(history: History, mapping: Mmap) -> tuple[int, ...]:
    return ancestry.makers(mapping, history.derived(_ancestors))


def _ancestors(history: History) -> dict[int, list[int]]:
    return ancestry.ancestors(history.records())


def is_python(history: History, mapping: Mmap) -> bool:
    """Whether generated code is the trampolines of -X perf."""
    maps = (_open(history, pid) for pid in makers_of(history, mapping))
    starts = (os.pread(file.fd, 64, 0) for file in maps if file)
    return any(start.split(b" ", 2)[-1].startswith(b"py::") for start in starts)


def _open(history: History, pid: int) -> OpenFile | None:
    if not history.live and not history.machine.may_be_here:
        return None
    with suppress(OSError):
        if tmp := history.held.jit_folders.get(pid):
            file = files.open_file(f"perf-{tmp[1]}.map", tmp[0].fd, follow=False)
        elif not history.live and _still_runs(history, pid):
            # In a container, it has a /tmp and an id of its own.
            file = files.open_file(f"/proc/{pid}/root{map_path(procfs.innermost_pid(pid))}", follow=False)
        else:
            file = files.open_file(map_path(pid), follow=False)
        if _is_own(history, pid, os.fstat(file.fd).st_mtime):
            return file
    return None


def _still_runs(history: History, pid: int) -> bool:
    """Whether the process that has this id now had it at the end of a loaded recording, and we may look into it."""
    started = procfs.started(pid)
    return started is not None and started <= clock.latest(history, 0) and os.path.exists(f"/proc/{pid}/root")


def _lives(history: History) -> dict[int, Life]:
    return lives(history.records())


def _is_own(history: History, pid: int, stamp: float) -> bool:
    """Whether a map that was last written at `stamp` is this process's.

    Nobody removes these files, so one may be from an earlier or a later process with the same id.
    """
    birth, death = history.derived(_lives).get(pid, Life())
    if birth and stamp < clock.earliest(history, birth) - _CLOCK_SLACK:
        return False
    return not death or stamp <= clock.latest(history, death) + _CLOCK_SLACK
