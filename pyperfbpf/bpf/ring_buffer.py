"""BPF ring buffers."""

from __future__ import annotations

import ctypes
import errno
import math
import select
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from pyperfbpf._native import ffi, lib
from pyperfbpf.bpf.ctype import ctypes_of
from pyperfbpf.bpf.handle import Handle
from pyperfbpf.bpf.messages import failure, libbpf_messages, take_pieces
from pyperfbpf.bpf.raw import RawMap
from pyperfbpf.bpf.shapes import Shape
from pyperfbpf.caching import cached_property
from pyperfbpf.errors import UsageError

# A waiting reader checks this often, since a record may come without a wake-up, or the map may be closed.
_NAP_SECONDS = 0.05


class RingBuffer:
    """Reads the records that BPF programs put in a ring buffer map.

    Iterating takes the records that are there, and ends when there are none; `read()` can wait for some.
    Records are bytes, unless the map declares `__type(value, ...)` or you assign a ctypes type to
    `value_type`.
    """

    _PADDING = 0  # how many bytes the kernel may add to a record

    def __init__(self, raw: RawMap, value: Callable[[], Shape] | None, owner: object) -> None:
        self._raw = raw
        self._find_value = value
        # Holding the BpfObject keeps it from being collected, which would detach its programs.
        self._owner = owner
        self._pieces = ffi.new("struct ppb_pieces *")
        self._reader: Handle[Any] | None = None
        # Records wait here until they are handed out, so that leaving a loop early loses none.
        self._taken: deque[bytes] = deque()

    @property
    def name(self) -> str:
        return self._raw.name

    @cached_property
    def value_type(self) -> Any:
        return ctypes_of(self._find_value()) if self._find_value else None

    def fileno(self) -> int:
        """Readable when there are records."""
        return self._raw.fileno()

    def __iter__(self) -> Iterator[Any]:
        self._raw.handle.check()
        while self._taken or self._take():
            record = self._typed(self._taken[0])
            self._taken.popleft()
            yield record

    def read(self, timeout: float | None = None) -> list[Any]:
        """The next records, once there is one; an empty list after `timeout` seconds."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        poller = select.poll()
        poller.register(self._descriptor_to_poll(), select.POLLIN)
        while not (self._taken or self._take()) and (left := deadline - time.monotonic()) > 0:
            poller.poll(1000 * min(left, _NAP_SECONDS))
        records = [self._typed(record) for record in self._taken]
        self._taken.clear()
        return records

    def __repr__(self) -> str:
        return f"<ring buffer `{self.name}`>"

    def _descriptor_to_poll(self) -> int:
        return self.fileno()

    def _typed(self, record: bytes) -> Any:
        if self.value_type is None:
            return record
        if not 0 <= len(record) - (size := ctypes.sizeof(self.value_type)) <= self._PADDING:
            raise UsageError(
                f"{self._raw.what} holds a record of {len(record)} bytes, but {self.value_type.__name__} "
                f"has {size}. Set its value_type to None to get bytes."
            )
        return self.value_type.from_buffer_copy(record)

    def _take(self) -> bool:
        with self._raw.handle as fd:
            if self._reader is None:
                self._reader = self._open_reader(fd)
            with self._reader as reader:
                result = self._consume(reader)
        if result < 0 and result != -errno.EAGAIN:
            raise failure(f"read {self._raw.what}", -result)
        return bool(self._taken)

    def _consume(self, reader: Any) -> int:
        result: int = lib.ring_buffer__consume(reader)
        self._taken.extend(record for _, record in take_pieces(self._pieces))
        return result

    def _open_reader(self, fd: int) -> Handle[Any]:
        with libbpf_messages() as warnings:
            reader, code = lib.ppb_record_reader(fd, self._pieces), ffi.errno
        if not reader:
            raise failure(f"read {self._raw.what}", code, warnings)
        return Handle(reader, lib.ring_buffer__free, self._raw.what)

    def _close(self) -> None:
        self._raw.close()  # first, so that no other thread opens a reader behind us
        self._taken.clear()
        if self._reader:
            self._reader.close()
