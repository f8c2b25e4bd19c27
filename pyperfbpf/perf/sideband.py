"""The records that say what samples mean: mappings, names, births and deaths.

`time` is 0 for what was already so when sampling began. Text is decoded with `os.fsdecode`.
"""

from __future__ import annotations

from typing import NamedTuple

from pyperfbpf._native import lib


class Mmap(NamedTuple):
    """A process mapped a file, or anonymous memory, at a range of addresses."""

    time: int
    pid: int  # -1 for the kernel and its modules
    tid: int
    start: int
    length: int
    offset: int
    path: str
    prot: int
    flags: int = 0
    build_id: bytes = b""
    device: int = 0  # with `inode`, where there is no build id
    inode: int = 0


class Comm(NamedTuple):
    """A thread got a new name. With `exec`, that is because its process began another program."""

    time: int
    pid: int
    tid: int
    name: str
    exec: bool = False


class Fork(NamedTuple):
    """A thread or a process was born. It is a new process if `pid` differs from `parent_pid`."""

    time: int
    pid: int
    tid: int
    parent_pid: int
    parent_tid: int


class Exit(NamedTuple):
    """A thread ended."""

    time: int
    pid: int
    tid: int
    parent_pid: int
    parent_tid: int


class CgroupName(NamedTuple):
    """The path that belongs to a cgroup's id."""

    time: int
    id: int
    path: str


class PythonCode(NamedTuple):
    """A code object of CPython. The kernel side sends these; `hash` is of all that follows it."""

    time: int
    hash: int
    name: str
    file: str
    first_line: int
    minor: int  # of the version of Python, on which the form of `lines` depends
    lines: bytes

    @property
    def id(self) -> int:
        """As much of the hash as a frame has room for."""
        return self.hash >> int(lib.PPB_PYTHON_ID_SHIFT)


Sideband = Mmap | Comm | Fork | Exit | CgroupName | PythonCode
