"""tracefs, where the kernel describes its tracepoints and lets us define uprobes that children inherit."""

from __future__ import annotations

import ctypes
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pyperfbpf.errors import EventError, PrivilegeError, UnsupportedError, printable, suggest
from pyperfbpf.fields.arguments import Format, parse_format

MOUNT_IT = "Mount it, as root: mount -t tracefs nodev /sys/kernel/tracing"

_FOLDERS = (Path("/sys/kernel/tracing"), Path("/sys/kernel/debug/tracing"))
_GROUP = "pyperfbpf"
_STALE_SECONDS = 60
# System calls, which have the same numbers on x86-64 and arm64, and their constants.
_FSOPEN, _FSCONFIG, _FSMOUNT, _CLOEXEC, _CREATE = 430, 431, 432, 1, 6


def mounted() -> Path:
    """The folder of tracefs."""
    try:
        for folder in _FOLDERS:
            if folder.is_mount():
                os.listdir(folder / "events")
                return folder
    except PermissionError:
        if folder == _FOLDERS[0]:
            raise PrivilegeError(
                f"tracepoints are described in {folder}, which this user may not read. Run as root, or mount it "
                "with the options gid= and mode=750."
            ) from None
    raise UnsupportedError(f"tracepoints are described in tracefs, which is not mounted. {MOUNT_IT}")


def tracepoints() -> list[str]:
    """The name of each, as in "sched:sched_switch". Those of `ftrace` are its own, and run no BPF programs."""
    names = (mounted() / "available_events").read_text().split()
    return sorted(name for name in names if not name.startswith(("ftrace:", f"{_GROUP}:")))


def find_tracepoint(name: str) -> tuple[str, Format]:
    """Its name as the kernel spells it, and its format."""
    known = {spelling.lower(): spelling for spelling in tracepoints()}
    if "*" in name or "?" in name:
        raise EventError(
            f"`{printable(name)}` is a pattern. Name each tracepoint: see `pyperfbpf list events`."
        )
    if name.lower() not in known:
        near = suggest(name.lower(), known)
        raise EventError(
            f"there is no tracepoint `{printable(name)}` here.{near} See `pyperfbpf list events`."
        )
    spelling = known[name.lower()]
    return spelling, _format(mounted() / "events" / spelling.replace(":", "/"))


@contextmanager
def opened() -> Iterator[Path]:
    """A way to tracefs. Where it is not mounted, we make a mount that no other process can see."""
    with ExitStack() as stack:
        try:
            folder = mounted()
        except UnsupportedError:
            stack.callback(os.close, context := _call(_FSOPEN, b"tracefs", _CLOEXEC))
            _call(_FSCONFIG, context, _CREATE, None, None, 0)
            stack.callback(os.close, mount := _call(_FSMOUNT, context, _CLOEXEC, 0))
            folder = Path(f"/proc/self/fd/{mount}")
        yield folder


def define_uprobe(folder: Path, sites: Sequence[tuple[str, int]]) -> tuple[str, int]:
    """Defines one event with a probe at each file and offset, and gives its name and its id.

    A definition costs nothing until an event is opened on it. It outlives a process that is killed, so old ones
    of ours are removed here. The kernel refuses to remove one that is in use.
    """
    for name, made in re.findall(
        rf"(?m)^p:{_GROUP}/(call_(\d+)_\w+)", (folder / "uprobe_events").read_text()
    ):
        if abs(time.time() - int(made)) > _STALE_SECONDS:
            remove_uprobe(folder, name)
    name = f"call_{int(time.time())}_{os.urandom(6).hex()}"
    with ExitStack() as files, ExitStack() as on_failure:
        on_failure.callback(remove_uprobe, folder, name)
        for path, offset in sites:  # A descriptor stands for the path, since the syntax has no quoting.
            file = files.enter_context(open(path, "rb"))
            _command(folder, f"p:{_GROUP}/{name} /proc/self/fd/{file.fileno()}:{offset:#x}")
        number = _format(folder / "events" / _GROUP / name).id
        on_failure.pop_all()
    return name, number


def remove_uprobe(folder: Path, name: str) -> None:
    with suppress(OSError):
        _command(folder, f"-:{_GROUP}/{name}")


def _command(folder: Path, line: str) -> None:
    """Opening the file any other way than to append would remove everyone's probes."""
    fd = os.open(folder / "uprobe_events", os.O_WRONLY | os.O_APPEND)
    try:
        os.write(fd, f"{line}\n".encode())
    finally:
        os.close(fd)


def _format(folder: Path) -> Format:
    found = parse_format((folder / "format").read_text())
    if found is None:
        raise EventError(f"the kernel's description of {printable(folder.name)} has no id.")
    return found


def _call(number: int, *arguments: int | bytes | None) -> int:
    result: int = ctypes.CDLL(None, use_errno=True).syscall(number, *arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
