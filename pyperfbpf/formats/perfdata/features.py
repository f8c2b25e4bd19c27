"""perf's feature sections: what a file says about its machine, its events and its binaries."""

from __future__ import annotations

import enum
import os
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pyperfbpf.errors import FormatError
from pyperfbpf.fields.store import EventInfo, Machine
from pyperfbpf.formats.perfdata.header import Cursor
from pyperfbpf.perf.attr import Attr, Type
from pyperfbpf.perf.decode_sideband import Misc, text
from pyperfbpf.perf.encode import padded


class Feature(enum.IntEnum):
    """The numbers of the sections that we read or pass on, which perf calls HEADER_*."""

    TRACING_DATA = 1
    BUILD_ID = 2
    HOSTNAME = 3
    OSRELEASE = 4
    ARCH = 6
    NRCPUS = 7
    CPUDESC = 8
    CPUID = 9
    TOTAL_MEM = 10
    CMDLINE = 11
    EVENT_DESC = 12
    PMU_MAPPINGS = 16
    GROUP_DESC = 17
    DIR_FORMAT = 24
    CPU_PMU_CAPS = 28
    CLOCK_DATA = 29
    PMU_CAPS = 31


KNOWN = frozenset(Feature)
#: These sections are copied unread when a loaded file is saved. perf refuses tracepoints without the first.
CARRIED = frozenset(
    {
        Feature.TRACING_DATA,
        Feature.NRCPUS,
        Feature.CPUDESC,
        Feature.TOTAL_MEM,
        Feature.CMDLINE,
        Feature.PMU_MAPPINGS,
        Feature.CPU_PMU_CAPS,
        Feature.CLOCK_DATA,
        Feature.PMU_CAPS,
    }
)
_MACHINE = {
    "arch": Feature.ARCH,
    "host": Feature.HOSTNAME,
    "release": Feature.OSRELEASE,
    "cpuid": Feature.CPUID,
}
_CLOCK_DATA = "IIQQ"  # version 1, the clock's id, and one moment as wall time and on that clock, in ns
_PMUS = Path("/sys/bus/event_source/devices")


class Features:
    """What a file's feature sections say. They are added one at a time, because a pipe gives them that way."""

    def __init__(self) -> None:
        self.names: dict[int, str] = {}  # by the event's index
        self.pmus: dict[int, str] = {}  # by type
        self.groups: list[slice] = []  # of the events
        self.build_ids: dict[str, bytes] = {}
        self.carried: dict[int, bytes] = {}
        self.epoch: float | None = None  # the wall time at which the records' clock read 0
        self._texts: dict[int, str] = {}

    @property
    def machine(self) -> Machine:
        return Machine(**{name: self._texts.get(feature) or None for name, feature in _MACHINE.items()})

    def add(self, feature: int, section: Cursor) -> None:
        if not section.left:  # perf leaves a section empty when it cannot fill it
            return
        if feature in CARRIED:
            self.carried[feature] = section.data[-section.left :]
        if feature in _MACHINE.values():
            self._texts[feature] = section.string()
        elif feature == Feature.EVENT_DESC:
            self.names.update(enumerate(_event_names(section)))
        elif feature == Feature.PMU_MAPPINGS:
            self.pmus.update((section.u32(), section.string()) for _ in range(section.u32()))
        elif feature == Feature.GROUP_DESC:
            for _ in range(section.u32()):
                section.string()
                leader, members = section.unpack("II")
                self.groups.append(slice(leader, leader + members))
        elif feature == Feature.DIR_FORMAT and (version := section.words(1)[0]) != 1:
            raise FormatError(
                f"its folder layout, at offset {section.offset}, is of version {version}, and this pyperfbpf "
                "reads version 1. Upgrade pyperfbpf"
            )
        elif feature == Feature.CLOCK_DATA:
            version, _, wall, own = section.unpack(_CLOCK_DATA)
            self.epoch = (wall - own) / 1e9 if version == 1 else None
        elif feature == Feature.BUILD_ID:
            while section.left:
                self.add_build_id(section)

    def add_build_id(self, record: Cursor) -> None:
        _, misc, size, _, build_id, length = record.unpack("IHHi20sB3x")
        path = text(record.take(size - 36))
        if misc & Misc.MODE in (Misc.KERNEL, Misc.USER):
            self.build_ids[path] = build_id[:length] if misc & Misc.BUILD_ID_SIZE else build_id


def _event_names(section: Cursor) -> Iterator[str]:
    count, attr_size = section.unpack("II")
    for _ in range(count):
        section.take(attr_size)
        ids = section.u32()
        yield section.string()
        section.words(ids)


def describe(events: Sequence[EventInfo], machine: Machine) -> dict[int, bytes]:
    """The sections that name the machine and the events."""
    texts = {feature: getattr(machine, name) for name, feature in _MACHINE.items()}
    sections: dict[int, bytes] = {feature: _string(value) for feature, value in texts.items() if value}
    sections[Feature.EVENT_DESC] = struct.pack("<II", len(events), len(events[0].attr)) + b"".join(
        e.attr + _u32(len(e.ids)) + _string(e.name) + struct.pack(f"<{len(e.ids)}Q", *e.ids) for e in events
    )
    return sections


def describe_this_machine(events: Sequence[EventInfo]) -> dict[int, bytes]:
    """What `perf report` needs to choose CPUs and to decode IBS registers, and the samples' wall time."""
    counts = os.sysconf("SC_NPROCESSORS_CONF"), os.sysconf("SC_NPROCESSORS_ONLN")
    sections: dict[int, bytes] = {Feature.NRCPUS: struct.pack("<II", *counts)}
    own, wall = time.monotonic_ns(), time.time_ns()  # in this order, no mapping seems older than its file
    sections[Feature.CLOCK_DATA] = struct.pack(f"<{_CLOCK_DATA}", 1, time.CLOCK_MONOTONIC, wall, own)
    types = {f"ibs_{event.ibs}": Attr.unpack(event.attr).type for event in events if event.ibs}
    pmus = {name: kind for name, kind in types.items() if kind > max(Type)}  # `cycles:p` keeps its own type
    if pmus:
        sections[Feature.PMU_MAPPINGS] = _list([_u32(kind) + _string(name) for name, kind in pmus.items()])
    capabilities = {name: found for name in pmus if (found := _capabilities(name))}
    if capabilities:
        sections[Feature.PMU_CAPS] = _list(
            [
                _list([_string(key) + _string(value) for key, value in found.items()]) + _string(name)
                for name, found in capabilities.items()
            ]
        )
    return sections


def _capabilities(pmu: str) -> Mapping[str, str]:
    with suppress(OSError):
        return {file.name: file.read_text().strip() for file in (_PMUS / pmu / "caps").iterdir()}
    return {}


def _u32(value: int) -> bytes:
    return value.to_bytes(4, "little")


def _string(value: str) -> bytes:
    return _u32(len(padded(value))) + padded(value)


def _list(items: Sequence[bytes]) -> bytes:
    return _u32(len(items)) + b"".join(items)
