"""Puts together what the kernel sends of code objects, and of the Python stacks that it counts."""

from __future__ import annotations

import re
import sys
from typing import Any

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.fields.store import Array
from pyperfbpf.perf.sideband import PythonCode

_HEAD = ffi.sizeof("struct ppb_python_piece")
#: More than a table of counts holds. The kernel also sends the stacks that a full table has no room for.
_MOST_STACKS = 1 << 17
#: A str may hold these, but no encoding can. The others stand for the bytes of a path that is not UTF-8.
_LONE_SURROGATES = re.compile("[\ud800-\udc7f\udd00-\udfff]")


class Assembler:
    """Several CPUs may be sending the same code object, and a full ring may cut one short."""

    def __init__(self) -> None:
        #: The words of each counted stack, by its hash.
        self.stacks: dict[int, Array] = {}
        self._pieces: dict[int, dict[tuple[int, int], bytes]] = {}

    def add(self, record: bytes) -> PythonCode | None:
        """Takes a struct ppb_python_piece and its bytes, and returns the code object that it completes, if any."""
        head = ffi.from_buffer("struct ppb_python_piece *", record)
        data = record[_HEAD : _HEAD + head.size]
        if head.is_stack:
            if len(self.stacks) < _MOST_STACKS:
                self.stacks[head.hash] = np.frombuffer(data, np.uint64)
            return None
        self._pieces.setdefault(head.hash, {})[head.part, head.offset] = data
        return _joined(head, self._pieces.pop(head.hash)) if head.is_last else None


def _joined(head: Any, pieces: dict[tuple[int, int], bytes]) -> PythonCode | None:
    """None if pieces are lacking, because another CPU's copy has just used them up."""
    parts = [
        b"".join(pieces.get((part, offset), b"") for offset in range(0, size, lib.PPB_PYTHON_PIECE))
        for part, size in enumerate(head.sizes)
    ]
    if list(map(len, parts)) != list(head.sizes):
        return None
    name, file = map(_text, parts, head.widths)
    return PythonCode(0, head.hash, name, file, head.first_line, head.minor, parts[lib.PPB_PYTHON_LINES])


def _text(data: bytes, width: int) -> str:
    """The characters of a str, as CPython stores them."""
    if width == 1:
        return data.decode("latin-1")
    characters = np.frombuffer(data, f"u{width}").tolist()
    return _LONE_SURROGATES.sub("\ufffd", "".join(chr(min(each, sys.maxunicode)) for each in characters))
