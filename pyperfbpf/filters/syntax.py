"""A filter as it was written. Names mean nothing yet, and every node knows its place in the text."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from pyperfbpf.filters.lexer import Token
from pyperfbpf.filters.source import Span


@dataclass(slots=True)
class Syntax:
    """The base of all nodes. `span` is the text that the node was parsed from."""

    span: Span


@dataclass(slots=True)
class Number(Syntax):
    """A number, such as `4096` or `4KiB`."""

    value: int


@dataclass(slots=True)
class Fraction(Syntax):
    """A number with a decimal point, which only a column of floats can be compared with."""

    value: float
    token: Token


@dataclass(slots=True)
class String(Syntax):
    """Text in quotes."""

    text: str


@dataclass(slots=True)
class Name(Syntax):
    """A bare word, in lower case: a field, a column or a constant."""

    name: str
    bracketed: bool = False
    #: It names a column or an argument that holds signed numbers.
    signed: bool = False


@dataclass(slots=True)
class Param(Syntax):
    """A `$name`, whose value the user passes separately."""

    name: str


@dataclass(slots=True)
class Call(Syntax):
    """A function and its arguments, such as `log2(weight)`."""

    function: Name
    arguments: list[Syntax]


@dataclass(slots=True)
class Set(Syntax):
    """Members in braces, such as `{1, 2, 8..16}`."""

    members: list[Syntax]


@dataclass(slots=True)
class Minus(Syntax):
    """A value with `-` before it."""

    operand: Syntax


@dataclass(slots=True)
class Negation(Syntax):
    """A condition with `not` before it."""

    operand: Syntax


@dataclass(slots=True)
class Chain(Syntax):
    """Operands with operators of one precedence between them. It is flat, so that length costs no depth."""

    operands: list[Syntax]
    operators: list[Token]


class Logic(Chain):
    """Conditions joined by `and`, by `or` or by commas."""


class Comparison(Chain):
    """Values joined by comparisons, `in` or `has`, such as `1 < x < 9`."""


class Interval(Chain):
    """A range, `A..B`."""


class Arithmetic(Chain):
    """Values joined by arithmetic or bitwise operators."""


def children(node: Syntax) -> Sequence[Syntax]:
    if isinstance(node, Chain):
        return node.operands
    if isinstance(node, Call):
        return [node.function, *node.arguments]
    if isinstance(node, Minus | Negation):
        return [node.operand]
    return node.members if isinstance(node, Set) else ()


def walk(root: Syntax) -> Iterator[Syntax]:
    """Yields a node and every node below it, in the order of the text."""
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += reversed(children(node))


def mark_signed(root: Syntax, names: Collection[str]) -> Syntax:
    """Notes which bare words are among the `names` of signed values, and returns the root."""
    for node in walk(root) if names else ():
        if isinstance(node, Name):
            node.signed = node.name in names
    return root


def is_signed(node: Syntax) -> bool:
    """Whether a value is `signed(x)` or a signed column, or is computed from one."""
    if isinstance(node, Name):
        return node.signed
    if isinstance(node, Arithmetic):
        return any(map(is_signed, node.operands))
    if isinstance(node, Minus):
        return is_signed(node.operand)
    return isinstance(node, Call) and node.function.name == "signed"
