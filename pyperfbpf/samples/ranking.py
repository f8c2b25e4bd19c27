"""Totals by key, largest first."""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from pyperfbpf.fields.store import Array, Store
from pyperfbpf.samples.columns import Column
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.stacks.resolve import Frame, resolve_innermost, resolve_leaves, resolve_stacks

UNKNOWN = "[unknown]"  # perf's word for a symbol or module without a name
OVERFLOW = "[overflow]"  # the counts for which the kernel's table had no room
#: The keys that name a sample's place. The last two are of its innermost Python frame, if it has one.
NAMES = ("symbol", "module", "function", "line")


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
        keys = np.unique(values[np.append(True, values[1:] != values[:-1])[: len(values)]])
        index = np.searchsorted(keys, values)
    elif values.dtype.kind == "u" and len(values) and (span := int(np.ptp(values))) < len(values):
        lowest = values.min()
        keys, index = np.arange(span + 1).astype(values.dtype) + lowest, (values - lowest).astype(np.intp)
    else:
        keys, index = np.unique(values, return_inverse=True)
    if column.missing is None or not column.missing.any():
        return keys, index
    return np.append(keys.astype(object), np.array([None])), np.where(column.missing, len(keys), index)


def group_by_name(store: Store, history: History, attribute: str) -> tuple[Array, Array]:
    """Groups as `group` does, by one of the NAMES of the place at which each sample was taken."""
    if attribute in ("function", "line"):
        ids, frames = resolve_innermost(store, history, lines=attribute == "line")
        lines = (f"{f.file}:{f.line}" if f.file is not None and f.line else UNKNOWN for f in frames)
        names = list(lines if attribute == "line" else map(symbol_or_module, frames))
    else:
        resolved = resolve_leaves(store, history) if "ip" in store.arrays else resolve_stacks(store, history)
        ids, stacks = resolved.ids, resolved.stacks
        name_of = symbol_or_module if attribute == "symbol" else lambda frame: frame.module or UNKNOWN
        names = [
            name_of(resolved.frames[stacks.data[start]]) if length else UNKNOWN
            for start, length in zip(stacks.starts.tolist(), stacks.lengths.tolist(), strict=True)
        ]
    if store.counted:
        names, ids = [*names, OVERFLOW], np.where(store.flat("overflow"), len(names), ids)
    keys, index = _group_objects(names)
    return keys, index[ids]


def symbol_or_module(frame: Frame) -> str:
    """Returns a frame's symbol or, if it has none, the name of its module in brackets."""
    if frame.symbol:
        return frame.symbol
    module = os.path.basename(frame.module or UNKNOWN)
    return module if module.startswith("[") else f"[{module}]"


def rank(keys: Array, index: Array, weights: Column | None, n: int | None) -> list[tuple[Any, int]]:
    """Adds up the weights of each key, and returns the `n` largest totals with their keys.

    Keys with equal totals stay in order, and a missing weight adds nothing.
    """
    totals = counts = np.bincount(index, minlength=len(keys))
    if weights is not None:
        values = weights.values.astype(
            np.int64 if weights.values.dtype.kind == "i" else np.uint64, copy=False
        )
        totals = np.zeros(len(keys), values.dtype)
        np.add.at(totals, index, values if weights.missing is None else values * ~weights.missing)
    present = np.flatnonzero(counts)
    order = present[np.argsort(~totals[present], kind="stable")[:n]]
    return list(zip(keys[order].tolist(), totals[order].tolist(), strict=True))


def _group_objects(items: Sequence[Hashable]) -> tuple[Array, Array]:
    """Many samples share one object, such as a stack, so each object is hashed only once."""
    identities = np.fromiter(map(id, items), np.uint64, len(items))
    _, firsts, which = np.unique(identities, return_index=True, return_inverse=True)
    places: dict[Hashable, int] = {}
    place_of = np.empty(len(firsts), np.intp)
    for at in np.argsort(firsts).tolist():
        place_of[at] = places.setdefault(items[firsts[at]], len(places))
    return np.fromiter(places, object), place_of[which]
