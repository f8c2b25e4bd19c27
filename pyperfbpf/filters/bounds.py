"""Tests many values against one set of ranges."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pyperfbpf.fields.store import Array, Mask

_FEW = 16  # up to here, comparing with each bound is quickest
_SLICE_BITS = 18
_UNSURE = 2


class Bounds:
    """A value is inside if an odd number of bounds are at or below it.

    A binary search mispredicts half of its branches, so the span of many bounds is cut into equal slices.
    A table answers for the slices that hold no bound, and only values in the others are searched for.
    """

    def __init__(self, bounds: Sequence[int]) -> None:
        self._bounds = np.array(bounds, np.uint64)
        if len(bounds) > _FEW:
            self._shift = np.uint64(max((bounds[-1] - bounds[0]).bit_length() - _SLICE_BITS, 0))
            counts = np.bincount(self._slices(self._bounds), minlength=(1 << _SLICE_BITS) + 1)
            self._answers = np.where(counts, _UNSURE, np.cumsum(counts) & 1).astype(np.uint8)
            if len(bounds) % 2:  # the last slice takes both the values below the span and those above it
                self._answers[-1] = _UNSURE

    def contain(self, values: Array) -> Mask:
        if len(self._bounds) <= _FEW:
            inside = np.zeros(len(values), np.bool_)
            for bound in self._bounds:
                inside ^= values >= bound
            return inside
        answers: Array = self._answers[self._slices(values)]
        unsure = np.flatnonzero(answers == _UNSURE)
        answers[unsure] = np.searchsorted(self._bounds, values[unsure], "right") & 1
        return answers.view(np.bool_)

    def _slices(self, values: Array) -> Array:
        last = np.uint64(1 << _SLICE_BITS)
        slices: Array = np.minimum((values - self._bounds[0]) >> self._shift, last)
        slices[values < self._bounds[0]] = last
        return slices.view(np.int64)
