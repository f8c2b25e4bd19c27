"""A filter as it was written. Names mean nothing yet, and every node knows its place in the text."""

from __future__ import annotations

from dataclasses import dataclass

from pyperfbpf.filters.lexer import Token
from pyperfbpf.filters.source import Span


@dataclass(slots=True)
class Syntax:
    span: Span


@dataclass(slots=True)
class Number(Syntax):
    value: int


@dataclass(slots=True)
class String(Syntax):
    text: str


@dataclass(slots=True)
class Name(Syntax):
    name: str


@dataclass(slots=True)
class Param(Syntax):
    name: str


@dataclass(slots=True)
class Call(Syntax):
    function: Name
    arguments: list[Syntax]


@dataclass(slots=True)
class Set(Syntax):
    members: list[Syntax]


@dataclass(slots=True)
class Minus(Syntax):
    operand: Syntax


@dataclass(slots=True)
class Negation(Syntax):
    operand: Syntax


@dataclass(slots=True)
class Chain(Syntax):
    """Operands with operators of one precedence between them. It is flat, so that length costs no depth."""

    operands: list[Syntax]
    operators: list[Token]


class Logic(Chain):
    pass


class Comparison(Chain):
    pass


class Interval(Chain):
    pass


class Arithmetic(Chain):
    pass


def is_signed(node: Syntax) -> bool:
    """Whether a value is `signed(x)`, or is computed from one."""
    if isinstance(node, Arithmetic):
        return any(map(is_signed, node.operands))
    if isinstance(node, Minus):
        return is_signed(node.operand)
    return isinstance(node, Call) and node.function.name == "signed"
