"""Perf event arrays, as `bpf_perf_event_output` writes to them."""

from __future__ import annotations

import mmap
import os
import struct
import time
from collections.abc import Iterable, Mapping
from typing import Any

from pyperfbpf._native import ffi, lib
from pyperfbpf.bpf.handle import Handle
from pyperfbpf.bpf.maps import Map
from pyperfbpf.bpf.messages import failure, libbpf_messages, take_pieces
from pyperfbpf.bpf.ring_buffer import RingBuffer
from pyperfbpf.errors import UsageError, notice
from pyperfbpf.fields.bits import Sample

_SAMPLE = struct.Struct("<QI")  # the time, and the size of the record that follows
_SOFTWARE, _BPF_OUTPUT, _FORMAT_LOST, _USE_CLOCKID = 1, 10, 1 << 4, 1 << 25
#: A struct perf_event_attr: every record is a sample, which wakes the reader.
_ATTR = struct.pack(
    "<IIQQQQQI40xi",
    *(_SOFTWARE, 96, _BPF_OUTPUT, 1, Sample.TIME | Sample.RAW, _FORMAT_LOST, _USE_CLOCKID, 1),
    time.CLOCK_MONOTONIC,
)
_MOST_BYTES = 1 << 30


class PerfBuffer(RingBuffer):
    """Reads the records that BPF programs put in a perf event array, as a RingBuffer does.

    There is a ring for each CPU. Records that find theirs full are counted in `lost`. The kernel pads a record
    with up to 7 bytes, which show unless there is a `value_type`.

    The array can hold perf events of your own instead, as in `array[cpu] = fd`. Its rings are then closed.
    """

    _PADDING = 7

    def __init__(self, array: Map) -> None:
        super().__init__(array._raw, None, array._owner)
        self._array = array
        self._size = max(256 << 10, mmap.PAGESIZE)
        self._lost_before = 0  # in rings that have since been closed
        self._holds_others = self._is_read = False

    @property
    def lost(self) -> int:
        """How many records found no room. The count is exact at any moment."""
        with self._raw.handle:
            if self._reader is None:
                return self._lost_before
            with self._reader as reader:
                rings = (
                    lib.perf_buffer__buffer_fd(reader, n) for n in range(lib.perf_buffer__buffer_cnt(reader))
                )
                return self._lost_before + sum(int.from_bytes(os.read(fd, 16)[8:], "little") for fd in rings)

    @property
    def buffer_size(self) -> int:
        """Bytes of ring for each CPU. Assign to it before attaching the program that writes."""
        return self._size

    @buffer_size.setter
    def buffer_size(self, size: int) -> None:
        if not isinstance(size, int) or not 0 < size <= _MOST_BYTES:
            raise UsageError(f"buffer_size is a number of bytes from 1 to {_MOST_BYTES:,}, not {size!r:.60}.")
        with self._raw.handle:
            self._close_rings()
            self._size = max(mmap.PAGESIZE, 1 << (size - 1).bit_length())
            self._take()

    @property
    def max_entries(self) -> int:
        return self._array.max_entries

    @property
    def key_type(self) -> Any:
        return self._array.key_type

    def fileno(self) -> int:
        """The map's descriptor, for a reader of your own.

        Once you have read from this one, or given it a `value_type`, it is one that is readable when records arrive.
        """
        is_read = self._is_read or vars(self).get("value_type") is not None
        return self._descriptor_to_poll() if is_read and not self._holds_others else self._raw.fileno()

    def update(self, events: Mapping[Any, Any] | Iterable[tuple[Any, Any]]) -> None:
        for key, fd in dict(events).items():
            self[key] = fd

    def __setitem__(self, key: Any, fd: Any) -> None:
        with self._raw.handle:
            self._close_rings()
            self._holds_others = True
            self._array[key] = fd

    def __delitem__(self, key: Any) -> None:
        del self._array[key]

    def __repr__(self) -> str:
        return f"<perf event array `{self.name}`>"

    def _descriptor_to_poll(self) -> int:
        with self._raw.handle as fd:
            self._reader = self._reader or self._open_reader(fd)
            with self._reader as reader:
                return int(lib.perf_buffer__epoll_fd(reader))

    def _take(self) -> bool:
        was_read, self._is_read = self._is_read, True
        if not was_read and self.max_entries < os.sysconf("SC_NPROCESSORS_ONLN"):
            notice(
                f"{self._raw.what} has no place for CPU {self.max_entries} and above, whose records vanish without "
                "being counted as lost. Leave max_entries out of its declaration."
            )
        return super()._take()

    def _consume(self, reader: Any) -> int:
        result: int = lib.perf_buffer__consume(reader)
        samples = sorted(
            (sample for _, sample in take_pieces(self._pieces)), key=lambda s: _SAMPLE.unpack_from(s)[0]
        )
        self._taken.extend(sample[_SAMPLE.size :] for sample in samples)
        return result

    def _open_reader(self, fd: int) -> Handle[Any]:
        if self._holds_others:
            raise UsageError(
                f"{self._raw.what} holds events that you stored in it, so read their rings yourself."
            )
        attr = ffi.from_buffer(bytearray(_ATTR.ljust(256, b"\0")))  # libbpf may copy a longer one than ours
        with libbpf_messages() as warnings:
            reader, code = lib.ppb_perf_reader(fd, self._size // mmap.PAGESIZE, attr, self._pieces), ffi.errno
        if not reader:
            raise failure(f"open rings of {self._size:,} bytes for {self._raw.what}", code, warnings)
        return Handle(reader, _free_here(os.getpid()), self._raw.what)

    def _close_rings(self) -> None:
        if self._reader:
            super()._take()
            self._lost_before = self.lost
            self._reader.close()
            self._reader = None


def _free_here(owner: int) -> Any:
    """Freeing disables the events and empties the array, which a forked child must not do to its parent."""
    return lambda reader: lib.perf_buffer__free(reader) if os.getpid() == owner else None
