"""The checked tree: what both back ends read. Names are resolved, and equal nodes compare equal.

A value is an unsigned 64-bit number, or unknown. A condition is true, false or unknown, as in SQL.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Const:
    value: int


@dataclass(frozen=True)
class Read:
    """A numeric field, by its canonical name in the table of fields."""

    name: str


@dataclass(frozen=True)
class Load:
    """`size` little-endian bytes of the raw data or of the sampled process's memory."""

    space: Literal["raw", "mem"]
    size: int
    offset: Value


@dataclass(frozen=True)
class Binary:
    """Wraps around. Dividing by 0 is unknown, and a shift by 64 or more gives 0."""

    op: Literal["|", "^", "&", "<<", ">>", "+", "-", "*", "/", "%"]
    left: Value
    right: Value


@dataclass(frozen=True)
class Log2:
    value: Value


@dataclass(frozen=True)
class Extend:
    """The low `bits` of a value, sign-extended to 64."""

    value: Value
    bits: int


@dataclass(frozen=True)
class Truth:
    """A condition as a number: 1, 0 or unknown."""

    condition: Condition


@dataclass(frozen=True)
class Ranges:
    """`bounds` rise strictly. A value is inside if an odd number of them are at or below it."""

    bounds: tuple[int, ...]


@dataclass(frozen=True)
class Symbols:
    glob: str
    file: str | None = None


@dataclass(frozen=True)
class Mappings:
    glob: str


@dataclass(frozen=True)
class Compare:
    op: Literal["==", "!=", "<", "<=", ">", ">="]
    left: Value
    right: Value
    signed: bool = False


@dataclass(frozen=True)
class Member:
    value: Value
    region: Region


@dataclass(frozen=True)
class Has:
    sequence: Literal["stack", "branch.from", "branch.to"]
    region: Region


@dataclass(frozen=True)
class CommIn:
    """The thread's name is one of these, each of at most 15 bytes."""

    names: frozenset[bytes]


@dataclass(frozen=True)
class Not:
    term: Condition


@dataclass(frozen=True)
class And:
    terms: tuple[Condition, ...]


@dataclass(frozen=True)
class Or:
    terms: tuple[Condition, ...]


Value = Const | Read | Load | Binary | Log2 | Extend | Truth
Region = Ranges | Symbols | Mappings
Condition = Compare | Member | Has | CommIn | Not | And | Or
Node = Value | Region | Condition


def walk(node: Node) -> Iterator[Node]:
    """A node, and every node below it."""
    yield node
    children = node.terms if isinstance(node, And | Or) else vars(node).values()
    for child in children:
        if isinstance(child, Node):
            yield from walk(child)
