"""Evaluates `in` and `has` on recorded samples."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pyperfbpf.errors import notice
from pyperfbpf.fields import ragged
from pyperfbpf.fields.read import absent, either, times_of
from pyperfbpf.fields.store import Array, Mask, Ragged, Store
from pyperfbpf.filters import tree
from pyperfbpf.filters.bounds import Bounds
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.spaces import all_spaces, code_spaces
from pyperfbpf.symbols.search.regions import in_mappings, in_symbols
from pyperfbpf.symbols.stacks import chains
from pyperfbpf.symbols.stacks.python import lacks_native_frames
from pyperfbpf.symbols.stacks.unwind import unwind

_ITEMS = 1 << 22  # frames or branches at a time


class Verdict(NamedTuple):
    """A condition's outcome for each sample: true, unknown, or false if it is neither.

    `unknown` is None if no sample can be unknown.
    """

    true: Mask
    unknown: Mask | None

    @classmethod
    def unless(cls, true: Mask, unknown: Mask | None) -> Verdict:
        """Makes a verdict in which the unknown samples are not true."""
        return cls(true if unknown is None else true & ~unknown, unknown)

    def negated(self) -> Verdict:
        return Verdict.unless(~self.true, self.unknown)


class Regions:
    """Tests addresses against the regions of one filter."""

    def __init__(self, history: History) -> None:
        self.history = history
        self._bounds: dict[int, Bounds] = {}

    def contains(self, region: tree.Region, values: Array, store: Store, repeats: Array | int = 1) -> Verdict:
        """Tests values against a region. They belong to the store's samples in order, `repeats` to each."""
        if isinstance(region, tree.Ranges):
            return Verdict(self._in_ranges(region, values), None)
        pid, time = np.repeat(store.flat("pid"), repeats), np.repeat(times_of(store), repeats)
        values = np.broadcast_to(values, pid.shape)
        if isinstance(region, tree.Symbols):
            return Verdict.unless(*in_symbols(self.history, region.glob, region.file, pid, time, values))
        return Verdict.unless(*in_mappings(self.history, region.glob, pid, time, values))

    def has(self, node: tree.Has, store: Store) -> Verdict:
        if node.sequence != "stack":
            end = "source" if node.sequence == "branch.from" else "target"
            found, unknown = self._search(node.region, store, "branches", partial(_branch_ends, end))
            return Verdict.unless(found, either(unknown, absent(store, "branches")))
        store = unwind(store, self.history)
        if lacks_native_frames(store):
            notice(
                'stacks="python" left out the native frames, so `stack has` cannot match them in this recording. '
                'Use `stack has python(...)`, or record with stacks="mixed".'
            )
        # Samples share few stacks, so each is searched once.
        store = replace(store, arrays={**store.arrays, "callchain": chains.from_ip(store)})
        ids, firsts = chains.distinct(store.ragged("callchain"), self._states(node.region, store))
        call_sites = partial(_call_sites, chains.frame_limit(store))
        found, unknown = self._search(node.region, store.take(firsts), "callchain", call_sites)
        return Verdict.unless(found[ids], either(unknown[ids], absent(store, "callchain")))

    def _states(self, region: tree.Region, store: Store) -> Array:
        """What, besides its addresses, decides a stack's answer. Mappings of data change all the time."""
        if isinstance(region, tree.Ranges):
            return np.zeros(store.length, np.int64)
        spaces = code_spaces if isinstance(region, tree.Symbols) else all_spaces
        return chains.states_of(store, self.history.derived(spaces))

    def _search(
        self,
        region: tree.Region,
        store: Store,
        name: str,
        addresses_of: Callable[[Ragged], tuple[Ragged, Mask]],
    ) -> tuple[Mask, Mask]:
        """Whether any address of each sample's sequence is in the region, and whether that is unknown."""
        sequences = store.ragged(name)
        found, unknown = np.zeros(store.length, np.bool_), np.zeros(store.length, np.bool_)
        for rows in ragged.slices(sequences, _ITEMS):
            addresses, unknown[rows] = addresses_of(ragged.flatten(sequences[rows]))
            inside = self.contains(region, addresses.data, store.take(rows), addresses.lengths)
            found[rows] = count_marked(inside.true, addresses) > 0
            if inside.unknown is not None:
                unknown[rows] |= count_marked(inside.unknown, addresses) > 0
        return found, unknown & ~found

    def _in_ranges(self, region: tree.Ranges, values: Array) -> Mask:
        if id(region) not in self._bounds:
            self._bounds[id(region)] = Bounds(region.bounds)
        return self._bounds[id(region)].contain(values)


def count_marked(marks: Mask, rows: Ragged) -> Array:
    """The marked items in each row, of rows that lie end to end."""
    before = np.concatenate(([0], np.cumsum(marks)))
    counts: Array = before[rows.starts + rows.lengths] - before[rows.starts]
    return counts


def _branch_ends(end: str, branches: Ragged) -> tuple[Ragged, Mask]:
    return replace(branches, data=branches.data[end]), np.zeros(len(branches.starts), np.bool_)


def _call_sites(limit: int, stacks: Ragged) -> tuple[Ragged, Mask]:
    """Call chains without markers, and those that are not whole.

    A return address steps back into its call, which may be the last instruction of a function.
    """
    is_frame = stacks.data < chains.FIRST_MARKER
    is_return = np.roll(is_frame, 1)
    is_return[stacks.starts[stacks.lengths > 0]] = False
    lengths = count_marked(is_frame, stacks)
    sites = Ragged.packed((stacks.data - is_return)[is_frame], lengths)
    return sites, chains.marked_truncated(stacks) | (lengths == 0) | (lengths >= limit)
