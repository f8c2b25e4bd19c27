"""ctypes types and numpy dtypes for shapes.

Every offset is BTF's: records are packed and padded by hand, and bit fields are properties, because
ctypes lays out some bit fields differently from C compilers. Assignments are checked, where plain
ctypes would cut a number to size.
"""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pyperfbpf.bpf.encode import encode, load_bits, store_member
from pyperfbpf.bpf.names import unknown
from pyperfbpf.bpf.shapes import Array, Member, Record, Scalar, Shape
from pyperfbpf.errors import UsageError

_LETTERS = {"signed": "i", "unsigned": "u", "bool": "b", "float": "f"}
_WORD = 8


def ctypes_of(shape: Shape) -> Any:
    if shape.ctype is None:
        if isinstance(shape, Record):
            shape.ctype = _record_type(shape)
        elif isinstance(shape, Array):
            element = ctypes.c_char if shape.is_text else _inner(shape.element)
            body = {"_shape_": shape, "_type_": element, "_length_": shape.length}
            shape.ctype = type(shape.name, (_Array, ctypes.Array), body)
        elif shape.size > _WORD:
            shape.ctype = type(shape.name, (_Wide, _Number, ctypes.c_uint64 * 2), {"_shape_": shape})
        else:
            base = _inner(shape)
            names = {name: number for name, number in shape.enumerators.items() if not hasattr(base, name)}
            shape.ctype = type(shape.name, (_Number, base), {**names, "_shape_": shape})
    return shape.ctype


def dtype_of(shape: Shape) -> np.dtype[Any]:
    """numpy has no bit fields, so a record's dtype leaves them out; a 128-bit integer is two words."""
    if isinstance(shape, Scalar):
        return np.dtype(("u8", (2,)) if shape.size > _WORD else f"{_LETTERS[shape.kind]}{shape.size}")
    if isinstance(shape, Array):
        return np.dtype(f"S{shape.length}" if shape.is_text else (dtype_of(shape.element), (shape.length,)))
    members = [member for member in shape.fields.values() if not member.bit_size and member.shape.size]
    return np.dtype(
        {
            "names": [member.name for member in members],
            "formats": [dtype_of(member.shape) for member in members],
            "offsets": [member.offset for member in members],
            "itemsize": shape.size,
        }
    )


def _inner(shape: Shape) -> Any:
    """Returns the type of an item or a member. For a number that is ctypes' own, which reads as a Python
    number.
    """
    if isinstance(shape, Scalar) and shape.size <= _WORD:
        return np.ctypeslib.as_ctypes_type(dtype_of(shape))
    return ctypes_of(shape)


def _memory(value: Any) -> memoryview:
    return memoryview((ctypes.c_char * ctypes.sizeof(value)).from_buffer(value)).cast("B")


class _Number:
    """A ctypes number that also compares, hashes and computes as its `value` does."""

    __slots__ = ()
    _shape_: Scalar
    value: Any

    def __init__(self, value: Any = 0) -> None:
        self.value = value

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "value":
            raise AttributeError(f"{self._shape_.name} is a number: it has `value`, and no `{name}`")
        _memory(self)[:] = encode(self._shape_, value, "`value`")
        if write_back := vars(self).get("write_back"):
            write_back(self)

    def __repr__(self) -> str:
        names = (name for name, number in self._shape_.enumerators.items() if number == self.value)
        return next(names, repr(self.value))

    def __bytes__(self) -> bytes:
        # Without this method, bytes() would take the number for a length.
        return bytes(_memory(self))

    def __copy__(self, memo: object = None) -> _Number:
        # Assigning to a copy must not write to the global that the original was read from.
        return type(self)(self.value)

    __deepcopy__ = __copy__

    def __format__(self, specification: str) -> str:
        return format(self.value, specification) if specification else repr(self)


def _forward(name: str, operation: Callable[..., Any], reflect: bool = False) -> None:
    def method(self: _Number, *others: Any) -> Any:
        return operation(*others, self.value) if reflect else operation(self.value, *others)

    setattr(_Number, f"__{name}__", method)


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
):
    _forward(_name, getattr(operator, f"__{_name}__"))
    _forward(f"r{_name}", getattr(operator, f"__{_name}__"), reflect=True)
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert", "index"):
    _forward(_name, getattr(operator, _name))
for _conversion in (int, float, bool, hash, round, divmod):
    _forward(_conversion.__name__, _conversion)


class _Wide:
    """Gives `value` to a 128-bit integer, for which ctypes has no type."""

    __slots__ = ()

    @property
    def value(self: Any) -> int:
        return load_bits(bytes(self), Member("", self._shape_, 0, 0))


class _Array:
    """Makes a ctypes array check what is assigned to it, and compare equal to lists, tuples and bytes."""

    __slots__ = ()

    def __setitem__(self: Any, index: int | slice, value: Any) -> None:
        element, places = self._shape_.element, range(len(self))[index]
        if self._shape_.is_text:
            ctypes.Array.__setitem__(self, index, value)
            return
        if isinstance(places, int):
            places, value = range(places, places + 1), [value]
        if len(value) != len(places):
            raise UsageError(
                f"this slice of {self._shape_.name} takes {len(places)} values, not {len(value)}."
            )
        items = [encode(element, item, f"an item of {self._shape_.name}") for item in value]
        for place, item in zip(places, items, strict=True):
            _memory(self)[place * element.size : (place + 1) * element.size] = item

    def __eq__(self: Any, other: object) -> bool:
        if isinstance(other, list | tuple):
            return list(self) == list(other)
        if isinstance(other, bytes):
            return bool(other == (self.value if self._shape_.is_text else bytes(self)))
        return isinstance(other, _Array) and bytes(self) == bytes(_memory(other))

    def __hash__(self: Any) -> int:
        return hash(self.value if self._shape_.is_text else tuple(self))

    def __repr__(self: Any) -> str:
        return repr(self.value if self._shape_.is_text else list(self))


class _Record:
    """Makes a ctypes struct or union check what is assigned to it, and compare and hash by its bytes."""

    __slots__ = ()
    _shape_: Record

    def __init__(self, /, *values: Any, **named: Any) -> None:
        _memory(self)[:] = encode(self._shape_, values, "the arguments")
        for name, value in named.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._shape_.fields:
            raise unknown("member", name, self._shape_.name, self._shape_.fields)
        store_member(_memory(self), self._shape_.fields[name], value, f"`{name}` of {self._shape_.name}")

    def __eq__(self: Any, other: Any) -> bool:
        same_type = isinstance(other, _Record) and other._shape_.name == self._shape_.name
        return same_type and bytes(self) == bytes(other)

    def __hash__(self: Any) -> int:
        return hash(bytes(self))

    def __repr__(self) -> str:
        members = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shape_.fields)
        return f"{self._shape_.name}({members})"


def _record_type(shape: Record) -> Any:
    fields = list(_laid_out(shape))
    body: dict[str, Any] = {
        "_shape_": shape,
        "_pack_": 1,
        "_layout_": "ms",  # which Python 3.14 wants spelled out beside _pack_
        "_anonymous_": [name for name, _ in fields if name.startswith("anonymous ")],
        "_fields_": fields,
    }
    for name, member in shape.fields.items():
        if member.bit_size:
            body[name] = _bit_field(member)
    base: Any = ctypes.Union if shape.is_union else ctypes.Structure
    return type(base)(shape.name, (_Record, base), body)


def _bit_field(member: Member) -> property:
    return property(lambda self: load_bits(bytes(self), member))


def _laid_out(shape: Record) -> Iterator[tuple[str, Any]]:
    """Yields ctypes' `_fields_` for a record. Names that we add contain a space, so they cannot clash with
    C's.
    """
    end = 0
    for index, member in enumerate(shape.members):
        if member.bit_size or not (member.name or isinstance(member.shape, Record)):
            continue
        if member.offset > end:
            yield f"padding {end}", ctypes.c_uint8 * (member.offset - end)
        yield member.name or f"anonymous {index}", _inner(member.shape)
        end = 0 if shape.is_union else member.offset + member.shape.size
    if shape.size > end:
        yield f"padding {end}", ctypes.c_uint8 * (shape.size - end)
