"""What a command would have inherited if we were not there: the world before Python and we changed it."""

from __future__ import annotations

import os
import resource
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType

from pyperfbpf._native import ffi, lib
from pyperfbpf.live.system.forks import Owner

_COERCED_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8")

#: The signals that were ignored until we took them.
ignored_signals: set[int] = set()

_limits_before: dict[int, int] = {}  # by each soft limit on open files that we have set
_lock = threading.RLock()
_commands = 0


def environment() -> dict[str, str]:
    """Ours, without the LC_CTYPE that Python gives itself when it is started in the C locale (PEP 538)."""
    variables = dict(os.environ)
    if variables.get("LC_CTYPE") in _COERCED_LOCALES and _was_coerced(first := _first_environment()):
        if "LC_CTYPE" in first:
            variables["LC_CTYPE"] = first["LC_CTYPE"]
        else:
            del variables["LC_CTYPE"]
    return variables


def _first_environment() -> dict[str, str]:
    entries = os.fsdecode(Path("/proc/thread-self/environ").read_bytes()).split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in reversed(entries))}


def _was_coerced(first: dict[str, str]) -> bool:
    """A locale that is not installed comes to the C locale too."""
    if first.get("LC_ALL") or first.get("PYTHONCOERCECLOCALE") == "0":
        return False
    name = first.get("LC_CTYPE") or first.get("LANG") or "C"
    if name in ("C", "POSIX") or not (found := lib.newlocale(lib.LC_CTYPE_MASK, os.fsencode(name), ffi.NULL)):
        return True
    lib.freelocale(found)
    return False


@contextmanager
def handling(number: int, handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Handles a signal for our own sake. If it was ignored, it still is for a command."""
    with ExitStack() as stack:
        before = signal.signal(number, handler)
        stack.callback(signal.signal, number, before)
        if before == signal.SIG_IGN:
            ignored_signals.add(number)
            stack.callback(ignored_signals.discard, number)
        yield


def raise_open_files(limit: int) -> None:
    """Raises our own soft limit, as far as the hard one allows. A command gets the limit that we had."""
    with _lock:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if (limit := min(limit, hard)) > soft:
            _limits_before[limit] = open_files()
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))


def open_files() -> int:
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _limits_before.get(soft, soft)


@contextmanager
def statuses_kept() -> Iterator[None]:
    """While SIGCHLD is ignored the kernel discards a child's status, so that is undone while we have a command."""
    global _commands
    owner = Owner()
    with _lock:
        _commands += 1
        lib.ppb_keep_statuses()
    try:
        yield
    finally:
        if owner:
            with _lock:
                _commands -= 1
                if not _commands:
                    lib.ppb_discard_statuses()


def _forget() -> None:
    global _lock, _commands
    _lock, _commands = threading.RLock(), 0


os.register_at_fork(after_in_child=_forget)
