"""Processes and threads as /proc lists them."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pyperfbpf.errors import TargetError, UnsupportedError

_LISTINGS = 8
_LONGEST_WAIT_SECONDS = 0.1
_CLONE_NANOSECONDS = 300_000


def process_of(tid: int, kind: str) -> int:
    if _link("/proc/self") != str(os.getpid()):
        raise TargetError(
            "/proc belongs to another pid namespace, so its ids are not ours. Mount a new one, as "
            "`unshare --mount-proc` does."
        )
    for line in _read(f"/proc/{tid}/status").split(b"\n"):
        if line.startswith(b"Tgid:"):
            return int(line.split()[1])
    raise TargetError(f"there is no {kind} {tid}: it may have exited. `ps -eL` lists those that run.")


def processes() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def threads_of(pid: int) -> set[int]:
    """A listing ends early if the thread that it has reached exits, so it is checked against their number."""
    found: set[int] = set()
    with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
        for _ in range(_LISTINGS):
            listed = os.listdir(f"/proc/{pid}/task")
            found.update(map(int, listed))
            if len(listed) + 2 >= os.stat(f"/proc/{pid}/task").st_nlink:
                break
    return found


def children_of(pid: int) -> set[int]:
    lists = (_read(f"/proc/{pid}/task/{tid}/children") for tid in threads_of(pid))
    return {int(child) for children in lists for child in children.split()}


def require_children() -> None:
    if not os.path.exists("/proc/thread-self/children"):
        raise UnsupportedError(
            "finding a process's children needs CONFIG_PROC_CHILDREN, which this kernel lacks. List them as "
            "targets, or sample their cgroup."
        )


def family_of(pid: int) -> Iterator[int]:
    """A process and all its descendants. Each is yielded before its own children are looked for."""
    family = [pid]
    for member in family:
        yield member
        if children := children_of(member):  # A listing can pass over a child when another exits just then.
            family += sorted(children | children_of(member))


def thread_count(pid: int) -> int:
    """This takes no listing. It is 0 for a process that has gone."""
    try:
        return os.stat(f"/proc/{pid}/task").st_nlink - 2
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return 0


def living_threads(pid: int) -> Iterator[int]:
    """The main thread comes first, unless it has exited and left the others to run on."""
    if _state(pid) not in b"ZX":
        yield pid
    yield from (tid for tid in sorted(threads_of(pid) - {pid}) if _state(tid) not in b"ZX")


def thread_name(pid: int, tid: int) -> str:
    return os.fsdecode(_read(f"/proc/{pid}/task/{tid}/comm")[:-1])


def in_first_pid_namespace() -> bool:
    return _link("/proc/self/ns/pid") == "pid:[4026531836]"  # PROC_PID_INIT_INO


def await_clones(tids: Iterable[int]) -> None:
    """Gives each busy thread the time to finish a clone that it is in the middle of, so that /proc shows it."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    busy = {tid: _run_time(tid) for tid in tids if _is_busy(tid)}
    while busy and time.monotonic() < deadline:
        time.sleep(0.001)
        busy = {t: ran for t, ran in busy.items() if _is_busy(t) and _run_time(t) - ran < _CLONE_NANOSECONDS}


def _is_busy(tid: int) -> bool:
    return _state(tid) in b"RD"


def _state(tid: int) -> bytes:
    return _read(f"/proc/{tid}/task/{tid}/stat").rpartition(b") ")[2][:1] or b"X"


def _run_time(tid: int) -> int:
    return int(_read(f"/proc/{tid}/schedstat").partition(b" ")[0] or 0)


def _read(path: str) -> bytes:
    """Nothing, if the thread has gone."""
    try:
        return Path(path).read_bytes()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def _link(path: str) -> str | None:
    return os.readlink(path) if os.path.islink(path) and os.path.exists(path) else None
