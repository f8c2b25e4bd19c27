"""Arrays and side-band records back to perf's records."""

from __future__ import annotations

import mmap
import os
import struct
from collections.abc import Mapping

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.fields.bits import Sample
from pyperfbpf.fields.store import Array, Ragged
from pyperfbpf.perf.attr import Attr
from pyperfbpf.perf.decode_sideband import (
    FILE_BY_BUILD_ID,
    FILE_BY_INODE,
    HEADER,
    MAPPING,
    TASK,
    TRAILER,
    Misc,
    Record,
)
from pyperfbpf.perf.layout import RAGGED, Steps, dtype_of
from pyperfbpf.perf.pointers import bytes_of, pointer
from pyperfbpf.perf.sideband import CgroupName, Comm, Fork, Mmap, PythonCode, Sideband

_PATH_MAX = 4096
_BUILD_ID_MAX = 20
_FORK_WITHOUT_MAPPINGS = 1 << 13  # PERF_RECORD_MISC_FORK_EXEC


def encode_samples(
    steps: Steps, count: int, arrays: Mapping[str, Array | Ragged], events: Array | None = None
) -> Array | None:
    """The samples' records, or None if one would not fit in 64 KiB. An array that is not given is 0."""
    columns = ffi.new("struct ppb_column[]", len(steps.names))
    alive = []
    for name, column in zip(steps.names, columns, strict=True):
        array, dtype = arrays.get(name), dtype_of(name)
        if name in RAGGED:
            empty = np.zeros(count, np.int64)
            rows = array if isinstance(array, Ragged) else Ragged(np.empty(0, dtype), empty, empty)
            values = np.ascontiguousarray(rows.data, dtype)
            starts, lengths = (
                np.multiply(a, dtype.itemsize, dtype="i8") for a in (rows.starts, rows.lengths)
            )
            column.starts, column.lengths = pointer("int64_t", starts), pointer("int64_t", lengths)
            alive += [starts, lengths]
        else:
            values = np.zeros(count, dtype) if array is None else np.ascontiguousarray(array, dtype)
            assert len(values) == count, name
        column.values, column.width = bytes_of(values), dtype.itemsize
        alive.append(values)
    arguments = count, steps.native, steps.choose(events), columns
    size = lib.ppb_encode_samples(ffi.NULL, *arguments)
    if size < 0:
        return None
    records = np.zeros(size, np.uint8)
    lib.ppb_encode_samples(bytes_of(records), *arguments)
    return records


def record(kind: int, misc: int, body: bytes) -> bytes:
    return HEADER.pack(kind, misc, HEADER.size + len(body)) + body


def padded(text: str) -> bytes:
    """With at least one NUL after it, in whole words."""
    data = os.fsencode(text)[: _PATH_MAX - 1]
    return data + bytes(8 - len(data) % 8)


def trailer(attr: Attr, event_id: int, pid: int = 0, tid: int = 0, time: int = 0) -> bytes:
    ids = (pid & 0xFFFFFFFF) | (tid & 0xFFFFFFFF) << 32
    words = {Sample.TID: ids, Sample.TIME: time, Sample.ID: event_id, Sample.IDENTIFIER: event_id}
    return b"".join(words.get(bit, 0).to_bytes(8, "little") for bit in TRAILER if attr.sample_type & bit)


def encode_sideband(item: Sideband, attr: Attr, event_id: int) -> bytes:
    assert not isinstance(item, PythonCode), "perf has no record for it"
    if isinstance(item, CgroupName):
        body = struct.pack("<Q", item.id) + padded(item.path)
        return record(Record.CGROUP, 0, body + trailer(attr, event_id, time=item.time))
    if isinstance(item, Mmap):
        kind, (misc, body) = Record.MMAP2, _mapping(item)
    elif isinstance(item, Comm):
        kind, misc = Record.COMM, Misc.COMM_EXEC if item.exec else 0
        body = struct.pack("<ii", item.pid, item.tid) + padded(item.name)
    else:
        kind = Record.FORK if isinstance(item, Fork) else Record.EXIT
        # A process that was there before sampling began has a record for each of its mappings.
        misc = _FORK_WITHOUT_MAPPINGS if kind == Record.FORK and not item.time else 0
        body = TASK.pack(item.pid, item.parent_pid, item.tid, item.parent_tid, item.time)
    return record(kind, misc, body + trailer(attr, event_id, item.pid, item.tid, item.time))


def _mapping(item: Mmap) -> tuple[int, bytes]:
    misc: int = Misc.KERNEL if item.pid == -1 else Misc.USER
    if not item.prot & mmap.PROT_EXEC:
        misc |= Misc.MMAP_DATA
    if build_id := item.build_id[:_BUILD_ID_MAX]:
        misc |= Misc.MMAP_BUILD_ID
        file = FILE_BY_BUILD_ID.pack(len(build_id), build_id, item.prot, item.flags)
    else:
        device = os.major(item.device), os.minor(item.device)
        file = FILE_BY_INODE.pack(*device, item.inode, item.prot, item.flags)
    place = MAPPING.pack(item.pid, item.tid, item.start, item.length, item.offset)
    return misc, place + file + padded(item.path)
