"""The system calls on a perf event. Failures are OSError; `explain` turns a failed open into advice."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path

from pyperfbpf._native import ffi, lib
from pyperfbpf.perf.attr import Attr

FORMAT_LOST = 1 << 4  # in Attr.read_format
FORMAT_TIMES = 3  # in Attr.read_format: the time enabled, and the time running
PID_CGROUP = 1 << 2  # in open_event's flags: `pid` is a descriptor of a cgroup's directory

# PERF_EVENT_IOC_*, which are the same on x86-64 and arm64.
_ENABLE = 0x2400
_DISABLE = 0x2401
_SET_OUTPUT = 0x2405
_SET_BPF = 0x40042408


def open_event(attr: Attr, pid: int, cpu: int, group: int = -1, flags: int = 0) -> int:
    """Returns a descriptor that is closed on exec."""
    writable = bytearray(attr.pack())  # on E2BIG the kernel stores the size that it knows
    fd: int = lib.ppb_event_open(ffi.from_buffer(writable), pid, cpu, group, flags)
    if fd < 0:
        code = ffi.errno
        raise OSError(code, os.strerror(code))
    return fd


def enable(fd: int) -> None:
    fcntl.ioctl(fd, _ENABLE, 0)


def disable(fd: int) -> None:
    fcntl.ioctl(fd, _DISABLE, 0)


def set_output(fd: int, target: int) -> None:
    """Sends the event's records to the ring of `target`, which must be mapped and have the same clock."""
    fcntl.ioctl(fd, _SET_OUTPUT, target)


def set_bpf(fd: int, prog_fd: int) -> None:
    fcntl.ioctl(fd, _SET_BPF, prog_fd)


def read_count(fd: int) -> list[int]:
    """Returns the events counted, then the two times if the event has FORMAT_TIMES, then the records lost."""
    return memoryview(os.read(fd, 32)).cast("Q").tolist()


def sysctl(name: str) -> int:
    """The kernel.perf_event_NAME setting."""
    return int(Path(f"/proc/sys/kernel/perf_event_{name}").read_text())
