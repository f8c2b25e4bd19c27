"""Builds the columns that users see from the arrays that were recorded."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyperfbpf.fields.data_src import bits
from pyperfbpf.fields.ragged import flatten
from pyperfbpf.fields.read import absent, read_field
from pyperfbpf.fields.store import Array, Mask, Ragged, Store
from pyperfbpf.fields.table import find_field
from pyperfbpf.filters.evaluate import read_comm
from pyperfbpf.filters.parser import parse
from pyperfbpf.filters.syntax import is_signed, mark_signed
from pyperfbpf.samples.offline import signed_columns
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.stacks.resolve import TRUNCATED, resolve_stacks


class Column(NamedTuple):
    """One value for each sample. `missing` marks the samples that have none, and is None if that cannot
    happen.
    """

    values: Array
    missing: Mask | None
    #: For a column of strings: the distinct ones, into which `values` are indices.
    texts: Array | None = None

    def public(self) -> Array:
        """Returns the array that users get. It is read-only, because it may share the recording's memory."""
        values = np.ascontiguousarray(self.values).view()
        if self.texts is not None:
            values = np.append(self.texts, "").take(values, mode="clip")
        values.flags.writeable = False
        return (
            values if self.missing is None else np.ma.MaskedArray(values, self.missing.copy(), shrink=False)
        )


class Branch(NamedTuple):
    """A taken branch. What the hardware did not record is None."""

    source: int
    target: int
    mispredicted: bool | None
    cycles: int | None


def read_column(store: Store, history: History, name: str) -> Column:
    """Reads a field, "event", or any other column that is stored."""
    if name in store.texts:
        return Column(store.flat(name), store.absent.get(name), _objects(store.texts[name]))
    field = find_field(name, store.machine.arch)
    if field is None:
        return _other(store, name)
    if field.name == "comm":
        comms, missing = read_comm(store, history)
        return Column(_decode(comms), missing)
    if field.name == "stack":
        return Column(_stacks(store, history), absent(store, "callchain"))
    if field.name == "branches":
        return Column(_branches(store.ragged("branches")), absent(store, "branches"))
    if field.name == "raw":
        raw = store.ragged("raw")
        return Column(_objects(raw.row(i).tobytes() for i in range(store.length)), absent(store, "raw"))
    # Counts store a key under the spelling that the user gave it, which may be an alias.
    if name != field.name and name in store.arrays:
        return Column(store.flat(name).astype(field.dtype), absent(store, name))
    return Column(*read_field(store, field.name))


def _other(store: Store, name: str) -> Column:
    if name == "event":
        events = _objects(event.name for event in store.events)
        return Column(
            events[store.flat(name) if name in store.arrays else np.zeros(store.length, np.intp)], None
        )
    values, missing = read_field(store, name)
    return Column(as_written(values, name, store), missing)


def as_written(values: Array, text: str, store: Store) -> Array:
    """Expressions are evaluated as unsigned numbers. This gives a signed one its sign."""
    return (
        values.view(np.int64)
        if values.dtype == np.uint64 and is_signed(mark_signed(parse(text), signed_columns(store)))
        else values
    )


def gather(length: int, parts: Sequence[tuple[Array | slice, Column]]) -> Column:
    """Makes one column from parts that each cover some of its rows."""
    if len(parts) == 1:
        return parts[0][1]
    first, numbers = parts[0][1], dict[str, int]()
    values = np.empty(length, first.values.dtype)
    missing = None if all(part.missing is None for _, part in parts) else np.zeros(length, np.bool_)
    for rows, part in parts:
        if part.texts is None:
            values[rows] = part.values
        else:
            values[rows] = np.array([numbers.setdefault(text, len(numbers)) for text in part.texts])[
                part.values
            ]
        if missing is not None and part.missing is not None:
            missing[rows] = part.missing
    return Column(values, missing, None if first.texts is None else _objects(numbers))


def _objects(items: Iterable[Any]) -> Array:
    return np.fromiter(items, object)


def runs(values: Array) -> tuple[Array, Array]:
    """Returns the value and the length of each stretch of equal values."""
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1])[: len(values)])
    return values[starts], np.diff(starts, append=len(values))


def _decode(names: Array) -> Array:
    """Turns threads' names from bytes into text. Nearly all are ASCII, so their bytes only need widening."""
    names, lengths = runs(names)
    codes = np.ascontiguousarray(names, "S16").view(np.uint8)
    text = codes.astype(np.uint32).view("U16")
    others = np.zeros(len(names), np.bool_)
    others[np.flatnonzero(codes >= 128) // 16] = True
    distinct, which = np.unique(names[others], return_inverse=True)
    text[others] = np.array([os.fsdecode(name) for name in distinct.tolist()], "U16")[which]
    return text.repeat(lengths)


def _stacks(store: Store, history: History) -> Array:
    """A tuple of frames for each sample. Samples with the same stack share it."""
    resolved = resolve_stacks(store, history)
    frames, stacks = _objects(resolved.frames), resolved.stacks
    ends = ((TRUNCATED,) if cut else () for cut in resolved.truncated.tolist())
    distinct = _objects((*frames[stacks.row(i)], *end) for i, end in enumerate(ends))
    column: Array = distinct[resolved.ids]
    return column


def _branches(rows: Ragged) -> Array:
    rows = flatten(rows)
    flags = rows.data["flags"]
    # perf_branch_entry: bit 0 is "mispredicted" and bit 1 "predicted"; bits 4 to 19 are cycles, or 0.
    mispredicted = np.array([None, True, False, True], object)[bits(flags, 0, 2)]
    cycles = [count or None for count in bits(flags, 4, 16).tolist()]
    entries = list(
        map(Branch, rows.data["source"].tolist(), rows.data["target"].tolist(), mispredicted, cycles)
    )
    places = zip(rows.starts.tolist(), rows.lengths.tolist(), strict=True)
    return _objects(tuple(entries[start : start + length]) for start, length in places)
