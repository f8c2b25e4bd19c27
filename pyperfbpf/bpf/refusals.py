"""Says why the kernel found no place for a program, which it reports only as ENOENT or ESRCH."""

from __future__ import annotations

import os

from pyperfbpf.errors import BpfError, Error, UnsupportedError, printable

_TRACEFS = ("/sys/kernel/tracing", "/sys/kernel/debug/tracing")
_TRACEPOINTS = ("tp", "tracepoint")
_KPROBES = ("kprobe", "kretprobe", "ksyscall", "kretsyscall")


def no_such_place(action: str, section: str, warnings: list[str]) -> Error | None:
    """Returns the error for a program in this section that could not be attached, if we know its kind."""
    kind, _, place = section.removeprefix("?").partition("/")
    place = printable(place)
    if kind in _TRACEPOINTS and not any(os.path.isdir(f"{folder}/events") for folder in _TRACEFS):
        return UnsupportedError(
            f"cannot {action}: tracepoints are found through tracefs, which is not mounted. Run `mount -t "
            f'tracefs none {_TRACEFS[0]}`, or use SEC("raw_tp/{place.rpartition("/")[2]}"), which needs none.'
        )
    if kind in _KPROBES and not os.path.isdir("/sys/bus/event_source/devices/kprobe"):
        return UnsupportedError(f"cannot {action}: this kernel has no kprobes (CONFIG_KPROBE_EVENTS).")
    if kind in (*_TRACEPOINTS, "raw_tp", "raw_tracepoint"):
        return BpfError(
            f"cannot {action}: this kernel has no tracepoint `{place}`. See `perf list tracepoint`."
        )
    if kind in _KPROBES:
        return BpfError(f"cannot {action}: this kernel has no function `{place}`. See /proc/kallsyms.")
    if kind == "usdt" and any("USDT support BPF maps" in warning for warning in warnings):
        return BpfError(
            f"cannot {action}: the object lacks libbpf's maps for static probes. Include <bpf/usdt.bpf.h>."
        )
    if kind == "usdt" and not any(
        "failed to open" in warning or "resolve" in warning for warning in warnings
    ):
        return BpfError(
            f"cannot {action}: the file has no such static probe. `readelf -n` lists those that it has."
        )
    return None
