"""The records that are not samples. They are few, so Python reads them."""

from __future__ import annotations

import mmap
import os
import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache

from pyperfbpf.fields.bits import Sample
from pyperfbpf.perf.attr import Attr, Flag
from pyperfbpf.perf.sideband import CgroupName, Comm, Exit, Fork, Mmap, Sideband


class Record:
    """Types of record. These are plain numbers, since an enum's lookups would double the time of decoding."""

    MMAP = 1
    LOST = 2
    COMM = 3
    EXIT = 4
    THROTTLE = 5
    FORK = 7
    MMAP2 = 10
    LOST_SAMPLES = 13
    CGROUP = 19
    # The rest are perf's own, not the kernel's.
    ATTR = 64
    TRACING_DATA = 66
    BUILD_ID = 67
    ID_INDEX = 69
    EVENT_UPDATE = 78
    FEATURE = 80
    COMPRESSED = 81
    COMPRESSED2 = 83


class Misc:
    """The header's `misc`: a mode in the low three bits, and flags whose meaning depends on the record."""

    KERNEL = 1
    USER = 2
    GUEST_KERNEL = 4
    GUEST_USER = 5
    MODE = 7
    MMAP_DATA = 1 << 13
    COMM_EXEC = 1 << 13
    MMAP_BUILD_ID = 1 << 14
    BUILD_ID_SIZE = 1 << 15
    LOST_SAMPLES_BPF = 1 << 15


HEADER = struct.Struct("<IHH")  # type, misc, size
MAPPING = struct.Struct("<iiQQQ")  # pid, tid, start, length, offset
FILE_BY_INODE = struct.Struct("<IIQ8xII")  # major, minor, inode, prot, flags
FILE_BY_BUILD_ID = struct.Struct("<B3x20sII")  # size, build id, prot, flags
TASK = struct.Struct("<iiiiQ")  # pid, parent's pid, tid, parent's tid, time

#: The words that end every record of the kernel's but a sample, under Flag.SAMPLE_ID_ALL.
TRAILER = (Sample.TID, Sample.TIME, Sample.ID, Sample.STREAM_ID, Sample.CPU, Sample.IDENTIFIER)
_SIDEBAND = frozenset({Record.MMAP, Record.MMAP2, Record.COMM, Record.EXIT, Record.FORK, Record.CGROUP})


_decode = lru_cache(maxsize=1024)(os.fsdecode)  # which also lets many records share one path


def text(data: bytes | memoryview) -> str:
    return _decode(bytes(data).partition(b"\0")[0])


def _from_end(attr: Attr, field: Sample) -> int:
    """How far before a record's end a field of its trailer starts; 0 if it has none."""
    if not (attr.flags & Flag.SAMPLE_ID_ALL and attr.sample_type & field):
        return 0
    return 8 * sum(bool(attr.sample_type & bit) for bit in TRAILER[TRAILER.index(field) :])


class SidebandDecoder:
    """`events` maps ids to indices into `attrs`. A record that is too short raises struct.error."""

    def __init__(self, attrs: Sequence[Attr], events: Mapping[int, int] | None = None) -> None:
        self._events = events or {}
        self._id_at = _from_end(attrs[0], Sample.IDENTIFIER) or _from_end(attrs[0], Sample.ID)
        self._time_at = [_from_end(attr, Sample.TIME) for attr in attrs]

    def event(self, body: memoryview) -> int:
        """The event behind a record. Those that perf made up have the id 0 and belong to the first."""
        return self._events.get(_word(body, self._id_at), 0)

    def decode(self, records: memoryview, start: int) -> Sideband | None:
        kind, misc, size = HEADER.unpack_from(records, start)
        if kind not in _SIDEBAND or misc & Misc.MODE in (Misc.GUEST_KERNEL, Misc.GUEST_USER):
            return None
        body = records[start + HEADER.size : start + size]
        if kind in (Record.FORK, Record.EXIT):
            pid, parent_pid, tid, parent_tid, time = TASK.unpack_from(body)
            return (Fork if kind == Record.FORK else Exit)(time, pid, tid, parent_pid, parent_tid)
        time = _word(body, self._time_at[self.event(body) if self._id_at else 0])
        if kind == Record.COMM:
            pid, tid = struct.unpack_from("<ii", body)
            return Comm(time, pid, tid, text(body[8:]), bool(misc & Misc.COMM_EXEC))
        if kind == Record.CGROUP:
            return CgroupName(time, struct.unpack_from("<Q", body)[0], text(body[8:]))
        return _mapping(kind, misc, time, body)


def _word(body: memoryview, from_end: int) -> int:
    return int.from_bytes(body[-from_end:][:8], "little") if 0 < from_end <= len(body) else 0


def _mapping(kind: int, misc: int, time: int, body: memoryview) -> Mmap:
    pid, tid, start, length, offset = MAPPING.unpack_from(body)
    rest = body[MAPPING.size :]
    if kind == Record.MMAP:
        prot = mmap.PROT_READ if misc & Misc.MMAP_DATA else mmap.PROT_READ | mmap.PROT_EXEC
        return Mmap(time, pid, tid, start, length, offset, text(rest), prot)
    path = text(rest[FILE_BY_INODE.size :])
    if misc & Misc.MMAP_BUILD_ID:
        size, build_id, prot, flags = FILE_BY_BUILD_ID.unpack_from(rest)
        device = inode = 0
        build_id = build_id[:size]
    else:
        major, minor, inode, prot, flags = FILE_BY_INODE.unpack_from(rest)
        device, build_id = os.makedev(major & 0xFFF, minor & 0xFFFFF), b""
    if not prot and not misc & Misc.MMAP_DATA:  # perf leaves `prot` out of some records that it makes up
        prot = mmap.PROT_READ | mmap.PROT_EXEC
    return Mmap(time, pid, tid, start, length, offset, path, prot, flags, build_id, device, inode)
