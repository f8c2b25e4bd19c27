"""`in` and `has` on recorded samples."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pyperfbpf.fields import ragged
from pyperfbpf.fields.read import absent, either
from pyperfbpf.fields.store import Array, Mask, Ragged, Store
from pyperfbpf.filters import tree
from pyperfbpf.filters.bounds import Bounds
from pyperfbpf.symbols.chains import FIRST_MARKER, frame_limit, marked_truncated
from pyperfbpf.symbols.history import History
from pyperfbpf.symbols.regions import in_mappings, in_symbols
from pyperfbpf.symbols.spaces import END_OF_TIME
from pyperfbpf.symbols.unwind import unwind

_ITEMS = 1 << 22  # frames or branches at a time


class Verdict(NamedTuple):
    """A condition on each sample. No sample is both true and unknown; `unknown` is None if none can be."""

    true: Mask
    unknown: Mask | None

    @classmethod
    def unless(cls, true: Mask, unknown: Mask | None) -> Verdict:
        return cls(true if unknown is None else true & ~unknown, unknown)

    def negated(self) -> Verdict:
        return Verdict.unless(~self.true, self.unknown)


class Regions:
    """Tests addresses against the regions of one filter."""

    def __init__(self, history: History) -> None:
        self.history = history
        self._bounds: dict[int, Bounds] = {}

    def contains(self, region: tree.Region, values: Array, store: Store, repeats: Array | int = 1) -> Verdict:
        """Each sample of the store has `repeats` of the values, in order."""
        if isinstance(region, tree.Ranges):
            return Verdict(self._in_ranges(region, values), None)
        pid, time = np.repeat(store.flat("pid"), repeats), np.repeat(times_of(store), repeats)
        values = np.broadcast_to(values, pid.shape)
        if isinstance(region, tree.Symbols):
            return Verdict.unless(*in_symbols(self.history, region.glob, region.file, pid, time, values))
        return Verdict.unless(*in_mappings(self.history, region.glob, pid, time, values))

    def has(self, node: tree.Has, store: Store) -> Verdict:
        name = "callchain" if node.sequence == "stack" else "branches"
        store = unwind(store, self.history) if node.sequence == "stack" else store
        sequences = store.ragged(name)
        found, unknown = np.zeros(store.length, np.bool_), np.zeros(store.length, np.bool_)
        for rows in ragged.slices(sequences, _ITEMS):
            items = ragged.flatten(sequences[rows])
            if node.sequence == "stack":
                unfinished, items = marked_truncated(items), _call_sites(items)
                unknown[rows] = unfinished | (items.lengths == 0) | (items.lengths >= frame_limit(store))
                addresses = items.data
            else:
                addresses = items.data["source" if node.sequence == "branch.from" else "target"]
            inside = self.contains(node.region, addresses, store.take(rows), items.lengths)
            found[rows] = _count(inside.true, items) > 0
            if inside.unknown is not None:
                unknown[rows] |= _count(inside.unknown, items) > 0
        return Verdict(found, either(unknown & ~found, absent(store, name)))

    def _in_ranges(self, region: tree.Ranges, values: Array) -> Mask:
        if id(region) not in self._bounds:
            self._bounds[id(region)] = Bounds(region.bounds)
        return self._bounds[id(region)].contain(values)


def times_of(store: Store) -> Array:
    """A sample without a time sees its process as it was at the end."""
    latest = np.uint64(END_OF_TIME)
    if "time" not in store.arrays:
        return np.full(store.length, latest)
    missing = absent(store, "time")
    return store.flat("time") if missing is None else np.where(missing, latest, store.flat("time"))


def _count(marks: Mask, rows: Ragged) -> Array:
    """The marked items in each row, of rows that lie end to end."""
    before = np.concatenate(([0], np.cumsum(marks)))
    counts: Array = before[rows.starts + rows.lengths] - before[rows.starts]
    return counts


def _call_sites(chains: Ragged) -> Ragged:
    """Call chains without markers. A return address steps back into its call, which may end a function."""
    is_frame = chains.data < FIRST_MARKER
    is_return = np.roll(is_frame, 1)
    is_return[chains.starts[chains.lengths > 0]] = False
    lengths = _count(is_frame, chains)
    return Ragged((chains.data - is_return)[is_frame], np.cumsum(lengths) - lengths, lengths)
