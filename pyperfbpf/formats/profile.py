"""Samples or counts added up by stack: what flame graphs, pprof and reports are made from."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyperfbpf.errors import printable
from pyperfbpf.fields.store import Array, EventInfo, Mask, Ragged
from pyperfbpf.formats.keys import are_counts, count_keys, totals, value_text
from pyperfbpf.formats.weights import WEIGHT
from pyperfbpf.perf.attr import Attr, Type
from pyperfbpf.samples.offline import refusal
from pyperfbpf.samples.ranking import OVERFLOW, combine, group, symbol_or_module
from pyperfbpf.samples.table import Table
from pyperfbpf.symbols.stacks.resolve import Frame, resolve_stacks

Labels = tuple[tuple[str, str], ...]

_CLOCKS = (0, 1)  # PERF_COUNT_SW_CPU_CLOCK and _TASK_CLOCK


@dataclass(frozen=True)
class Profile:
    """Samples added up. Unless noted, each array has a row for every distinct pair of a stack and its labels."""

    frames: list[Frame]
    inlined: Mask  # by frame, as in Stacks
    stacks: Ragged  # indices into `frames`, leaf first
    truncated: Mask
    labels: list[Labels]  # names and values: the thread's name, or the keys of counts
    label_ids: Array
    counts: Array
    weights: Array
    ids: Array  # by sample: its row


def by_event(samples: Table) -> list[tuple[EventInfo, Table]]:
    """Splits samples by event, since the periods of different events cannot be added up.

    Events without samples are left out, unless there are no samples at all.
    """
    store = samples._store
    if "event" not in store.arrays or not store.length:
        return [(store.events[0], samples)]
    index = store.flat("event")
    same: dict[str, list[int]] = {}  # a hybrid CPU may have an event once for each kind of core
    for number in np.flatnonzero(np.bincount(index)).tolist():
        same.setdefault(store.events[number].name, []).append(number)
    return [
        (
            store.events[numbers[0]],
            samples._take(np.flatnonzero(np.isin(index, numbers))),
        )
        for numbers in same.values()
    ]


def unit(event: EventInfo, samples: Table) -> str:
    """Names the unit of the weights that `weigh` returns."""
    if samples._store.weight is not None:
        return samples._store.weight
    if not has_periods(samples):
        return "samples"
    attr = Attr.unpack(event.attr)
    return "nanoseconds" if attr.type == Type.SOFTWARE and attr.config in _CLOCKS else "events"


def weigh(samples: Table) -> tuple[Array, Array]:
    """Returns, for each row, how many samples it is and how many events those stand for."""
    store = samples._store
    counts = store.flat("count") if are_counts(samples) else np.ones(store.length, np.uint64)
    if store.weight is not None:
        return counts, store.flat(WEIGHT)
    return counts, store.flat("period") if has_periods(samples) else counts


def summarise(samples: Table, *, lines: bool, columns: Sequence[str] = ()) -> Profile:
    """Adds up the samples of one event. With `lines`, frames have files and lines, and inlined functions
    appear. Samples are told apart by the `columns` too, which label those that have a value.
    """
    resolved = resolve_stacks(samples._store, samples._history, lines=lines, merged=True)
    labels, label_ids = _label(samples, columns)
    ids, members = combine((resolved.ids, label_ids), len(samples))
    rows = resolved.ids[members]
    counts, weights = (totals(ids, values, len(members)) for values in weigh(samples))
    return Profile(
        resolved.frames,
        resolved.inlined,
        resolved.stacks[rows],
        resolved.truncated[rows],
        labels,
        label_ids[members],
        counts,
        weights,
        ids,
    )


def module_name(frame: Frame) -> str:
    return printable(os.path.basename(frame.module or ""))


def frame_name(frame: Frame) -> str:
    return printable(symbol_or_module(frame))


def stack_text(stack: Sequence[Frame] | None) -> str:
    """A stack by its functions alone, from the root. It is the same in another run, whose addresses differ."""
    return ";".join(map(frame_name, reversed(stack or ())))


def has_periods(samples: Table) -> bool:
    store = samples._store
    return "period" in store.arrays and not np.any(store.absent.get("period", False))


def _label(samples: Table, columns: Sequence[str]) -> tuple[list[Labels], Array]:
    counted = are_counts(samples)
    if counted:
        names = [name for name in count_keys(samples) if name != "stack"]
    else:
        names = [] if refusal(samples._store, "comm") else ["comm"]
    names += (name for name in columns if name not in names)
    grouped = [group(samples._column(name)) for name in names]
    overflow = samples._store.flat("overflow") if counted else np.zeros(len(samples), np.bool_)
    ids, members = combine((*(index for _, index in grouped), overflow), len(samples))
    optional = () if counted else columns
    pairs_by_name = [
        [
            None if value is None and name in optional else (printable(name), value_text(name, value))
            for value in keys[index[members]].tolist()
        ]
        for name, (keys, index) in zip(names, grouped, strict=True)
    ]
    labels = [
        (("overflow", OVERFLOW),) if full else tuple(filter(None, pairs))
        for full, *pairs in zip(overflow[members].tolist(), *pairs_by_name, strict=True)
    ]
    return labels, ids
