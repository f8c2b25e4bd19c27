"""Joins decoded runs of samples without ever holding them twice."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyperfbpf.fields.store import Array, Mask, Ragged, is_uniform, uniform
from pyperfbpf.formats.perfdata.prefault import Helper, Zeroes
from pyperfbpf.perf.decode import Decoded, zeroes

_MAX_FORESIGHT = 1024


class _Growing:
    """An array that is 0 where nothing was put. Spare room costs nothing until it is touched."""

    def __init__(self, dtype: np.dtype[Any], helper: Helper) -> None:
        self._memory, self._helper = Zeroes(0, dtype, helper), helper
        self._array = self._memory.array
        self.length = 0

    def room(self, start: int, count: int, foresight: float) -> Array:
        if start + count > len(self._array):
            self._reserve(int((start + count) * foresight), self._array[: self.length])
        self.length = start + count
        self._memory.reach(self.length)
        return self._array[start : self.length]

    def put(self, start: int, values: Array, foresight: float) -> None:
        self.room(start, len(values), foresight)[:] = values  # numpy skips this if `values` is that very room

    def finish(self, length: int) -> Array:
        if length > len(self._array):
            self._reserve(length, self._array[: self.length])
        return self._array[:length]

    def _reserve(self, size: int, so_far: Array) -> None:
        self._memory = Zeroes(size, so_far.dtype, self._helper)
        self._array = self._memory.array
        self._array[: self.length] = so_far


class _Thrifty(_Growing):
    """Holds only one value for as long as it is given uniform arrays of that value."""

    def __init__(self, dtype: np.dtype[Any], helper: Helper) -> None:
        super().__init__(dtype, helper)
        self._only: bytes | None = bytes(dtype.itemsize)

    def room(self, start: int, count: int, foresight: float) -> Array:
        self._spread(start + count, foresight)
        return super().room(start, count, foresight)

    def put(self, start: int, values: Array, foresight: float) -> None:
        if self._only is not None and is_uniform(values) and start == self.length:
            value = values[:1].tobytes()
            if not start or value == self._only:
                self._only, self.length = value, start + len(values)
                return
        super().put(start, values, foresight)

    def finish(self, length: int) -> Array:
        if self._only is not None and length == self.length:
            return uniform(self._only, self._array.dtype, length)
        self._spread(length, 1)
        return super().finish(length)

    def _spread(self, length: int, foresight: float) -> None:
        if self._only is not None:
            self._reserve(int(length * foresight), uniform(self._only, self._array.dtype, self.length))
            self._only = None


class Columns:
    """An array that one run lacks is absent in it."""

    def __init__(self) -> None:
        self.length = 0
        self._foresight = 2.0  # how many times its present size an array is expected to reach
        self._helper = Helper()
        self._values: dict[str, _Growing] = {}
        self._places: dict[str, tuple[_Growing, _Growing]] = {}  # the starts and lengths of ragged arrays
        self._absent: dict[str, _Growing] = {}

    def expect(self, share: float) -> None:
        """`share` is how much of the input will have been read with the next run; 0 if nobody knows."""
        self._foresight = min(max(1.25 / share, 1.25), _MAX_FORESIGHT) if share else 2

    def room(self, name: str, count: int) -> Array:
        """Zeroes for the next run's values. What is decoded into them needs no copying."""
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

    def close(self) -> None:
        self._helper.close()

    def _begin(self, name: str, example: Array | Ragged, foresight: float) -> None:
        helper, place = self._helper, np.dtype(np.int64)
        if isinstance(example, Ragged):
            self._values[name] = _Growing(example.data.dtype, helper)
            self._places[name] = _Growing(place, helper), _Growing(place, helper)
        else:
            self._values[name] = _Thrifty(example.dtype, helper)
        self._mark(name, 0, np.ones(self.length, np.bool_), foresight)

    def _mark(self, name: str, start: int, mask: Mask, foresight: float) -> None:
        if mask.any():
            self._absent.setdefault(name, _Growing(mask.dtype, self._helper)).put(start, mask, foresight)
