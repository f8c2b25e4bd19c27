"""Describes C types by no more than is needed to read and write their bytes. We call that a shape."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pyperfbpf.caching import cached_property


@dataclass(eq=False)
class Scalar:
    """A number. Pointers are addresses in somebody else's memory, so they are plain numbers too."""

    name: str
    size: int
    kind: Literal["signed", "unsigned", "bool", "float"]
    enumerators: dict[str, int] = field(default_factory=dict)
    ctype: Any = None  # built on first use, by ctypes_of


@dataclass(eq=False)
class Array:
    """A C array. An array of `char` is text."""

    element: Shape
    length: int
    is_text: bool = False
    ctype: Any = None

    @property
    def name(self) -> str:
        return f"{self.element.name}[{self.length}]"

    @property
    def size(self) -> int:
        return self.element.size * self.length


@dataclass(frozen=True)
class Member:
    """A member of a struct or union, and where it lies."""

    name: str  # empty for an anonymous struct or union
    shape: Shape
    bit_offset: int
    bit_size: int  # 0 unless it is a bit field

    @property
    def offset(self) -> int:
        return self.bit_offset // 8


@dataclass(eq=False)
class Record:
    """A C struct or union."""

    name: str
    size: int
    members: tuple[Member, ...]
    is_union: bool
    ctype: Any = None

    @cached_property
    def fields(self) -> dict[str, Member]:
        """The members that C reaches with a dot: the named ones, and those inside anonymous members."""
        return {member.name: member for member in self._flattened(0)}

    def _flattened(self, base: int) -> Iterator[Member]:
        for member in self.members:
            if member.name:
                yield replace(member, bit_offset=base + member.bit_offset)
            elif isinstance(member.shape, Record):
                yield from member.shape._flattened(base + member.bit_offset)


Shape = Scalar | Array | Record


def unsigned(size: int) -> Scalar:
    return Scalar(f"__u{8 * size}", size, "unsigned")


def untyped(size: int) -> Shape:
    """Returns a shape for a map's key or value that was declared by its size alone."""
    return unsigned(size) if size in (1, 2, 4, 8) else Array(unsigned(1), size)
