"""Reads types and global variables from BTF, the type information that clang puts in a BPF object.

The kernel's Documentation/bpf/btf.rst describes the format.
"""

from __future__ import annotations

import enum
import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from pyperfbpf._native import ffi, lib
from pyperfbpf.bpf.messages import failure
from pyperfbpf.bpf.shapes import Array, Member, Record, Scalar, Shape, unsigned, untyped
from pyperfbpf.errors import FormatError, printable

Kind = enum.IntEnum(
    "Kind",
    "INT PTR ARRAY STRUCT UNION ENUM FWD TYPEDEF VOLATILE CONST RESTRICT FUNC FUNC_PROTO VAR DATASEC FLOAT "
    "DECL_TAG TYPE_TAG ENUM64",
)
_TRANSPARENT = {Kind.TYPEDEF, Kind.VOLATILE, Kind.CONST, Kind.RESTRICT, Kind.TYPE_TAG, Kind.VAR}
_NAMED = {Kind.STRUCT, Kind.UNION, Kind.ENUM, Kind.ENUM64, Kind.TYPEDEF}
_SIZES = {"bool": (1,), "float": (4, 8)}
_HEADER = struct.Struct("III")
_INT_SIGNED, _INT_BOOL = 1 << 24, 4 << 24


class _Entry(NamedTuple):
    """One type as BTF stores it: the fields of its header, and a pointer to the rows that follow the header."""

    name: str
    kind: int
    length: int
    flag: bool
    size_or_type: int
    rest: Any  # points behind the header

    def rows(self, layout: str, count: int | None = None) -> list[tuple[int, ...]]:
        size = struct.calcsize(layout) * (self.length if count is None else count)
        return list(struct.iter_unpack(layout, ffi.unpack(self.rest, size)))


class Variable(NamedTuple):
    """A global variable, and where it lies in its data section."""

    name: str
    section: str
    offset: int
    type_id: int


def damaged(how: str) -> FormatError:
    return FormatError(f"the object's BTF is damaged: {how}. Compile it again.")


def _is_sound(shape: Shape) -> bool:
    """Checks that a type's sizes and offsets add up.

    Nothing else checks this: when the kernel refuses an object's BTF, libbpf loads the object without it.
    """
    if isinstance(shape, Scalar):
        return shape.size in _SIZES.get(shape.kind, (1, 2, 4, 8, 16))
    if isinstance(shape, Array):
        return shape.size < 1 << 32
    whole = [member for member in shape.members if not member.bit_size]
    if shape.is_union:
        placed = not any(member.offset for member in whole)
    else:
        placed = all(one.offset + one.shape.size <= other.offset for one, other in pairwise(whole))
    return placed and all(_fits(member, shape) for member in shape.members)


def _fits(member: Member, record: Record) -> bool:
    bits = 8 * member.shape.size
    if member.bit_size and not (isinstance(member.shape, Scalar) and member.bit_size <= bits):
        return False
    return member.bit_offset + (member.bit_size or bits) <= 8 * record.size


class Btf:
    """The types of one object. It keeps a copy of the BTF, so that types can be read after the object is
    closed.
    """

    def __init__(self, original: Any) -> None:
        size = ffi.new("uint32_t *")
        data = lib.btf__raw_data(original, size)
        copy = lib.btf__new(data, size[0])
        if not copy:
            raise failure("read the object's types", ffi.errno)
        self._btf = ffi.gc(copy, lib.btf__free)
        self._shapes: dict[int, Shape] = {}

    def raw(self) -> bytes:
        """The types in the form that the kernel takes."""
        size = ffi.new("uint32_t *")
        data = lib.btf__raw_data(self._btf, size)
        return bytes(ffi.buffer(data, size[0]))

    def find(self, name: str, kind: int) -> int | None:
        found: int = lib.btf__find_by_name_kind(self._btf, name.encode(), kind)
        return found if found > 0 else None

    def named_types(self) -> dict[str, int]:
        return {entry.name: type_id for type_id, entry in self._entries(_NAMED) if entry.name}

    def variables(self) -> Iterator[Variable]:
        for _, section in self._entries({Kind.DATASEC}):
            if section.name.startswith((".data", ".bss", ".rodata")):
                for type_id, offset, _size in section.rows("III"):
                    name = self._entry(type_id).name
                    if name.isidentifier():  # the compiler names a function's statics `function.name`
                        yield Variable(name, section.name, offset, type_id)

    def is_volatile(self, type_id: int) -> bool:
        # Reading the shape refuses a type that contains itself, on which the recursion below would never end.
        self.shape(type_id)
        entry = self._entry(type_id)
        if entry.kind == Kind.ARRAY:
            return self.is_volatile(entry.rows("III", 1)[0][0])
        if entry.kind in _TRANSPARENT:
            return entry.kind == Kind.VOLATILE or self.is_volatile(entry.size_or_type)
        return False

    def shape(self, type_id: int) -> Shape:
        if type_id not in self._shapes:
            try:
                shape = self._read_shape(self._entry(type_id))
            except RecursionError:
                raise damaged("a type contains itself") from None
            if not _is_sound(shape):
                raise damaged(f"the sizes in `{printable(shape.name)}` do not add up")
            self._shapes[type_id] = shape
        return self._shapes[type_id]

    def _read_shape(self, entry: _Entry) -> Shape:
        size = entry.size_or_type
        if entry.kind in _TRANSPARENT:
            return self.shape(entry.size_or_type)
        match entry.kind:
            case Kind.INT:
                [(encoding,)] = entry.rows("I", 1)
                if encoding & _INT_BOOL:
                    return Scalar("bool", size, "bool")
                return Scalar(entry.name, size, "signed" if encoding & _INT_SIGNED else "unsigned")
            case Kind.FLOAT:
                return Scalar(entry.name, size, "float")
            case Kind.PTR:
                return unsigned(8)
            case Kind.ARRAY:
                [(element, _index, length)] = entry.rows("III", 1)
                return Array(self.shape(element), length, is_text=self.shape(element).name == "char")
            case Kind.ENUM | Kind.ENUM64:
                value = "i" if entry.kind == Kind.ENUM else "q"
                rows = entry.rows(f"=I{value if entry.flag else value.upper()}")
                names = {self._text(name): number for name, number in rows}
                return Scalar(
                    f"enum {entry.name}".strip(), size, "signed" if entry.flag else "unsigned", names
                )
            case Kind.STRUCT | Kind.UNION:
                members = tuple(
                    Member(self._text(name), self.shape(type_id), place & 0xFFFFFF, place >> 24)
                    if entry.flag
                    else Member(self._text(name), self.shape(type_id), place, 0)
                    for name, type_id, place in entry.rows("III")
                )
                is_union = entry.kind == Kind.UNION
                return Record(
                    f"{'union' if is_union else 'struct'} {entry.name}".strip(), size, members, is_union
                )
        return untyped(0)  # void, a function or a forward declaration

    def _entries(self, kinds: set[Kind]) -> Iterator[tuple[int, _Entry]]:
        for type_id in range(1, lib.btf__type_cnt(self._btf)):
            info = ffi.cast("uint32_t *", lib.btf__type_by_id(self._btf, type_id))[1]
            if info >> 24 & 0x1F in kinds:
                yield type_id, self._entry(type_id)

    def _entry(self, type_id: int) -> _Entry:
        start = ffi.cast("char *", lib.btf__type_by_id(self._btf, type_id))
        if not start:
            raise damaged(f"it has no type {type_id}")
        name, info, size_or_type = _HEADER.unpack(ffi.unpack(start, _HEADER.size))
        kind, length, flag = info >> 24 & 0x1F, info & 0xFFFF, bool(info >> 31)
        return _Entry(self._text(name), kind, length, flag, size_or_type, start + _HEADER.size)

    def _text(self, offset: int) -> str:
        text = lib.btf__name_by_offset(self._btf, offset)
        return str(ffi.string(text).decode(errors="backslashreplace")) if text else ""
