"""The values of `$names`: Python objects as numbers, strings and ranges."""

from __future__ import annotations

import math
import os
from array import array as TypedArray
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from pyperfbpf.errors import suggest
from pyperfbpf.fields.store import Array
from pyperfbpf.filters.source import MAX_MEMBERS, Fault, Span, quoted, shortened
from pyperfbpf.filters.syntax import Param

_KINDS = "A parameter is an int, a string, a range, a set of those, or a buffer such as a numpy array."


class Params:
    """The values that the user passed for `$names`.

    A buffer stands for its addresses. It is added to `pinned`, so that it cannot move while the filter is in
    use.
    """

    def __init__(self, values: Mapping[str, object], own_memory: bool) -> None:
        self._values = values
        self._own_memory = own_memory
        self.pinned: list[object] = []

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def single(self, param: Param) -> int | str:
        value = self._value(param)
        single = _single(value, param)
        if single is None:
            problem = f"{_name(param)} is {_kind(value)}, where one whole number or string should be"
            raise Fault(param.span, problem, "Ranges, sets and buffers go on the right of `in`.")
        return single

    def real(self, param: Param) -> float | None:
        value = self._value(param)
        return float(value) if isinstance(value, int | float | np.integer | np.floating) else None

    def members(self, param: Param, addresses: bool) -> Iterator[int | str | range]:
        """Yields what a parameter stands for on the right of `in`. Ranges have a step of 1.

        If `addresses` are being tested, an array stands for its memory, and otherwise for its items.
        """
        value = self._value(param)
        for item in value if isinstance(value, Set | list | tuple) else (value,):
            if (single := _single(item, param)) is not None:
                yield single
            elif isinstance(item, range):
                if item:
                    _fit(item[0], param), _fit(item[-1], param)
                    yield from (item,) if item.step == 1 else item
            elif addresses or _as_array(item) is None:
                yield from self._memory(item, param)
            else:
                yield from _items(item, param)

    def _value(self, param: Param) -> object:
        if param.name not in self._values:
            near = suggest(shortened(f"${param.name}"), (f"${name}" for name in self._values))
            if f"${param.name}" in self._values:
                near = "Leave the `$` out of its key in params."
            cure = near or f'Pass params={{"{shortened(param.name)}": ...}}.'
            raise Fault(param.span, f"{_name(param)} has no value", cure)
        return self._values[param.name]

    def _memory(self, buffer: Any, param: Param) -> Iterator[range]:
        array = _as_array(buffer)
        if array is None:
            raise Fault(param.span, f"{_name(param)} cannot hold {_kind(buffer)}", _KINDS)
        if not self._own_memory:
            raise Fault(
                param.span,
                f"{_name(param)} is a buffer in this process, but the samples are of another",
                "Pass that process's addresses as a range. To match an array's numbers, pass a set.",
            )
        self.pinned.append(array)
        return _extents(array, param.span)


def too_many_members(span: Span) -> Fault:
    return Fault(
        span, f"the filter's sets are too large: the limit is {MAX_MEMBERS:,} values and ranges in all"
    )


def _items(buffer: Any, param: Param) -> Iterator[int | str]:
    if not isinstance(buffer, np.ndarray | TypedArray):
        problem = (
            f"{_name(param)} is a buffer, which stands for its memory, but the value tested is no address"
        )
        raise Fault(param.span, problem, "Test an address, as in `addr in $name`, or pass a set of numbers.")
    for item in np.ma.asarray(buffer).compressed():
        if (single := _single(item, param)) is None:
            raise Fault(param.span, f"{_name(param)} cannot hold {_kind(item)}", _KINDS)
        yield single


def _single(value: object, param: Param) -> int | str | None:
    if isinstance(value, int | np.integer | np.bool_):
        return _fit(int(value), param)
    return os.fsdecode(value) if isinstance(value, str | bytes | os.PathLike) else None


def _fit(number: int, param: Param) -> int:
    if not -(1 << 63) <= number < 1 << 64:
        raise Fault(param.span, f"{_name(param)} has a number that does not fit in 64 bits")
    return number


def _as_array(buffer: Any) -> Array | None:
    """An array over a buffer's own memory. While it lives, the buffer can be neither resized nor closed."""
    if isinstance(buffer, np.ndarray):
        return buffer
    if isinstance(buffer, np.generic):
        return None
    try:
        view = memoryview(buffer)
        return np.frombuffer(view, np.uint8) if view.c_contiguous else np.asarray(view)
    except (TypeError, ValueError):
        return None


def _extents(array: Array, span: Span) -> Iterator[range]:
    """The bytes of an array's elements, without the gaps that a strided view leaves."""
    if not array.size:
        return
    axes = [(stride, count) for stride, count in zip(array.strides, array.shape, strict=True) if count > 1]
    lowest = array.ctypes.data + sum(stride * (count - 1) for stride, count in axes if stride < 0)
    run, outer = array.itemsize, []
    for stride, count in sorted((abs(stride), count) for stride, count in axes):
        if stride <= run:
            run += stride * (count - 1)
        else:
            outer.append((stride, count))
    if math.prod(count for _, count in outer) > MAX_MEMBERS:
        raise too_many_members(span)
    starts = [lowest]
    for stride, count in outer:
        starts = [start + stride * step for step in range(count) for start in starts]
    yield from (range(start, start + run) for start in starts)


def _name(param: Param) -> str:
    return quoted(f"${param.name}")


def _kind(value: object) -> str:
    return "None" if value is None else f"a value of type {type(value).__name__}"
