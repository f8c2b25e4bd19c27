"""Totals by key, largest first."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from pyperfbpf._native import lib
from pyperfbpf.fields.store import Array, Ragged, Store
from pyperfbpf.perf.pointers import pointer
from pyperfbpf.samples.columns import Column, runs
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.stacks.resolve import Frame, Stacks, resolve_innermost, resolve_leaves, resolve_stacks

UNKNOWN = "[unknown]"  # perf's word for a symbol or module without a name
OVERFLOW = "[overflow]"  # the counts for which the kernel's table had no room
#: The keys that name a sample's place. The last two are of its innermost Python frame, if it has one.
NAMES = ("symbol", "module", "function", "line")

_DENSE = 1 << 16  # numbers that span fewer values than this are their own indices

#: The keys that cover one column's values, and each row's index into them.
Grouping = tuple[Array, Array]


def group(column: Column) -> tuple[Array, Array]:
    """Groups samples by a column. Returns an array of keys, and for each sample the index of its key.

    Some keys may have no sample. Samples that lack the value get the key None.
    """
    values = column.values
    if column.texts is not None:
        keys, index = column.texts, values
    elif values.dtype == object:
        keys, index = _group_objects(values.tolist())
    elif values.dtype.kind == "U":  # threads' names are few, and slow to sort
        heads, lengths = runs(values)
        keys, which = np.unique(heads, return_inverse=True)
        index = which.repeat(lengths)
    elif (
        values.dtype.kind in "ui"
        and len(values)
        and (span := int(values.max()) - int(values.min())) < min(len(values), _DENSE)
    ):
        lowest = values.min()
        keys, index = np.arange(span + 1).astype(values.dtype) + lowest, (values - lowest).astype(np.intp)
    else:
        keys, index = _distinct(values)
    if column.missing is None or not column.missing.any():
        return keys, index
    return np.append(keys.astype(object), np.array([None])), np.where(column.missing, len(keys), index)


def _distinct(values: Array) -> Grouping:
    """Returns the distinct values in order, and each value's index into them."""
    if values.dtype.kind in "ui":
        # If most of the values differ, they have to be sorted anyway.
        index, found = np.empty(len(values), np.int64), np.empty(len(values) // 8, np.uint64)
        words = (
            pointer("uint64_t", values),
            len(values),
            pointer("int64_t", index),
            pointer("uint64_t", found),
        )
        if (count := lib.ppb_number_values(*words, len(found))) >= 0:
            keys, places = np.unique(found[:count].astype(values.dtype), return_inverse=True)
            return keys, places.take(index, out=index, mode="clip")  # in this mode, numpy makes no copy
    return np.unique(values, return_inverse=True)


def group_by_name(store: Store, history: History, attribute: str) -> tuple[Array, Array]:
    """Groups as `group` does, by one of the NAMES of the place at which each sample was taken."""
    if attribute in ("function", "line"):
        ids, frames = resolve_innermost(store, history, lines=attribute == "line")
        names = [*map(_NAME_OF[attribute], frames)]
    else:
        resolved = resolve_leaves(store, history) if "ip" in store.arrays else resolve_stacks(store, history)
        ids, stacks = resolved.ids, resolved.stacks
        names = [
            _NAME_OF[attribute](resolved.frames[stacks.data[start]]) if length else UNKNOWN
            for start, length in zip(stacks.starts.tolist(), stacks.lengths.tolist(), strict=True)
        ]
    keys, index = _group_objects([*names, OVERFLOW] if store.counted else names)
    return keys, index[np.where(store.flat("overflow"), -1, ids) if store.counted else ids]


def rank(keys: Array, index: Array, weights: Column | None, n: int | None) -> list[tuple[Any, Any]]:
    """Adds up the weights of each key, and returns the `n` largest totals with their keys.

    Keys with equal totals stay in order, and a missing weight adds nothing.
    """
    totals = sums(index, len(keys), weights)
    present = np.flatnonzero(totals if totals.all() or weights is None else np.bincount(index))
    descending = -totals[present] if totals.dtype.kind == "f" else ~totals[present]
    order = present[np.argsort(descending, kind="stable")[:n]]
    return list(zip(keys[order].tolist(), totals[order].tolist(), strict=True))


def sums(index: Array, size: int, weights: Column | None) -> Array:
    """Adds up the weights of each group, or counts its rows.

    Whole numbers are added exactly, or as floats if a total would not fit in 64 bits.
    """
    if weights is None:
        return np.bincount(index, minlength=size)
    totals = np.zeros(size, {"i": np.int64, "f": np.float64}.get(weights.values.dtype.kind, np.uint64))
    values = weights.values.astype(totals.dtype, copy=False)
    values = values if weights.missing is None else values * ~weights.missing
    if totals.dtype.kind != "f" and len(values):
        most = np.iinfo(totals.dtype).max
        if max(-int(values.min()), int(values.max())) * len(values) > most:
            rough: Array = np.bincount(index, values.astype(np.float64), size)
            if np.abs(rough).max() > most:
                return rough
    np.add.at(totals, index, values)
    return totals


def combine(indices: Iterable[Array], length: int) -> tuple[Array, Array]:
    """Groups rows by several keys at once, each given as an array of small indices.

    Returns the number of each row's group, and the position of one row from each group.
    """
    ids: Array = np.zeros(length, np.int64)
    size = min(length, 1)
    for index in indices:
        width = int(index.max(initial=0)) + 1
        ids = ids * width + index
        are_few = size * width <= 4 * length  # so that counting can number them
        ids = (np.cumsum(np.bincount(ids) > 0) - 1)[ids] if are_few else _distinct(ids)[1]
        size = int(ids.max(initial=-1)) + 1
    members = np.empty(size, np.intp)
    members[ids] = np.arange(length)
    return ids, members


def named_stacks(
    store: Store, resolved: Stacks, names: Iterable[str]
) -> tuple[Ragged, Array, dict[str, Grouping]]:
    """Returns the distinct stacks, each sample's index into them, and their frames grouped by each of these NAMES.

    Two more frames follow the resolved ones. They are the whole stack of a sample that has none, and of the row
    of counts that found no room.
    """
    stacks, count = resolved.stacks, len(resolved.frames)
    starts = np.where(stacks.lengths, stacks.starts, len(stacks.data))
    stacks = Ragged(
        np.append(stacks.data, [count, count + 1]),
        np.append(starts, len(stacks.data) + 1),
        np.append(np.maximum(stacks.lengths, 1), 1),
    )
    ids = np.where(store.flat("overflow"), len(starts), resolved.ids) if store.counted else resolved.ids
    named = {name: [*map(_NAME_OF[name], resolved.frames), UNKNOWN, OVERFLOW] for name in names}
    return stacks, ids, {name: _group_objects(texts) for name, texts in named.items()}


def symbol_or_module(frame: Frame) -> str:
    """Returns a frame's symbol or, if it has none, the name of its module in brackets."""
    if frame.symbol:
        return frame.symbol
    module = os.path.basename(frame.module or UNKNOWN)
    return module if module.startswith("[") else f"[{module}]"


_NAME_OF: dict[str, Callable[[Frame], str]] = {
    "symbol": symbol_or_module,
    "module": lambda frame: frame.module or UNKNOWN,
    "function": symbol_or_module,
    "line": lambda frame: f"{frame.file}:{frame.line}" if frame.file is not None and frame.line else UNKNOWN,
}


def _group_objects(items: Sequence[Hashable]) -> tuple[Array, Array]:
    """Many samples share one object, such as a stack, so each object is hashed only once."""
    identities = np.fromiter(map(id, items), np.uint64, len(items))
    _, firsts, which = np.unique(identities, return_index=True, return_inverse=True)
    places: dict[Hashable, int] = {}
    place_of = np.empty(len(firsts), np.intp)
    for at in np.argsort(firsts).tolist():
        place_of[at] = places.setdefault(items[firsts[at]], len(places))
    return np.fromiter(places, object), place_of[which]
