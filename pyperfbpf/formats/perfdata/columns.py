"""Joins the runs of samples that are decoded from a file, without ever holding them twice in memory."""

from __future__ import annotations

import mmap
from typing import Any

import numpy as np

from pyperfbpf.fields.store import Array, Mask, Ragged
from pyperfbpf.perf.decode import Decoded, zeroes

_MAX_FORESIGHT = 1024


class _Growing:
    """An array that grows, and is 0 where nothing was put. Spare room costs no memory until it is touched.

    `foresight` is how many times the size that is needed now to reserve, whenever the array has to grow.
    """

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._array = np.zeros(0, dtype)
        self.length = 0

    def room(self, start: int, count: int, foresight: float) -> Array:
        if start + count > len(self._array):
            so_far = self._array[: self.length]
            # np.zeros would ask for huge pages, which a virtual machine is slow to supply.
            size = int((start + count) * foresight) * so_far.itemsize
            self._array = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), so_far.dtype)
            self._array[: self.length] = so_far
        self.length = start + count
        return self._array[start : self.length]

    def put(self, start: int, values: Array, foresight: float) -> None:
        self.room(start, len(values), foresight)[:] = values  # numpy skips this if `values` is that very room

    def finish(self, length: int) -> Array:
        return self.room(0, length, 1)


class Columns:
    """All of a file's samples so far. An array that a run lacks is marked absent in that run's rows."""

    def __init__(self) -> None:
        self.length = 0
        self._foresight = 2.0  # how many times its present size an array is expected to reach
        self._values: dict[str, _Growing] = {}
        self._places: dict[str, tuple[_Growing, _Growing]] = {}  # the starts and lengths of ragged arrays
        self._absent: dict[str, _Growing] = {}

    def expect(self, share: float) -> None:
        """Estimates the arrays' final size from the `share` of the input that is read with the next run, or 0
        if unknown.
        """
        self._foresight = min(max(1.25 / share, 1.25), _MAX_FORESIGHT) if share else 2

    def room(self, name: str, count: int) -> Array:
        """Returns zeroed room for the next run's values. Decoding straight into it saves a copy."""
        if name not in self._values:
            return zeroes(name, count)
        return self._values[name].room(self.length, count, self._foresight)

    def append(self, run: Decoded) -> None:
        foresight = self._foresight
        for name in self._values.keys() - run.arrays.keys():
            self._mark(name, self.length, np.ones(run.length, np.bool_), foresight)
        for name, array in run.arrays.items():
            if name not in self._values:
                self._begin(name, array, foresight)
            values = self._values[name]
            if isinstance(array, Ragged):
                starts, lengths = self._places[name]
                starts.put(self.length, array.starts + values.length, foresight)
                lengths.put(self.length, array.lengths, foresight)
                values.put(values.length, array.data, foresight)
            else:
                values.put(self.length, array, foresight)
            if name in run.absent:
                self._mark(name, self.length, run.absent[name], foresight)
        self.length += run.length

    def finish(self) -> Decoded:
        """Hands the arrays over."""
        arrays: dict[str, Array | Ragged] = {}
        for name, values in self._values.items():
            if name in self._places:
                places = (part.finish(self.length) for part in self._places[name])
                arrays[name] = Ragged(values.finish(values.length), *places)
            else:
                arrays[name] = values.finish(self.length)
        absent = {name: mask.finish(self.length) for name, mask in self._absent.items()}
        self._values, self._places, self._absent = {}, {}, {}
        return Decoded(self.length, arrays, absent)

    def _begin(self, name: str, example: Array | Ragged, foresight: float) -> None:
        place = np.dtype(np.int64)
        if isinstance(example, Ragged):
            self._values[name] = _Growing(example.data.dtype)
            self._places[name] = _Growing(place), _Growing(place)
        else:
            self._values[name] = _Growing(example.dtype)
        self._mark(name, 0, np.ones(self.length, np.bool_), foresight)

    def _mark(self, name: str, start: int, mask: Mask, foresight: float) -> None:
        if mask.any():
            self._absent.setdefault(name, _Growing(mask.dtype)).put(start, mask, foresight)
