"""Reading from many rows of different lengths at once."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pyperfbpf.fields.store import Array, Mask, Ragged


def load(rows: Ragged, offset: Array | np.uint64, size: int) -> tuple[Array, Mask]:
    """The little-endian number at `offset` in each row of bytes, and the rows too short, which give 0."""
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
    """The same rows, end to end in an array of their own."""
    starts = np.cumsum(rows.lengths) - rows.lengths
    data = np.empty(int(rows.lengths.sum()), rows.data.dtype)
    for part in slices(rows):
        lengths, first = rows.lengths[part], int(starts[part.start])
        places = np.repeat(rows.starts[part] - starts[part], lengths)
        places += np.arange(first, first + len(places))
        data[first : first + len(places)] = rows.data[places]
    return Ragged(data, starts, rows.lengths)


def slices(rows: Ragged, items: int = 1 << 20) -> Iterator[slice]:
    """Runs of rows with about `items` items each, which bound the memory of work done item by item."""
    ends = np.cumsum(rows.lengths)
    start = 0
    while start < len(ends):
        stop = int(np.searchsorted(ends, ends[start] + items, "right"))
        yield slice(start, stop)
        start = stop
