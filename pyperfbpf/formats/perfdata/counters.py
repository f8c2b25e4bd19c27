"""Samples that carry counter values (`perf record -e '{a,b}:S'`), read as perf reads them.

Each counter that has moved since its last reading gives one sample, whose period is the difference.
"""

from __future__ import annotations

import numpy as np

from pyperfbpf.errors import FormatError
from pyperfbpf.fields.store import Array, Ragged
from pyperfbpf.formats.perfdata.events import Demultiplexer
from pyperfbpf.perf.attr import Flag
from pyperfbpf.perf.decode import Decoded
from pyperfbpf.perf.layout import ReadFormat, read_entry_words


def expand_readings(samples: Decoded, events: Demultiplexer, offset: int) -> Decoded:
    """`samples` are in time order. `offset` is where the file's attributes are."""
    rows, values, ids = _readings(samples, events)
    if not len(rows):
        return samples
    owners, known = events.owners(ids)
    if len(events.attrs) > 1 and not known.all():
        raise FormatError(
            f"a sample reads counter {ids[known.argmin()]}, unknown to the events at offset {offset}"
        )
    tid = samples.arrays.get("tid")
    inherited = np.array([bool(attr.flags & Flag.INHERIT) for attr in events.attrs])[owners]
    # An inherited counter keeps its id in every thread, but counts apart.
    threads = tid[rows] * inherited if isinstance(tid, np.ndarray) else np.zeros(len(rows), np.uint32)
    periods = _differences(values, ids, threads)

    plain = np.ones(samples.length, np.bool_)
    plain[rows] = False
    moved = periods != 0
    sources = np.concatenate([rows[moved], np.flatnonzero(plain)])
    order = np.argsort(sources, kind="stable")
    sources, read = sources[order], order < moved.sum()
    arrays = {name: array[sources] for name, array in samples.arrays.items()}
    absent = {name: mask[sources] for name, mask in samples.absent.items()}
    for name, changed in (("period", periods), ("id", ids), ("event", owners)):
        if name not in arrays:
            arrays[name], absent[name] = np.zeros(len(sources), changed.dtype), ~read
        column = arrays[name]
        assert isinstance(column, np.ndarray)
        column[read] = changed[moved][order[read]]
        if name in absent:
            absent[name] = absent[name] & ~read
    return Decoded(len(sources), arrays, absent)


def _readings(samples: Decoded, events: Demultiplexer) -> tuple[Array, Array, Array]:
    """Each reading's sample, value and counter."""
    parts: list[tuple[Array, ...]] = [(np.empty(0, np.int64), np.empty(0, np.uint64), np.empty(0, np.uint64))]
    count, counter = samples.arrays.get(".count"), samples.arrays.get(".counter")
    if isinstance(count, np.ndarray) and isinstance(counter, np.ndarray):
        rows = np.flatnonzero(counter)
        parts.append((rows, count[rows], counter[rows]))
    group = samples.arrays.get(".group")
    if isinstance(group, Ragged):
        formats = np.array([attr.read_format for attr in events.attrs], np.uint64)
        words = np.array([read_entry_words(int(one)) for one in formats])
        event = samples.arrays.get("event", np.zeros(samples.length, np.uint16))
        assert isinstance(event, np.ndarray)
        members = group.lengths // words[event] * (formats & np.uint64(ReadFormat.ID) != 0)[event]
        rows = np.repeat(np.arange(samples.length), members)
        nth = np.arange(len(rows)) - (np.cumsum(members) - members)[rows]
        places = group.starts[rows] + nth * words[event[rows]]
        parts.append((rows, group.data[places], group.data[places + 1]))
    rows, values, ids = (np.concatenate(part) for part in zip(*parts, strict=True))
    return rows, values, ids


def _differences(values: Array, ids: Array, threads: Array) -> Array:
    order = np.lexsort((threads, ids))
    values, ids, threads = values[order], ids[order], threads[order]
    same = (ids[1:] == ids[:-1]) & (threads[1:] == threads[:-1])
    steps = values.copy()
    steps[1:] -= values[:-1] * same
    differences: Array = np.empty_like(steps)
    differences[order] = steps
    return differences
