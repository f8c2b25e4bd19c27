"""Uprobes, as perf events: the kernel removes them with their descriptors, however we end."""

from __future__ import annotations

import contextlib
import errno
import mmap
import os
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pyperfbpf._native import ffi
from pyperfbpf.errors import Error, PrivilegeError, TargetError, UnsupportedError, printable
from pyperfbpf.live.system import forks, threads
from pyperfbpf.perf.attr import Attr
from pyperfbpf.perf.cpus import online_cpus
from pyperfbpf.perf.syscall import open_event, set_bpf
from pyperfbpf.privileges import CAP_SYS_ADMIN, refusal_advice

_PMU = Path("/sys/bus/event_source/devices/uprobe/type")
_ENOTSUPP = 524  # the kernel's own, which errno lacks


class Site(NamedTuple):
    """An instruction to probe, and the name of the BPF program to run there."""

    path: str
    offset: int
    program: str
    # None is every process that maps the file. Children have no other way: the kernel cannot hand such an
    # event down, since it would read the file's name from the forking process's memory.
    pid: int | None
    function: str  # for messages


_Key = tuple[int, int, int, str, int | None]


class Uprobes:
    """One gate's probes. Profilers that want the same site share a probe, so that a call counts once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._descriptors: dict[_Key, int] = {}
        self._users: Counter[_Key] = Counter()
        forks.in_children(self, Uprobes._after_fork)

    @contextlib.contextmanager
    def attach(self, sites: Sequence[Site], programs: Mapping[str, int]) -> Iterator[None]:
        """Attaches in the order given, and detaches in the reverse."""
        with contextlib.ExitStack() as stack:
            for site in sites:
                try:
                    stack.callback(self._drop, self._add(site, programs[site.program]))
                except OSError as error:
                    raise _explain(error, site) from None
            yield

    def _add(self, site: Site, program: int) -> _Key:
        status = os.stat(site.path)
        key = (status.st_dev, status.st_ino, site.offset, site.program, site.pid)
        with self._lock:
            if key not in self._descriptors:
                self._descriptors[key] = _open(site, program)
            self._users[key] += 1
        return key

    def _drop(self, key: _Key) -> None:
        with self._lock:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key]
                if key in self._descriptors:
                    os.close(self._descriptors.pop(key))

    def _after_fork(self) -> None:
        """A child's copies of the descriptors would keep the probes in place after we have closed ours."""
        self._lock = threading.Lock()
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])


def _open(site: Site, program: int) -> int:
    if not _PMU.exists():
        raise UnsupportedError(
            "a gate on a function needs uprobes, and this kernel lacks CONFIG_UPROBE_EVENTS."
        )
    path = ffi.new("char[]", os.fsencode(site.path))
    attr = Attr(int(_PMU.read_text()), config1=int(ffi.cast("uintptr_t", path)), config2=site.offset)
    # The kernel looks at an instruction when it first plants a breakpoint there, and says nothing if that is
    # at a later exec. A mapping of our own makes it refuse now.
    with open(site.path, "rb") as file, mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ):
        # The program runs on every CPU, whichever the event is for.
        fd = open_event(attr, -1, online_cpus()[0]) if site.pid is None else _open_in(site.pid, attr)
    try:
        set_bpf(fd, program)
    except OSError:
        os.close(fd)
        raise
    return fd


def _open_in(pid: int, attr: Attr) -> int:
    """A probe on any living thread serves all that share its memory. The main thread may have exited."""
    for tid in threads.living_threads(pid):
        with contextlib.suppress(ProcessLookupError):
            return open_event(attr, tid, -1)
    raise ProcessLookupError(errno.ESRCH, os.strerror(errno.ESRCH))


def _explain(error: OSError, site: Site) -> Error:
    start = f"cannot probe `{printable(site.function)}` in {printable(site.path)}"
    if error.errno in (errno.EACCES, errno.EPERM):
        advice = refusal_advice("Run as root.", CAP_SYS_ADMIN)
        return PrivilegeError(f"{start}: uprobes need CAP_SYS_ADMIN. {advice}")
    if error.errno == errno.EMFILE:
        return PrivilegeError(f"{start}: each probe takes a file descriptor. Raise `ulimit -n`.")
    if error.errno in (_ENOTSUPP, errno.ENOEXEC):
        return UnsupportedError(
            f"{start}: the kernel cannot step over the instruction at file offset {site.offset:#x}. "
            "Gate a caller of it instead."
        )
    if error.errno == errno.ESRCH:
        return TargetError(f"{start}: process {site.pid} has exited.")
    return TargetError(f"{start}: {error.strerror}.")
