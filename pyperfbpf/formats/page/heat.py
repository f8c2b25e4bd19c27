"""The addresses of samples, for the heat map: which block of which process, and in what mapping."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import numpy as np

from pyperfbpf.errors import printable
from pyperfbpf.fields.store import Array
from pyperfbpf.formats.keys import MISSING
from pyperfbpf.formats.page.facets import OTHERS, Facet, facet
from pyperfbpf.formats.page.packing import pack, pack_steps
from pyperfbpf.perf.sideband import Mmap
from pyperfbpf.samples.table import Table
from pyperfbpf.symbols.history.joined import by_run
from pyperfbpf.symbols.history.mappings import plain_path
from pyperfbpf.symbols.history.spaces import all_spaces
from pyperfbpf.symbols.stacks.chains import states_of

_UNMAPPED = (MISSING, "[kernel]", "[unknown]")
_SEVERAL = "[several mappings]"


class Blocks(NamedTuple):
    """The blocks of addresses that have samples. An address space is nearly all holes, which are left out."""

    ids: Array  # by sample: 1 more than the number of its block, or 0 if it has none
    shift: int  # a block has 2**shift bytes
    described: dict[str, Any]


class Addresses:
    """The samples that have an address, in order of process and address."""

    def __init__(self, samples: Table, processes: Facet, weights: Array) -> None:
        column = samples._column("addr")
        known = np.ones(len(samples), bool) if column.missing is None else ~column.missing
        mappings, numbers = _mappings(samples)
        numbers = np.select([~known, column.values >= np.uint64(2**63)], [0, 1], numbers)
        used, numbers = np.unique(numbers, return_inverse=True)
        mappings = [mappings[number] for number in used.tolist()]
        names = [
            _name(mapping.path) if mapping else _UNMAPPED[number]
            for number, mapping in zip(used.tolist(), mappings, strict=True)
        ]
        #: Divides the samples by the name of the mapping that their address is in.
        self.mappings = facet("mapping", numbers, weights, names.__getitem__)

        if OTHERS in processes.values:  # they do not share an address space
            known &= processes.ids != processes.values.index(OTHERS)
        rows = np.flatnonzero(known)
        self._rows = rows = rows[np.lexsort((column.values[rows], processes.ids[rows]))]
        self._address, self._process = column.values[rows], processes.ids[rows]
        self._name = self.mappings.ids[rows]
        top = 2**64 - 1
        starts = np.array([m.start if m else 0 for m in mappings], np.uint64)
        ends = np.array([min(m.start + m.length, top) if m else top for m in mappings], np.uint64)
        self._start, self._end = starts[numbers[rows]], ends[numbers[rows]]

    def __len__(self) -> int:
        return len(self._rows)

    def blocks(self, most: int) -> Blocks:
        """Groups the addresses into the smallest blocks of which there are at most `most`.

        Each process needs one block at least, so there can be more if there are more processes.
        """
        new_process = np.append(True, self._process[1:] != self._process[:-1])
        changed_bits: Array = np.append(np.uint64(0), self._address[1:] ^ self._address[:-1])
        for shift in range(48):
            first = new_process | (changed_bits >> np.uint64(shift) != 0)
            if np.count_nonzero(first) <= most:
                break
        index = np.zeros(len(self.mappings.ids), np.int64)
        index[self._rows] = np.cumsum(first)
        firsts = np.flatnonzero(first)
        address = self._address[firsts] >> np.uint64(shift) << np.uint64(shift)

        # A band is a run of blocks in one mapping, or in mappings of one name that touch or overlap.
        names = [*self.mappings.values, _SEVERAL]
        name = np.minimum.reduceat(self._name, firsts)
        name[name != np.maximum.reduceat(self._name, firsts)] = len(names) - 1
        start, end = np.minimum.reduceat(self._start, firsts), np.maximum.reduceat(self._end, firsts)
        new_band = new_process[firsts] | np.append(True, (name[1:] != name[:-1]) | (start[1:] > end[:-1]))
        described = {
            "shift": shift,
            "process": pack_steps(self._process[firsts]),
            "high": pack_steps(address >> np.uint64(32)),
            "low": pack_steps(address),
            "band": pack_steps(np.cumsum(new_band) - 1),
            "bandName": pack(name[new_band]),
            "names": names,
        }
        return Blocks(index, shift, described)


def _mappings(samples: Table) -> tuple[list[Mmap | None], Array]:
    """Lists the mappings of every run, after a None for each name in _UNMAPPED, and finds each sample's."""
    mappings: list[Mmap | None] = [None] * len(_UNMAPPED)
    numbers = np.empty(len(samples), np.int64)
    for rows, store, history in by_run(samples._store, samples._history):
        spaces = history.derived(all_spaces)
        found = spaces.find(states_of(store, spaces), np.ascontiguousarray(store.flat("addr")))
        numbers[rows] = np.where(found < 0, _UNMAPPED.index("[unknown]"), found + len(mappings))
        mappings += spaces.mappings
    return mappings, numbers


def _name(path: str) -> str:
    if path == "//anon":
        return "[anon]"
    return printable(os.path.basename(plain_path(path)) if path.startswith("/") else path)
