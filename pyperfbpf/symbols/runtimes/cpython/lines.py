"""CPython's line tables, which say what line of source each instruction came from."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pyperfbpf.fields.store import Array

_NO_LINE_3_10 = -128
# The kinds of entry from 3.11. Those below _ONE_LINE stay on the same line, and _ONE_LINE + n moves on by n.
_ONE_LINE, _NO_COLUMNS, _LONG = 10, 13, 14


def lines_at(table: bytes, minor: int, first_line: int, instructions: Array) -> list[int | None]:
    """The line of each instruction, counted in code units. It is None past the table's end.

    An instruction that the compiler added, and gave no line, gets the line before it. One that precedes the
    code's first statement gets its first line.
    """
    ends, lines, end, line = [0], [first_line], 0, first_line
    for length, step in _entries_3_10(table) if minor == 10 else _entries(table):
        end, line = end + length, line + step
        ends.append(end)
        lines.append(max(line, first_line))
    found = np.searchsorted(ends, instructions, "right").tolist()
    return [lines[entry] if entry < len(lines) else None for entry in found]


def _entries_3_10(table: bytes) -> Iterator[tuple[int, int]]:
    """Pairs of bytes: how much bytecode the entry covers, and how far its line is from the last."""
    for size, step in zip(table[::2], memoryview(table[1::2]).cast("b"), strict=False):
        yield size // 2, 0 if step == _NO_LINE_3_10 else step


def _entries(table: bytes) -> Iterator[tuple[int, int]]:
    """Only an entry's first byte has its top bit set. It holds the entry's kind, and the code units that it covers."""
    for at, byte in enumerate(table):
        if byte & 0x80:
            kind = byte >> 3 & 15
            if kind in (_NO_COLUMNS, _LONG):
                step = _signed_number(table[at + 1 : at + 7])
            else:
                step = kind - _ONE_LINE if _ONE_LINE <= kind < _NO_COLUMNS else 0
            yield (byte & 7) + 1, step


def _signed_number(data: bytes) -> int:
    """Six bits a byte, lowest first, for as long as bit 6 is set. The number's lowest bit is its sign."""
    number = 0
    for index, byte in enumerate(data):
        number |= (byte & 63) << 6 * index
        if not byte & 64:
            break
    return -(number >> 1) if number & 1 else number >> 1
