"""Cuts bytes into runs of whole records, in little memory, whether they come from a file, a pipe or zstd."""

from __future__ import annotations

import io
from collections.abc import Callable

import numpy as np

from pyperfbpf.errors import FormatError
from pyperfbpf.perf.decode import BadRecord, Index, scan

CHUNK = 4 << 20
#: Compressed records may grow to this many times their size, beyond the allowance.
MAX_EXPANSION = 1000
_ALLOWANCE = 64 << 20
_SIP = 1024  # compressed bytes at a time, which zstd cannot turn into more than 32 MiB

Consumer = Callable[[memoryview, Index, int], None]


class RecordStream:
    """Calls `consume(buffer, index, the buffer's offset)`. The buffer is reused afterwards."""

    def __init__(self, consume: Consumer, offset: int = 0, within: str = "") -> None:
        self.offset = offset  # of the first byte that has not been consumed
        self.pending = 0
        self.corrupt = False
        self._consume, self._within = consume, within
        self._buffer = np.empty(CHUNK, np.uint8).data

    def read_from(self, file: io.BufferedIOBase, size: int | None) -> None:
        """Takes `size` bytes, or all that there are."""
        end = None if size is None else self.offset + size
        while not self.corrupt:
            wanted = None if end is None else end - self.offset - self.pending
            count = file.readinto(self._buffer[self.pending :][:wanted])
            if not count:
                break
            self._grew(count)
        self.flush()

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest and not self.corrupt:
            count = min(len(rest), len(self._buffer) - self.pending)
            self._buffer[self.pending : self.pending + count] = rest[:count]
            rest = rest[count:]
            self._grew(count)

    def flush(self) -> None:
        buffer = self._buffer[: self.pending]
        index = scan(buffer)
        try:
            self._consume(buffer, index, self.offset)
        except BadRecord as error:
            raise self.error(error.problem, error.offset) from None
        self.offset += index.end
        self.pending -= index.end
        self.corrupt = index.corrupt
        self._buffer[: self.pending] = buffer[index.end :]

    def error(self, problem: str, start: int = 0) -> FormatError:
        return FormatError(f"the record at offset {self.offset + start}{self._within} {problem}")

    def _grew(self, count: int) -> None:
        self.pending += count
        if self.pending == len(self._buffer):
            self.flush()
        if self.pending == len(self._buffer) and not self.corrupt:  # a record with a trace after it
            larger = np.empty(2 * self.pending, np.uint8).data
            larger[: self.pending] = self._buffer
            self._buffer = larger


class Inflater:
    """The payloads of a file's compressed records are one zstd stream, and records straddle them."""

    def __init__(self, consume: Consumer) -> None:
        import zstandard

        self.records = RecordStream(consume, within=" of the decompressed data")
        self._room = _ALLOWANCE
        self._failure = zstandard.ZstdError
        self._stream = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)

    def feed(self, payload: memoryview, start: int) -> None:
        self._room += MAX_EXPANSION * len(payload)
        for at in range(0, len(payload), _SIP):
            try:
                data = self._stream.decompress(payload[at : at + _SIP])
            except self._failure as error:
                raise BadRecord(f"cannot be decompressed ({error})", start) from None
            self._room -= len(data)
            if self._room < 0:
                raise BadRecord(f"expands more than {MAX_EXPANSION} times, which is the limit", start)
            self.records.write(data)
            if self.records.corrupt:
                raise self.records.error("has an impossible size")
