"""The lines of a perf-PID.map, as an index that is cheap to extend when the file grows."""

from __future__ import annotations

import re
import zlib
from dataclasses import dataclass, field

import numpy as np

from pyperfbpf.fields.store import Array
from pyperfbpf.perf.sideband import Mmap
from pyperfbpf.symbols.binaries.files import OpenFile, Version
from pyperfbpf.symbols.history.spaces import Spaces

_LINE = re.compile(rb"^(?:0x)?([0-9a-fA-F]{1,16}) +(?:0x)?([0-9a-fA-F]{1,16}) +(.+?)\r?\n", re.MULTILINE)


@dataclass(frozen=True)
class JitMap:
    """What has been read of one process's map. A map tells no times, so where lines overlap the last one holds."""

    names: list[str] = field(default_factory=list)
    #: The addresses from `bounds[i]` up to the next bound have the name `names[owners[i]]`, or none if that is -1.
    bounds: Array = field(default_factory=lambda: np.zeros(1, np.uint64))
    owners: Array = field(default_factory=lambda: np.full(1, -1))
    version: Version | None = None
    #: How many bytes have been parsed, and their checksum.
    size: int = 0
    checksum: int = 0

    def find(self, addresses: Array) -> Array:
        """Returns an index into `names` for each address, or -1."""
        found: Array = self.owners[np.searchsorted(self.bounds, addresses, "right") - 1]
        return found

    def updated(self, file: OpenFile) -> JitMap:
        """Returns the map as the file has it now. Only the lines that were added since are parsed."""
        if file.version == self.version:
            return self
        with open(file.fd, "rb", closefd=False) as stream:
            text = stream.read()
        whole = memoryview(text)[: text.rfind(b"\n") + 1]
        # Some runtimes write the file anew, and do not append to it.
        old = self if zlib.crc32(whole[: self.size]) == self.checksum else JitMap()
        lines = [
            Mmap(0, 0, 0, int(start, 16), int(size, 16), 0, name.decode(errors="surrogateescape"), 0)
            for start, size, name in _LINE.findall(whole[old.size :])
        ]
        spaces = Spaces(lines)
        bounds = np.union1d(old.bounds, spaces.bounds)
        newer = spaces.find(np.full(len(bounds), len(lines) - 1), bounds)
        owners = np.where(newer < 0, old.find(bounds), newer + len(old.names))
        names = old.names + [line.path for line in lines]
        return JitMap(
            names, bounds, owners, file.version, len(whole), zlib.crc32(whole[old.size :], old.checksum)
        )
