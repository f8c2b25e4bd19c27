"""Whom to sample."""

from __future__ import annotations

import operator
import os
import subprocess
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, SupportsIndex

from pyperfbpf.errors import TargetError
from pyperfbpf.live.named import Named
from pyperfbpf.perf.cpus import parse_cpus

Text = str | bytes | os.PathLike[str]
Stream = int | IO[Any] | None

_MAX_ID = (1 << 31) - 1


class Command:
    """A program to start, sampled from its exec on, with every thread and child.

    The arguments are those of `subprocess.Popen`. A stream is a file, a descriptor, `subprocess.DEVNULL` or,
    for stderr, `subprocess.STDOUT`; by default the command has ours.
    """

    def __init__(
        self,
        argv: Sequence[Text],
        env: Mapping[str, str] | None = None,
        cwd: Text | None = None,
        stdin: Stream = None,
        stdout: Stream = None,
        stderr: Stream = None,
    ) -> None:
        if isinstance(argv, str | bytes | os.PathLike) or not isinstance(argv, Iterable):
            raise TargetError(f"a command is a list, such as ['ls', '-l'], not {argv!r:.60}.")
        self._argv = [_text(argument, "an argument") for argument in argv]
        if not self._argv:
            raise TargetError("the command is empty. Name a program to run.")
        if not isinstance(env, Mapping | None):
            raise TargetError(f"env is a dict of names and values, not {type(env).__name__}.")
        self._env = env and {_text(k, "a name in env"): _text(v, f"env[{k!r}]") for k, v in env.items()}
        if any("=" in name for name in self._env or ()):
            raise TargetError("a name in env cannot hold `=`.")
        self._cwd = None if cwd is None else _text(cwd, "cwd")
        self._streams = (stdin, stdout, stderr)
        if subprocess.PIPE in self._streams:
            raise TargetError(
                "nobody could read a subprocess.PIPE here. Pass a file, or one end of os.pipe()."
            )

    def __repr__(self) -> str:
        return f"Command({self._argv!r})"


class Process:
    """A running process, by default this one: every thread, present and future, and its later children."""

    def __init__(self, pid: int | None = None) -> None:
        self._pid = None if pid is None else _id(pid, "process")

    def __repr__(self) -> str:
        return f"Process({self._pid or ''})"


class Thread:
    """One running thread, by its `native_id`; by default the one that makes this."""

    def __init__(self, tid: int | None = None) -> None:
        self._tid = threading.get_native_id() if tid is None else _id(tid, "thread")

    def __repr__(self) -> str:
        return f"Thread({self._tid})"


class Cgroup:
    """Everything in a cgroup and below it. `path` is its folder, or its name as /proc/PID/cgroup has it."""

    def __init__(self, path: Text) -> None:
        self._path = _text(path, "a cgroup's path")

    def __repr__(self) -> str:
        return f"Cgroup({self._path!r})"


class System:
    """Everything on some CPUs, given as numbers or as in "0-3,8"; by default on all that are online."""

    def __init__(self, cpus: Iterable[int] | str | int | None = None) -> None:
        if isinstance(cpus, Iterable) and not isinstance(cpus, str):
            cpus = ",".join(map(str, cpus))
        self._cpus = None if cpus is None else parse_cpus(str(cpus))

    def __repr__(self) -> str:
        return f"System({self._cpus or ''})"


Target = Command | Process | Thread | Cgroup | System | Named


def _text(value: Text, what: str) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise TargetError(f"{what} is a string or a path, not {value!r:.60}.")
    text = os.fsdecode(value)
    if "\0" in text:
        raise TargetError(f"{what} cannot hold a NUL character.")
    return text


def _id(value: object, kind: str) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, SupportsIndex)
        or not 0 < operator.index(value) <= _MAX_ID
    ):
        raise TargetError(f"a {kind}'s id is a positive int, not {value!r:.60}.")
    return operator.index(value)
