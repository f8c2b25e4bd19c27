"""Puts samples in time order, in place. Files are nearly in order: sorted runs, one a CPU, that overlap."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pyperfbpf.fields.store import Array, Ragged, is_uniform
from pyperfbpf.perf.decode import Decoded

_BLOCK = 1 << 18  # samples compared at a time, so that the answers need no fresh memory
_SHORT_RUN = 2048  # below this on average, looking at each run costs more than it saves


def sort_by_time(samples: Decoded) -> None:
    """Ties keep their order."""
    time = samples.arrays.get("time")
    if not isinstance(time, np.ndarray):
        return
    arrays: list[Array] = list({id(mask): mask for mask in samples.absent.values()}.values())
    for array in samples.arrays.values():
        arrays += [array.starts, array.lengths] if isinstance(array, Ragged) else [array]
    arrays = [array for array in arrays if not is_uniform(array)]
    for span in list(tangles(time)):
        order = np.argsort(time[span], kind="stable")
        scratch = np.empty(len(order) * max(array.itemsize for array in arrays), np.uint8)
        for part in (array[span] for array in arrays):
            if part[0] != part[-1] or (part != part[0]).any():
                # Any mode but the default writes straight to `out`.
                part[:] = np.take(part, order, out=scratch[: part.nbytes].view(part.dtype), mode="clip")


def _descents(time: Array) -> Array:
    """Where a sample is earlier than the one before it."""
    blocks = ((at, time[at : at + _BLOCK + 1]) for at in range(0, max(len(time), 1), _BLOCK))
    return np.concatenate([np.flatnonzero(block[1:] < block[:-1]) + (at + 1) for at, block in blocks])


def tangles(time: Array) -> Iterator[slice]:
    """Spans that can each be sorted alone, and outside which every sample is already in its place.

    A sample is in its place if none before it is later and none after it is earlier.
    """
    starts = _descents(time)
    if not len(starts):
        return
    if len(starts) * _SHORT_RUN > len(time):
        yield slice(0, len(time))
        return
    latest_before = np.maximum.accumulate(time[starts - 1])
    earliest_after = np.minimum.accumulate(time[starts][::-1])[::-1]
    bounds = [0, *starts.tolist(), len(time)]
    tangle_start = 0
    for run in range(len(bounds) - 1):
        first, times = bounds[run], time[bounds[run] : bounds[run + 1]]
        settled = np.searchsorted(times, latest_before[run - 1], "left") if run else 0
        end = np.searchsorted(times, earliest_after[run], "right") if run < len(starts) else len(times)
        if run == 0 or run == len(starts) or settled < end:
            if run:
                yield slice(tangle_start, first + int(settled))
            tangle_start = first + int(end)
