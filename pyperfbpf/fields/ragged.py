"""Reading from many rows of different lengths at once."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pyperfbpf.fields.store import Array, Mask, Ragged


def load(rows: Ragged, offset: Array | np.uint64, size: int) -> tuple[Array, Mask]:
    """Reads the little-endian number of `size` bytes at `offset` in each row of bytes.

    Returns the numbers, and a mask of the rows that are too short to hold one. Their number is 0.
    """
    room = rows.lengths - size
    short: Mask = (room < 0) | (offset > room.view(np.uint64))
    if short.all():
        return np.zeros(len(short), f"u{size}"), short
    data = np.ascontiguousarray(rows.data)
    at_every_byte: Array = np.ndarray((len(data) - size + 1,), f"<u{size}", data, strides=(1,))
    places = rows.starts + offset.astype(np.int64)
    places[short] = 0
    values = at_every_byte[places]
    values[short] = 0
    return values, short


def flatten(rows: Ragged) -> Ragged:
    """Copies the rows, end to end, into an array of their own."""
    starts = np.cumsum(rows.lengths) - rows.lengths
    data = np.empty(int(rows.lengths.sum()), rows.data.dtype)
    for part in slices(rows):
        lengths, first = rows.lengths[part], int(starts[part.start])
        places = np.repeat(rows.starts[part] - starts[part], lengths)
        places += np.arange(first, first + len(places))
        data[first : first + len(places)] = rows.data[places]
    return Ragged(data, starts, rows.lengths)


def slices(rows: Ragged, items: int = 1 << 20) -> Iterator[slice]:
    """Cuts the rows into runs of about `items` items, so that work on every item needs only bounded memory."""
    ends = np.cumsum(rows.lengths)
    start = 0
    while start < len(ends):
        stop = int(np.searchsorted(ends, ends[start] + items, "right"))
        yield slice(start, stop)
        start = stop
