"""Samples counted by address and time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pyperfbpf.fields.store import Array
from pyperfbpf.formats.keys import are_counts
from pyperfbpf.samples.table import Table

_ROWS, _COLUMNS = 100, 160


class Heat(NamedTuple):
    """The page's heat map. `counts` has a row for each block of addresses, and a column for each span of
    time.
    """

    addresses: Array  # where each row starts, ascending
    size: int  # bytes in a row
    step: int  # nanoseconds in a column, from the first sample on
    counts: Array


def heat_map(samples: Table) -> Heat | None:
    """An address space is nearly all holes, so only the blocks that have samples get a row."""
    if are_counts(samples) or not {"addr", "time"} <= samples._store.arrays.keys():
        return None
    address, time = samples["addr"], samples["time"]
    known = ~(np.ma.getmaskarray(address) | np.ma.getmaskarray(time))
    address, time = np.asarray(address)[known], np.asarray(time)[known]
    if not len(address):
        return None
    blocks, shift = np.sort(address), 0
    while len(blocks := blocks[np.append(True, blocks[1:] != blocks[:-1])]) > _ROWS:
        blocks, shift = blocks >> np.uint64(1), shift + 1
    rows = np.searchsorted(blocks, address >> np.uint64(shift))
    step = int(np.ptp(time)) // _COLUMNS + 1
    columns = ((time - time.min()) // np.uint64(step)).astype(np.intp)
    counts = np.bincount(rows * _COLUMNS + columns, minlength=len(blocks) * _COLUMNS)
    return Heat(blocks << np.uint64(shift), 1 << shift, step, counts.reshape(-1, _COLUMNS))
