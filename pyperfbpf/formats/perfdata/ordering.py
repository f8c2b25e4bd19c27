"""Puts a file's samples in time order, in place.

perf writes one CPU's ring after another, so a file is a series of sorted runs that overlap their neighbours.
Sorting only the overlaps takes far less time and memory than sorting the whole.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pyperfbpf.fields.store import Array, Ragged
from pyperfbpf.perf.decode import Decoded

_SHORT_RUN = 2048  # when runs are shorter than this on average, one sort of everything is quicker


def sort_by_time(samples: Decoded) -> None:
    """Samples with the same time keep their order."""
    time = samples.arrays.get("time")
    if not isinstance(time, np.ndarray):
        return
    # Several arrays may share one mask, which must be moved only once.
    arrays: list[Array] = list({id(mask): mask for mask in samples.absent.values()}.values())
    for array in samples.arrays.values():
        arrays += [array.starts, array.lengths] if isinstance(array, Ragged) else [array]
    for span in list(tangles(time)):
        order = np.argsort(time[span], kind="stable")
        for array in arrays:
            array[span] = array[span][order]


def tangles(time: Array) -> Iterator[slice]:
    """Spans that can each be sorted alone, and outside which every sample is already in its place.

    A sample is in its place if none before it is later and none after it is earlier.
    """
    starts = np.flatnonzero(time[1:] < time[:-1]) + 1  # where each run but the first begins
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
