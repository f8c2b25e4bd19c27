"""Puts samples in time order, in place. Files are nearly in order: sorted runs, one a CPU, that overlap."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial

import numpy as np

from pyperfbpf.fields.store import Array, Ragged, is_uniform
from pyperfbpf.perf.decode import Decoded

_BLOCK = 1 << 18  # samples compared at a time, so that the answers need no fresh memory
_BATCH = 1 << 15
_SPANS_A_THREAD, _MAX_THREADS = 4, 4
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
    spans = list(_joined(tangles(time)))
    threads = min(len(os.sched_getaffinity(0)), len(spans) // _SPANS_A_THREAD, _MAX_THREADS)
    longest = max((span.stop - span.start for span in spans), default=0)
    _share(partial(_sort, iter(spans), longest, time, arrays), threads)


def _share(work: Callable[[], None], threads: int) -> None:
    """Runs `work` in so many threads at once, counting this one."""
    helpers = []
    with ExitStack() as stack:
        if threads > 1:
            with suppress(RuntimeError):  # Python starts no threads once it is shutting down
                from concurrent.futures import ThreadPoolExecutor

                pool = stack.enter_context(ThreadPoolExecutor(threads - 1, "pyperfbpf-sort"))
                for _ in range(threads - 1):
                    helpers.append(pool.submit(work))
        work()
    for helper in helpers:
        helper.result()


def _sort(spans: Iterator[slice], longest: int, time: Array, arrays: list[Array]) -> None:
    scratch = np.empty(longest * max((array.itemsize for array in arrays), default=0), np.uint8)
    for span in spans:
        order = np.argsort(time[span], kind="stable")
        for part in (array[span] for array in arrays):
            if part[0] != part[-1] or (part != part[0]).any():
                # Any mode but the default writes straight to `out`.
                part[:] = part.take(order, out=scratch[: part.nbytes].view(part.dtype), mode="clip")


def _joined(spans: Iterator[slice]) -> Iterator[slice]:
    """Short neighbours as one, so that numpy works for long enough without the GIL."""
    joined = next(spans, None)
    if joined:
        for span in spans:
            if span.stop - joined.start > _BATCH or span.start - joined.stop > _SHORT_RUN:
                yield joined
                joined = span
            joined = slice(joined.start, span.stop)
        yield joined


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
