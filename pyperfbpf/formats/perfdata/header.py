"""The start of a perf.data, and reading parts of one without trusting their sizes."""

from __future__ import annotations

import os
import struct
from typing import Any, NamedTuple

from pyperfbpf.errors import FormatError

MAGIC = b"PERFILE2"
PIPE_HEADER = struct.Struct("<8sQ")  # the magic, and the header's size
#: Then the size of an attribute's entry; the attributes, the data and an unused section; feature bits.
FILE_HEADER = struct.Struct("<8sQQ4Q16x32s")
HEADER_WITHOUT_FEATURES = FILE_HEADER.size - 32
SECTION = struct.Struct("<QQ")

_LOOKALIKES = {
    MAGIC[::-1]: "it was recorded on a big-endian machine, which is not supported",
    b"PERFFILE": "it is in the format of perf before Linux 3.4, which is not supported",
    b"\x1f\x8b": "it is compressed with gzip: unpack it first (a pprof file cannot be loaded)",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd as a whole: unpack it first",
    b"\xfd7zXZ": "it is compressed with xz: unpack it first",
    b"PAR1": "it is a Parquet file: read it with pyarrow or DuckDB",
}


class Section(NamedTuple):
    """A range of bytes in the file."""

    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size


def header_size(start: bytes) -> int:
    """Checks the first 16 bytes of a file."""
    if not start:
        raise FormatError("it is empty: at offset 0 there should be a header. Perhaps the recording failed")
    if len(start) < PIPE_HEADER.size and MAGIC.startswith(start[:8]):
        raise FormatError(f"it ends at offset {len(start)}, inside its header")
    if not start.startswith(MAGIC):
        reasons = (reason for magic, reason in _LOOKALIKES.items() if start.startswith(magic))
        raise FormatError(f"no perf.data starts with {start[:8]!r} at offset 0; " + next(reasons, _CURE))
    size: int = PIPE_HEADER.unpack(start)[1]
    if size not in (PIPE_HEADER.size, HEADER_WITHOUT_FEATURES, FILE_HEADER.size):
        raise FormatError(f"its header has the impossible size {size}, at offset 8")
    return size


_CURE = "give a file that `perf record` or `pyperfbpf record` wrote"


class Cursor:
    """Reads the fields of one part of a file, which starts at `offset`."""

    def __init__(self, data: bytes, offset: int, what: str) -> None:
        self.data, self.offset, self._what = data, offset, what
        self._at = 0

    @property
    def left(self) -> int:
        return len(self.data) - self._at

    def take(self, size: int) -> bytes:
        if not 0 <= size <= self.left:
            raise FormatError(f"{self._what} is corrupt at offset {self.offset + self._at}")
        self._at += size
        return self.data[self._at - size : self._at]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def u32(self) -> int:
        return int.from_bytes(self.take(4), "little")

    def words(self, count: int) -> tuple[int, ...]:
        data = self.take(8 * count)
        return struct.unpack(f"<{count}Q", data)

    def string(self) -> str:
        return os.fsdecode(self.take(self.u32()).partition(b"\0")[0])


class Parts:
    """Reads sections of a file that can seek, and refuses those that lie outside it."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self.size = os.fstat(fd).st_size
        self._unread = 2 * self.size  # sections that overlap could otherwise be read without bound

    def holds(self, section: Section) -> bool:
        return section.end <= self.size

    def read(self, section: Section, what: str) -> Cursor:
        if not self.holds(section):
            raise FormatError(
                f"{what} should lie at offset {section.offset}, in {section.size} bytes, "
                f"but the file ends at {self.size}: it is cut off or corrupt"
            )
        self._unread -= section.size
        if self._unread < 0:
            raise FormatError(f"{what}, at offset {section.offset}, overlaps other sections")
        return Cursor(os.pread(self._fd, section.size, section.offset), section.offset, what)
