"""Turns Python values into the bytes of a C type. A value that does not fit is refused, never cut to size."""

from __future__ import annotations

import ctypes
import operator
import os
import reprlib
import struct
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyperfbpf.bpf.names import unknown
from pyperfbpf.bpf.shapes import Array, Member, Record, Scalar, Shape
from pyperfbpf.errors import UsageError

_WHOLE_RECORDS: Any = (bytes, bytearray, ctypes.Structure, ctypes.Union, np.void)


def encode(shape: Shape, value: Any, what: str) -> bytes:
    """Returns the bytes of `value` as a `shape`. `what` says where the value was to go, for the error
    message.
    """
    if isinstance(shape, Scalar):
        if shape.kind == "float":
            return _float(shape, value, what)
        return _bits(shape, 8 * shape.size, value, what).to_bytes(shape.size, sys.byteorder)
    if isinstance(shape, Array):
        return _array(shape, value, what)
    return _record(shape, value, what)


def store_member(memory: memoryview, member: Member, value: Any, what: str) -> None:
    if isinstance(member.shape, Scalar) and member.bit_size:
        span, shift = _span(member)
        word = int.from_bytes(memory[span], "little") & ~((1 << member.bit_size) - 1 << shift)
        word |= _bits(member.shape, member.bit_size, value, what) << shift
        memory[span] = word.to_bytes(span.stop - span.start, "little")
    else:
        memory[member.offset : member.offset + member.shape.size] = encode(member.shape, value, what)


def load_bits(memory: bytes, member: Member) -> int:
    """Reads a bit field, or a whole integer of a size for which ctypes has no type."""
    assert isinstance(member.shape, Scalar)
    width = member.bit_size or 8 * member.shape.size
    span, shift = _span(member)
    number = int.from_bytes(memory[span], "little") >> shift & (1 << width) - 1
    if member.shape.kind == "signed" and number >> width - 1:
        return number - (1 << width)
    return bool(number) if member.shape.kind == "bool" else number


def _span(member: Member) -> tuple[slice, int]:
    end = member.bit_offset + (member.bit_size or 8 * member.shape.size)
    return slice(member.offset, -(-end // 8)), member.bit_offset % 8


def _misfit(shape: Shape, value: Any, what: str, wanted: str) -> UsageError:
    huge = isinstance(value, int) and value.bit_length() > 256  # Python refuses to print some of these
    shown = f"a number of {value.bit_length()} bits" if huge else reprlib.repr(value)
    return UsageError(f"{shown} does not fit {what} ({shape.name}): it takes {wanted}.")


def _plain(value: Any) -> Any:
    if isinstance(value, ctypes._SimpleCData):
        return value.value
    return value.item() if isinstance(value, np.bool_) else value


def _bits(shape: Scalar, width: int, value: Any, what: str) -> int:
    """Checks that the value fits in `width` bits, and returns it in two's complement."""
    if isinstance(value, str) and shape.enumerators:
        if value not in shape.enumerators:
            raise unknown("enumerator", value, shape.name, shape.enumerators)
        return shape.enumerators[value] & (1 << width) - 1
    if shape.name == "char" and isinstance(value, str | bytes) and len(os.fsencode(value)) == 1:
        value = int.from_bytes(os.fsencode(value), "little", signed=shape.kind == "signed")
    low = -(1 << width - 1) if shape.kind == "signed" else 0
    high = 1 if shape.kind == "bool" else low + (1 << width) - 1
    try:
        number = operator.index(_plain(value))
    except TypeError:
        number = None
    if number is None or not low <= number <= high:
        raise _misfit(shape, value, what, f"an integer from {low} to {high}")
    return number & (1 << width) - 1


def _float(shape: Scalar, value: Any, what: str) -> bytes:
    try:
        return struct.pack("=f" if shape.size == 4 else "=d", _plain(value))
    except (struct.error, OverflowError):
        raise _misfit(shape, value, what, "a number in its range") from None


def _array(shape: Array, value: Any, what: str) -> bytes:
    """As in a C initialiser, what is left out is zero."""
    if shape.ctype and isinstance(value, shape.ctype):
        return bytes(value)
    if isinstance(value, str) and shape.is_text:
        value = os.fsencode(value)
    if isinstance(value, ctypes.Array) and value._type_ is ctypes.c_char:
        value = bytes(value)
    if isinstance(value, bytes | bytearray):
        if shape.element.size > 1 and len(value) != shape.size:
            raise _misfit(shape, value, what, f"a sequence, or exactly {shape.size} bytes")
        if len(value) > shape.size:
            raise _misfit(shape, value, what, f"at most {shape.size} bytes")
        return bytes(value).ljust(shape.size, b"\0")
    if not is_sequence(value) or len(value) > shape.length:
        raise _misfit(shape, value, what, f"a sequence of at most {shape.length} values")
    items = (encode(shape.element, item, f"item {index} of {what}") for index, item in enumerate(value))
    return b"".join(items).ljust(shape.size, b"\0")


def _record(shape: Record, value: Any, what: str) -> bytes:
    """Padding comes out as zeros, so that equal keys are equal bytes."""
    if isinstance(value, _WHOLE_RECORDS):
        other = getattr(type(value), "_shape_", shape)
        if len(data := bytes(value)) != shape.size or other.name != shape.name:
            raise _misfit(shape, value, what, f"a value of that type, which is {shape.size} bytes long")
        return data
    most = 1 if shape.is_union else len(shape.fields)
    if is_sequence(value) and len(value) <= most:
        value = dict(zip(shape.fields, value, strict=False))
    if not isinstance(value, Mapping):
        raise _misfit(shape, value, what, f"a dict or tuple of its members ({', '.join(shape.fields)})")
    memory = memoryview(bytearray(shape.size))
    for name, item in value.items():
        if name not in shape.fields:
            raise unknown("member", name, shape.name, shape.fields)
        store_member(memory, shape.fields[name], item, f"`{name}` of {what}")
    return bytes(memory)


def is_sequence(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence | ctypes.Array) and not isinstance(value, str)
