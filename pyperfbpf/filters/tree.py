"""The checked tree: what both back ends read. Names are resolved, and equal nodes compare equal.

A value is an unsigned 64-bit number, or unknown. A condition is true, false or unknown, as in SQL.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Const:
    """A number that is the same for every sample."""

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
    """An operation on two values, which wraps around. Dividing by 0 is unknown, and a shift by 64 or more
    gives 0.
    """

    op: Literal["|", "^", "&", "<<", ">>", "+", "-", "*", "/", "%"]
    left: Value
    right: Value
    #: Only on recordings: `/`, `%` and `>>` take their operands as signed, and round down as Python does.
    signed: bool = False


@dataclass(frozen=True)
class Log2:
    """The position of a value's highest set bit. It is unknown for 0."""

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
class Real:
    """A float. Floats exist only on recordings, where a Binary or a Compare has two of them or none."""

    value: float


@dataclass(frozen=True)
class ToReal:
    """A whole number as a float."""

    value: Value
    signed: bool


@dataclass(frozen=True)
class Ranges:
    """A set of numbers. `bounds` rise strictly, and a value is inside if an odd number of them are at or
    below it.
    """

    bounds: tuple[int, ...]


@dataclass(frozen=True)
class Symbols:
    """The addresses of the symbols whose names match a glob, in one file or in any."""

    glob: str
    file: str | None = None


@dataclass(frozen=True)
class Mappings:
    """The addresses of the mappings whose paths match a glob."""

    glob: str


@dataclass(frozen=True)
class PythonCodes:
    """The code objects whose qualified name matches `glob`, and whose file matches `file`."""

    glob: str
    file: str | None = None


@dataclass(frozen=True)
class Compare:
    """Compares two values, as unsigned numbers unless `signed` is set."""

    op: Literal["==", "!=", "<", "<=", ">", ">="]
    left: Value
    right: Value
    signed: bool = False


@dataclass(frozen=True)
class Member:
    """True if a value is in a region."""

    value: Value
    region: Region


@dataclass(frozen=True)
class Has:
    """True if any address of the sample's stack, or of its branches, is in a region."""

    sequence: Literal["stack", "branch.from", "branch.to"]
    region: Region


@dataclass(frozen=True)
class HasPython:
    """A frame of the thread's Python stack is running one of these code objects."""

    code: PythonCodes


@dataclass(frozen=True)
class CommIn:
    """The thread's name is one of these, each of at most 15 bytes."""

    names: frozenset[bytes]


@dataclass(frozen=True)
class Not:
    """The opposite of a condition. The opposite of unknown is unknown."""

    term: Condition


@dataclass(frozen=True)
class And:
    """False if any term is false; otherwise unknown if any term is unknown."""

    terms: tuple[Condition, ...]


@dataclass(frozen=True)
class Or:
    """True if any term is true; otherwise unknown if any term is unknown."""

    terms: tuple[Condition, ...]


Value = Const | Read | Load | Binary | Log2 | Extend | Truth | Real | ToReal
Region = Ranges | Symbols | Mappings
Named = Symbols | Mappings | PythonCodes
Condition = Compare | Member | Has | HasPython | CommIn | Not | And | Or
Node = Value | Region | Condition


def walk(node: Node) -> Iterator[Node]:
    """A node, and every node below it."""
    yield node
    children = node.terms if isinstance(node, And | Or) else vars(node).values()
    for child in children:
        if isinstance(child, Node):
            yield from walk(child)


def searches_stack(*roots: Condition | Value | None) -> bool:
    """Whether any of these has a `stack has` that looks at the native frames."""
    nodes = (node for root in roots if root for node in walk(root))
    return any(isinstance(node, Has) and node.sequence == "stack" for node in nodes)
