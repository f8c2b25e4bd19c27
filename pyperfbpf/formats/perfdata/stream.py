"""Cuts bytes into runs of whole records, in little memory, whether they come from a file, a pipe or zstd."""

from __future__ import annotations

import io
from collections.abc import Callable

from pyperfbpf.errors import FormatError
from pyperfbpf.perf.decode import BadRecord, Index, scan

CHUNK = 4 << 20
#: Compressed records may grow to this many times their size, beyond the allowance.
MAX_EXPANSION = 1000
_ALLOWANCE = 64 << 20
_SIP = 1024  # compressed bytes at a time, which zstd cannot turn into more than 32 MiB

Consumer = Callable[[memoryview, Index, int], None]


class RecordStream:
    """Cuts input into runs of whole records, and calls `consume(buffer, index, offset)` for each run.

    `offset` is the buffer's place in the input. The buffer is reused once the call returns.
    """

    def __init__(self, consume: Consumer, offset: int = 0, within: str = "") -> None:
        self.offset = offset  # of the first byte that has not been consumed
        self.pending = 0
        self.corrupt = False
        self._consume, self._within = consume, within
        self._written = bytearray()

    def read_from(self, file: io.BufferedIOBase, size: int | None) -> None:
        """Takes `size` bytes, or all that there are."""
        rest = buffer = memoryview(b"")
        while True:
            if len(buffer) < max(CHUNK, 2 * len(rest)):  # a record can have a long hardware trace after it
                buffer = memoryview(bytearray(max(CHUNK, 2 * len(rest))))
            buffer[: len(rest)] = rest
            count = file.readinto(buffer[len(rest) :][:size])
            filled = buffer[: len(rest) + count]
            self._hand_over(filled, index := scan(filled))
            if not count or index.corrupt:
                return
            rest, size = filled[index.end :], None if size is None else size - count

    def write(self, data: bytes) -> None:
        self._written += data
        if len(self._written) >= max(CHUNK, 2 * self.pending):
            self.flush()

    def flush(self) -> None:
        if not self.corrupt:
            buffer = memoryview(self._written)
            index = scan(buffer)
            self._hand_over(buffer, index)
            self._written = bytearray(buffer[index.end :])

    def error(self, problem: str, start: int = 0) -> FormatError:
        return FormatError(f"the record at offset {self.offset + start}{self._within} {problem}")

    def _hand_over(self, buffer: memoryview, index: Index) -> None:
        try:
            self._consume(buffer, index, self.offset)
        except BadRecord as error:
            raise self.error(error.problem, error.offset) from None
        self.offset += index.end
        self.pending, self.corrupt = len(buffer) - index.end, index.corrupt


class Inflater:
    """Decompresses `perf record -z`. All compressed records form one zstd stream, so a record may span two."""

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
