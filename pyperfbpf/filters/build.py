"""Makes the nodes of the checked tree, folding constants and merging ranges on the way."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from pyperfbpf.filters import tree
from pyperfbpf.filters.source import MAX_DEPTH, MAX_TERMS, Fault, Span
from pyperfbpf.filters.tree import Condition, Const, Value

WORD = 1 << 64

OPERATORS: Mapping[str, Callable[[Any, Any], Any]] = {
    "|": operator.or_,
    "^": operator.xor,
    "&": operator.and_,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
}


def constant(number: int) -> Const:
    return Const(number % WORD)


def as_signed(number: int, bits: int = 64) -> int:
    """Reads the low `bits` of a number as two's complement."""
    sign = 1 << bits - 1
    return (number % (1 << bits) ^ sign) - sign


def binary(op: Any, left: Value, right: Value) -> Value:
    if isinstance(left, Const) and isinstance(right, Const) and (right.value or op not in ("/", "%")):
        return constant(
            OPERATORS[op](left.value, min(right.value, 64) if op in ("<<", ">>") else right.value)
        )
    return tree.Binary(op, left, right)


def log2(value: Value) -> Value:
    return (
        Const(value.value.bit_length() - 1) if isinstance(value, Const) and value.value else tree.Log2(value)
    )


def extend(value: Value, bits: int) -> Value:
    return value if bits == 64 else tree.Extend(value, bits)


def negate(term: Condition) -> Condition:
    return term.term if isinstance(term, tree.Not) else tree.Not(term)


def join(kind: type[tree.And | tree.Or], terms: Iterable[Condition]) -> Condition:
    """Combines conditions with `and` or `or`, merging nested nodes of the same kind."""
    flat: list[Condition] = []
    for term in terms:
        flat += term.terms if isinstance(term, kind) else (term,)
    return flat[0] if len(flat) == 1 else kind(tuple(flat))


def ranges(intervals: Iterable[tuple[int, int]]) -> tree.Ranges:
    """The union of intervals [start, stop). Negative numbers stand for their two's complement."""
    bounds: list[int] = []
    for start, stop in sorted(_unsigned(intervals)):
        if bounds and start <= bounds[-1]:
            bounds[-1] = max(bounds[-1], stop)
        else:
            bounds += start, stop
    return tree.Ranges(tuple(bounds[:-1] if bounds and bounds[-1] == WORD else bounds))


def _unsigned(intervals: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    for start, stop in intervals:
        if start < min(stop, 0):
            yield start + WORD, min(stop, 0) + WORD
        if max(start, 0) < stop:
            yield max(start, 0), stop


def check_size(root: Value | Condition, span: Span) -> None:
    """Refuses a tree that is too much for a back end. A shared node counts each time that it is used."""
    terms = 0
    pending: list[tuple[object, int]] = [(root, 0)]
    while pending:
        node, depth = pending.pop()
        if isinstance(node, Const | tree.Read) or not isinstance(node, Value | Condition):
            continue
        terms += not isinstance(node, tree.And | tree.Or | tree.Not | tree.Truth)
        if terms > MAX_TERMS:
            problem = f"the filter is too long: the limit is {MAX_TERMS:,} comparisons and operations"
            raise Fault(span, problem, "A set, as in `addr in {1, 2, 8..16}`, counts as one.")
        if depth > MAX_DEPTH:
            raise Fault(span, f"too many operations feed each other: the limit is {MAX_DEPTH}")
        children = node.terms if isinstance(node, tree.And | tree.Or) else vars(node).values()
        pending += ((child, depth + 1) for child in children)
