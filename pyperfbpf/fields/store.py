"""Many samples as arrays, just as they were recorded. Fields are read from these."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Mask = NDArray[np.bool_]

#: struct perf_branch_entry
BRANCH = np.dtype([("source", "u8"), ("target", "u8"), ("flags", "u8")])


@dataclass(frozen=True)
class Ragged:
    """Rows of different lengths: row i is `data[starts[i] : starts[i] + lengths[i]]`."""

    data: Array
    starts: NDArray[np.int64]
    lengths: NDArray[np.int64]

    @classmethod
    def packed(cls, data: Array, lengths: Array) -> Ragged:
        """Makes rows of these lengths from data in which they lie end to end."""
        return cls(data, np.cumsum(lengths) - lengths, lengths)

    def row(self, index: int) -> Array:
        start = self.starts[index]
        return self.data[start : start + self.lengths[index]]

    def __getitem__(self, rows: Array | slice) -> Ragged:
        return Ragged(self.data, self.starts[rows], self.lengths[rows])

    def compact(self) -> Ragged:
        """Returns the same rows without the data of any others, which a selection goes on sharing."""
        if 2 * self.lengths.sum() >= len(self.data):
            return self
        starts = np.cumsum(self.lengths) - self.lengths
        places = np.repeat(self.starts - starts, self.lengths)
        return Ragged(self.data[places + np.arange(len(places))], starts, self.lengths)

    def __reduce__(self) -> tuple[type[Ragged], tuple[Array, ...]]:
        return Ragged, tuple(vars(self.compact()).values())


@dataclass(frozen=True)
class EventInfo:
    """The event behind some samples, as the user asked for it."""

    name: str
    attr: bytes  # its struct perf_event_attr
    ids: tuple[int, ...] = ()
    exact_addr: bool = False  # a fault or a breakpoint, whose `addr` of 0 is a real address
    ibs: Literal["op", "fetch"] | None = None


@dataclass(frozen=True)
class Machine:
    """Where samples were taken. What a recording does not tell is None."""

    arch: str | None = None  # as uname gives it
    host: str | None = None
    release: str | None = None
    cpuid: str | None = None  # as perf writes it: "AuthenticAMD,25,1,1"

    @property
    def may_be_here(self) -> bool:
        return self.host in (None, os.uname().nodename)


@dataclass(frozen=True)
class Store:
    """Many samples, as one array for each recorded value.

    `arrays` holds only what was recorded, under these names:

    uint64    ip addr time period id cgroup phys_addr data_pgsz code_pgsz data_src txn weight value,
              reg.NAME, and expressions that the kernel evaluated, under their text
    uint32    pid tid cpu uid gid
    uint16    weight2 weight3; misc (the record header's); event (an index into `events`, if several)
    S16       comm
    Ragged    raw (uint8), branches (BRANCH), callchain (uint64, with perf's context markers),
              user_regs (uint64: the ABI word, then the attribute's sample_regs_user), user_stack (uint8),
              python_stack (uint64, as csrc/python_stacks.h describes)

    `absent[name]` marks the samples that did not carry an array at all. A field's own rule for being
    missing, such as a weight of 0, applies on top when it is read.

    A column of strings has its distinct strings in `texts[name]`, and its array holds uint32 indices into
    them. The index of a sample that is absent means nothing.

    `incidental` arrays hold the value of just one of the samples behind a count. They serve to name its
    stack, and are no fields.
    """

    length: int
    arrays: Mapping[str, Array | Ragged]
    events: tuple[EventInfo, ...]
    machine: Machine
    absent: Mapping[str, Mask] = field(default_factory=dict)
    incidental: frozenset[str] = frozenset()
    texts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: Only while a profile is written: the name of its weight, and the columns that are its labels.
    weight: str | None = None
    labels: tuple[str, ...] | None = None

    @property
    def counted(self) -> bool:
        """Whether the rows are the keys of `count_by`, with `count`, `period` and `overflow`, instead of
        samples.
        """
        return "overflow" in self.arrays

    def is_blank(self, name: str) -> bool:
        """Says whether a user's column was given no value at all, so that it may as well hold strings as numbers.

        Such a column is stored as signed numbers.
        """
        array, absent = self.arrays[name], self.absent.get(name, np.False_)
        return (
            isinstance(array, np.ndarray)
            and array.dtype == np.int64
            and (not self.length or bool(absent.all()))
        )

    def flat(self, name: str) -> Array:
        return cast(Array, self.arrays[name])

    def ragged(self, name: str) -> Ragged:
        return cast(Ragged, self.arrays[name])

    def in_time_order(self) -> Store:
        time = self.arrays.get("time")
        if not isinstance(time, np.ndarray) or (time[1:] >= time[:-1]).all():
            return self
        return self.take(np.argsort(time, kind="stable"))

    def take(self, rows: NDArray[np.intp] | slice) -> Store:
        return replace(
            self,
            length=len(range(self.length)[rows] if isinstance(rows, slice) else rows),
            arrays={name: array[rows] for name, array in self.arrays.items()},
            absent={name: mask[rows] for name, mask in self.absent.items()},
        )


def side_by_side(stores: Sequence[Store]) -> list[Store]:
    """Takes a store for each of several events, and makes them stores of all those events, to be concatenated."""
    if len(stores) == 1:
        return list(stores)
    events = tuple(store.events[0] for store in stores)
    # Tracepoints can have arguments of the same name, of which only one is signed.
    signed = {
        n for s in stores for n, a in s.arrays.items() if isinstance(a, np.ndarray) and a.dtype.kind == "i"
    }
    return [
        replace(
            store,
            events=events,
            arrays={
                **store.arrays,
                **{name: store.flat(name).astype(np.int64) for name in signed & store.arrays.keys()},
                "event": np.full(store.length, number, np.uint16),
            },
        )
        for number, store in enumerate(stores)
    ]


def concatenate(stores: Sequence[Store]) -> Store:
    """Joins stores of the same events end to end. An array that a store lacks is marked absent in its rows."""
    if len(stores) == 1:
        return stores[0]
    stores, texts = _share_texts(stores)
    examples = {name: array for store in stores for name, array in store.arrays.items()}
    arrays, absent = {}, {}
    for name, example in examples.items():
        arrays[name] = _join(
            [s.arrays[name] if name in s.arrays else _blank(example, s.length) for s in stores]
        )
        if any(name in s.absent or (s.length and name not in s.arrays) for s in stores):
            absent[name] = np.concatenate(
                [
                    s.absent[name] if name in s.absent else np.full(s.length, name not in s.arrays)
                    for s in stores
                ]
            )
    length = sum(store.length for store in stores)
    return replace(stores[0], length=length, arrays=arrays, absent=absent, texts=texts)


def _share_texts(stores: Sequence[Store]) -> tuple[list[Store], dict[str, Sequence[str]]]:
    """Renumbers each column of strings, so that an index means the same string in all the stores."""
    numbers: dict[str, dict[str, int]] = {}
    tables: dict[tuple[str, int], Array] = {}  # batches often share their strings, which are then read once
    shared = []
    for store in stores:
        arrays = dict(store.arrays)
        for name, texts in store.texts.items():
            known, key = numbers.setdefault(name, {}), (name, id(texts))
            if key not in tables:
                tables[key] = np.array(
                    [known.setdefault(text, len(known)) for text in texts] or [0], np.uint32
                )
            arrays[name] = tables[key].take(store.flat(name), mode="clip")
        shared.append(replace(store, arrays=arrays))
    return shared, {name: tuple(known) for name, known in numbers.items()}


def _blank(example: Array | Ragged, length: int) -> Array | Ragged:
    if isinstance(example, Ragged):
        return Ragged(example.data[:0], np.zeros(length, np.int64), np.zeros(length, np.int64))
    return np.zeros(length, example.dtype)


def _join(parts: Sequence[Any]) -> Array | Ragged:
    if not isinstance(parts[0], Ragged):
        joined: Array = np.concatenate(parts)
        return joined
    parts = [part.compact() for part in parts]
    bases = np.cumsum([0, *(len(part.data) for part in parts[:-1])])
    return Ragged(
        np.concatenate([part.data for part in parts]),
        np.concatenate([part.starts + base for part, base in zip(parts, bases, strict=True)]),
        np.concatenate([part.lengths for part in parts]),
    )
