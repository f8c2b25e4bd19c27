"""Evaluates a checked tree on recorded samples, with numpy."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyperfbpf.fields import ragged
from pyperfbpf.fields.read import absent, either, read_field, times_of
from pyperfbpf.fields.store import Array, Mask, Store
from pyperfbpf.filters import tree
from pyperfbpf.filters.build import OPERATORS
from pyperfbpf.filters.python import has_python
from pyperfbpf.filters.regions import Regions, Verdict
from pyperfbpf.symbols.history.history import History

#: Samples at a time: few enough for the intermediate arrays to stay in the cache.
_CHUNK = 1 << 16
#: A filter that looks up names takes more at a time, because each look-up has a fixed cost.
_CHUNK_WITH_NAMES = 1 << 20

_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class Numbers(NamedTuple):
    """An expression's value for each sample. `unknown` marks those without one, and is None if there can be
    none.
    """

    values: Array
    unknown: Mask | None


def matches(condition: tree.Condition, store: Store, history: History) -> Array:
    """The indices of the samples for which a condition is true."""
    # The part of this array that is never written takes no memory.
    kept, count = np.empty(store.length, np.intp), 0
    for rows, chunk in _chunks(condition, store, history):
        found = np.flatnonzero(np.broadcast_to(chunk.condition(condition).true, len(kept[rows])))
        np.add(found, rows.start, out=kept[count : count + len(found)])
        count += len(found)
    return kept[:count]


def compute(value: tree.Value, store: Store, history: History) -> Numbers:
    values: Array = np.empty(store.length, np.uint64)
    missing = None
    for rows, chunk in _chunks(value, store, history):
        found, unknown = chunk.value(value)
        values = values.view(found.dtype)  # which is that of floats, if the expression has any
        values[rows] = found
        if unknown is not None:
            missing = np.zeros(store.length, np.bool_) if missing is None else missing
            missing[rows] = unknown
    if missing is not None:
        values[missing] = 0
    return Numbers(values, missing)


def read_comm(store: Store, history: History) -> tuple[Array, Mask | None]:
    """Threads' names as the kernel read them or, failing that, as the side-band records tell them."""
    if "comm" in store.arrays:
        return store.flat("comm"), absent(store, "comm")
    names, missing = history.comm(store.flat("tid"), times_of(store))
    return names, either(missing, absent(store, "tid"))


def _chunks(root: tree.Node, store: Store, history: History) -> Iterator[tuple[slice, _Chunk]]:
    regions, dear = Regions(history), {id(node) for node in tree.walk(root) if _is_dear(node)}
    size = _CHUNK_WITH_NAMES if dear else _CHUNK
    for start in range(0, max(store.length, 1), size):
        rows = slice(start, start + size)
        yield rows, _Chunk(store.take(rows), regions, dear)


def _is_dear(root: tree.Node) -> bool:
    """Says whether a term is expensive, because it has to look up names or search stacks."""
    dear = tree.Symbols | tree.Mappings | tree.Has | tree.HasPython | tree.CommIn
    return any(isinstance(node, dear) for node in tree.walk(root))


class _Chunk:
    """Evaluates nodes on some samples. A constant is an array of one element, which numpy broadcasts."""

    def __init__(self, store: Store, regions: Regions, dear: set[int]) -> None:
        self._store = store
        self._regions = regions
        self._dear = dear
        self._fields: dict[str, Numbers] = {}

    def value(self, node: tree.Value) -> Numbers:
        if isinstance(node, tree.Const):
            return Numbers(np.array([node.value], np.uint64), None)
        if isinstance(node, tree.Real):
            return Numbers(np.array([node.value]), None)
        if isinstance(node, tree.Read):
            return self._read(node.name)
        if isinstance(node, tree.Binary):
            return self._binary(node)
        if isinstance(node, tree.Truth):
            true, unknown = self.condition(node.condition)
            return Numbers(true.astype(np.uint64), unknown)
        if isinstance(node, tree.Load):
            offset, unknown = self.value(node.offset)
            values, short = ragged.load(self._store.ragged("raw"), offset, node.size)
            return Numbers(values.astype(np.uint64, copy=False), either(short, unknown))
        values, unknown = self.value(node.value)
        if isinstance(node, tree.ToReal):
            return Numbers((values.view(np.int64) if node.signed else values).astype(np.float64), unknown)
        if isinstance(node, tree.Log2):
            return Numbers(_log2(values), either(unknown, values == 0))
        spare = 64 - node.bits
        return Numbers(((values << np.uint64(spare)).view(np.int64) >> spare).view(np.uint64), unknown)

    def condition(self, node: tree.Condition) -> Verdict:
        if isinstance(node, tree.Compare):
            left, right = self.value(node.left), self.value(node.right)
            kind = np.int64 if node.signed else left.values.dtype
            true = _COMPARISONS[node.op](left.values.view(kind), right.values.view(kind))
            return Verdict.unless(true, either(left.unknown, right.unknown))
        if isinstance(node, tree.Member):
            values, unknown = self.value(node.value)
            inside = self._regions.contains(node.region, values, self._store)
            return Verdict.unless(inside.true, either(inside.unknown, unknown))
        if isinstance(node, tree.Has):
            return self._regions.has(node, self._store)
        if isinstance(node, tree.HasPython):
            return has_python(node.code, self._store, self._regions.history)
        if isinstance(node, tree.CommIn):
            names, missing = read_comm(self._store, self._regions.history)
            return Verdict.unless(np.isin(names, np.array(list(node.names), "S16")), missing)
        if isinstance(node, tree.Not):
            return self.condition(node.term).negated()
        if isinstance(node, tree.Or):
            return self._any(node.terms, negated=False)
        return self._any(node.terms, negated=True).negated()

    def _any(self, terms: tuple[tree.Condition, ...], *, negated: bool) -> Verdict:
        """Finds the samples for which any term is true or, with `negated`, false.

        Expensive terms come last, and see only the samples that the others have left undecided.
        """
        settled, unknown = np.zeros(self._store.length, np.bool_), None
        for term in sorted(terms, key=lambda term: id(term) in self._dear):
            rows: Array | slice = slice(None)
            chunk = self
            if id(term) in self._dear and settled.any():
                rows = np.flatnonzero(~settled)
                chunk = _Chunk(self._store.take(rows), self._regions, self._dear)
            verdict = chunk.condition(term)
            settled[rows] |= (verdict.negated() if negated else verdict).true
            if verdict.unknown is not None:
                unknown = np.zeros_like(settled) if unknown is None else unknown
                unknown[rows] |= verdict.unknown
        return Verdict(settled, None if unknown is None else unknown & ~settled)

    def _read(self, name: str) -> Numbers:
        if name not in self._fields:
            if name == "event" and name not in self._store.arrays:
                return self.value(tree.Const(0))
            values, missing = read_field(self._store, name)
            self._fields[name] = Numbers(
                values if values.dtype.kind == "f" else values.astype(np.uint64, copy=False), missing
            )
        return self._fields[name]

    def _binary(self, node: tree.Binary) -> Numbers:
        left, right = self.value(node.left), self.value(node.right)
        operand, unknown = right.values, either(left.unknown, right.unknown)
        if operand.dtype.kind == "f":
            with np.errstate(all="ignore"):
                result = (operator.truediv if node.op == "/" else OPERATORS[node.op])(left.values, operand)
            return Numbers(result, either(unknown, np.isnan(result) | ((operand == 0) & (node.op == "/"))))
        if node.op in ("/", "%") and not (isinstance(node.right, tree.Const) and node.right.value):
            operand, unknown = np.maximum(operand, np.uint64(1)), either(unknown, operand == 0)
        if node.signed:
            with np.errstate(over="ignore"):
                result = OPERATORS[node.op](left.values.view(np.int64), operand.view(np.int64))
            return Numbers(result.view(np.uint64), unknown)
        # In numpy, as in the kernel's filter, a shift by 64 or more gives 0.
        return Numbers(OPERATORS[node.op](left.values, operand), unknown)


def _log2(values: Array) -> Array:
    """Exact: with the bit below the highest one cleared, a float cannot round up to the next power of two."""
    _, exponents = np.frexp((values & ~(values >> np.uint64(1))).astype(np.float64))
    logarithms: Array = (exponents - 1).astype(np.uint64)
    return logarithms
