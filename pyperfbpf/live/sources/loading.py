"""Where a process has a file, and how to catch a command once it has loaded one."""

from __future__ import annotations

import contextlib
import errno
import mmap
import os
import signal
from collections.abc import Iterator
from pathlib import Path

from pyperfbpf._native import ffi, lib
from pyperfbpf.errors import PrivilegeError, TargetError, printable
from pyperfbpf.live.system.child import Child
from pyperfbpf.perf.sideband import Mmap
from pyperfbpf.symbols.binaries.elf import PF_X, PT_LOAD, Elf
from pyperfbpf.symbols.history.mappings import is_code
from pyperfbpf.symbols.history.procfs import mappings

_SYSCALL_STOP = signal.SIGTRAP | 0x80
_EXEC_STOP = signal.SIGTRAP | 4 << 8  # PTRACE_EVENT_EXEC


def load_bias(pid: int, path: str) -> int | None:
    """What to add to the file's own addresses, or None if the process has not loaded it."""
    with open(path, "rb") as file:
        inode = os.fstat(file.fileno()).st_ino
        name = _base_name(os.readlink(f"/proc/thread-self/fd/{file.fileno()}"))
        loads = [s for s in Elf(file.fileno()).segments if s.kind == PT_LOAD]
    # A process may also map the file just to read it, but not as code.
    code = [segment for segment in loads if segment.flags & PF_X]
    for mapping in _mappings(pid):
        # The device is no help: overlayfs and btrfs show one here and another to stat.
        if mapping.inode == inode and _base_name(mapping.path) == name and (is_code(mapping) or not code):
            for segment in code or loads:
                if segment.offset & -mmap.PAGESIZE == mapping.offset:
                    return mapping.start - (segment.address & -mmap.PAGESIZE)
    return None


def _mappings(pid: int) -> list[Mmap]:
    if not (found := mappings(pid, anonymous_data=False)):
        Path(f"/proc/{pid}/maps").read_bytes()  # This raises if we may not look, or the process has gone.
    return found


def _base_name(path: str) -> str:
    """/proc/PID/maps writes a newline as `\\012`, and writes those four characters as they are."""
    return os.path.basename(path).removesuffix(" (deleted)").replace("\\012", "\n")


@contextlib.contextmanager
def held_after_loading(child: Child, pid: int, path: str) -> Iterator[int]:
    """Lets a command exec, and holds it under ptrace before any code of the file has run. Yields the bias."""
    _ptrace(lib.PTRACE_SEIZE, pid, lib.PTRACE_O_TRACEEXEC | lib.PTRACE_O_TRACESYSGOOD)
    try:
        child.release(lambda: _run_to_exec(pid))
        _wait(pid, path)
        pending = 0
        # The loader closes a library once it has mapped all of it and cleared its .bss.
        while (bias := load_bias(pid, path)) is None or _has_open(pid, path):
            _ptrace(lib.PTRACE_SYSCALL, pid, pending)
            pending = _wait(pid, path)
        yield bias
    except BaseException:
        os.kill(pid, signal.SIGKILL)  # rather than let it start unwatched
        raise
    finally:
        lib.ptrace(lib.PTRACE_DETACH, pid, 0, 0)  # fails only if it has died


def _run_to_exec(pid: int) -> None:
    """Or to its end. A signal that came while it waited stops it first."""
    while (status := _next_stop(pid)) is not None and status != _EXEC_STOP:
        _ptrace(lib.PTRACE_SYSCALL, pid, _held_signal(status))


def _wait(pid: int, path: str) -> int:
    """Waits for a stop, and returns the signal that it holds back, if any."""
    if (status := _next_stop(pid)) is None:
        raise TargetError(f"the command ended before it had loaded {printable(path)}.")
    return _held_signal(status)


def _next_stop(pid: int) -> int | None:
    """None for an exit, which is left for its owner."""
    stop = os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    return stop.si_status if stop and stop.si_code == os.CLD_TRAPPED else None


def _held_signal(status: int) -> int:
    return 0 if status >> 8 or status == _SYSCALL_STOP else status


def _has_open(pid: int, path: str) -> bool:
    """Descriptors that the command inherited do not count: only the loader's closes on exec."""
    for name in os.listdir(f"/proc/{pid}/fd"):
        if os.path.samefile(f"/proc/{pid}/fd/{name}", path):
            flags = Path(f"/proc/{pid}/fdinfo/{name}").read_text().partition("flags:")[2].split()[0]
            if int(flags, 8) & os.O_CLOEXEC:
                return True
    return False


def _ptrace(request: int, pid: int, data: int) -> None:
    if lib.ptrace(request, pid, 0, data) == 0:
        return
    if ffi.errno == errno.EPERM:
        raise PrivilegeError(
            "to find a symbol in a command we hold it with ptrace as it starts, which is refused. Run "
            "outside strace and gdb, check kernel.yama.ptrace_scope, or watch a running process."
        )
    raise TargetError(f"cannot hold the command as it starts: {os.strerror(ffi.errno)}.")
