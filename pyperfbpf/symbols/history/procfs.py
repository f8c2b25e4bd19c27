"""Reads from /proc what was already so when sampling began, as the records that the kernel would have sent."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from mmap import MAP_PRIVATE, MAP_SHARED, PROT_EXEC, PROT_READ, PROT_WRITE
from pathlib import Path

from pyperfbpf.perf.sideband import Comm, Mmap, Sideband
from pyperfbpf.symbols.binaries.elf import build_id_in

KERNEL = "[kernel.kallsyms]"

_ANONYMOUS_DATA = b"-p 00000000 00:00 0 "  # how such a line of /proc/PID/maps ends


def snapshot(pid: int) -> list[Sideband]:
    """A process's thread names and mappings, as far as it still exists and we may look."""
    names = {tid: _read(f"/proc/{pid}/task/{tid}/comm") for tid in _threads(pid)}
    return [*(Comm(0, pid, tid, os.fsdecode(n[:-1])) for tid, n in names.items() if n), *mappings(pid)]


def mappings(pid: int, *, anonymous_data: bool = True) -> list[Mmap]:
    """Each thread's stack is two mappings of anonymous data, so leaving those out can save much time."""
    # A main thread that has exited shows no mappings, though the other threads run on.
    for tid in _threads(pid):
        if text := _read(f"/proc/{pid}/task/{tid}/maps"):
            lines = (line for line in text.split(b"\n") if line)
            return [_mapping(pid, tid, n) for n in lines if anonymous_data or not n.endswith(_ANONYMOUS_DATA)]
    return []


def _mapping(pid: int, tid: int, line: bytes) -> Mmap:
    span, access, offset, device, inode, *name = line.split(None, 5)
    start, end = (int(bound, 16) for bound in span.split(b"-"))
    major, minor = (int(number, 16) for number in device.split(b":"))
    path = os.fsdecode(name[0].replace(b"\\012", b"\n")) if name else "//anon"
    prot = PROT_READ * (b"r" in access) | PROT_WRITE * (b"w" in access) | PROT_EXEC * (b"x" in access)
    flags = MAP_SHARED if b"s" in access else MAP_PRIVATE
    return Mmap(
        0, pid, tid, start, end - start, int(offset, 16), path, prot, flags, b"",
        os.makedev(major, minor), int(inode),
    )  # fmt: skip


def kernel_snapshot() -> list[Sideband]:
    """Where the kernel and its modules are, and which builds they are; nothing if addresses are hidden."""
    text = _text_address()
    if not text:
        return []
    modules = kernel_modules()
    # Finding the real end would mean reading all of kallsyms. perf takes it from there by itself.
    end = min((module.start for module in modules if module.start > text), default=2**64 - 1)
    prot = PROT_READ | PROT_EXEC
    return [Mmap(0, -1, 0, text, end - text, text, f"{KERNEL}_text", prot, 0, kernel_build_id()), *modules]


def kernel_build_id() -> bytes:
    return build_id_in(_read("/sys/kernel/notes"))


def kernel_modules() -> list[Mmap]:
    found = []
    for line in os.fsdecode(_read("/proc/modules")).splitlines():
        name, size, _, _, _, address, *_ = line.split()
        if start := int(address, 16):
            build_id = build_id_in(_read(f"/sys/module/{name}/notes/.note.gnu.build-id"))
            found.append(Mmap(0, -1, 0, start, int(size), 0, f"[{name}]", PROT_READ | PROT_EXEC, 0, build_id))
    return found


def _text_address() -> int:
    with suppress(OSError), open("/proc/kallsyms", "rb") as lines:
        for line in lines:
            if line.endswith(b" _text\n"):
                return int(line.split()[0], 16)
    return 0


def exists(pid: int) -> bool:
    """This asks the kernel, because /proc may be that of another pid namespace."""
    try:
        os.getpgid(pid)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def started(pid: int) -> float | None:
    """Returns the wall time at which a process began, or None if there is no such process."""
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not fields:
        return None
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + int(fields[19]) / os.sysconf("SC_CLK_TCK")


def other_roots(pids: Iterable[int]) -> list[str]:
    """Returns a path to each view of the file system, other than ours, that one of these processes has now."""
    roots: dict[tuple[int, int, int], str] = {}
    for pid in ("self", *pids):
        with suppress(OSError):
            root = os.stat(f"/proc/{pid}/root")
            view = os.stat(f"/proc/{pid}/ns/mnt").st_ino, root.st_dev, root.st_ino
            roots.setdefault(view, f"/proc/{pid}/root")
    return list(roots.values())[1:]


def innermost_pid(pid: int) -> int:
    """The id by which a process knows itself."""
    for line in _read(f"/proc/{pid}/status").split(b"\n"):
        if line.startswith(b"NSpid:"):
            return int(line.split()[-1])
    return pid


def _threads(pid: int) -> list[int]:
    try:
        return [int(tid) for tid in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""
