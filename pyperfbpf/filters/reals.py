"""Arithmetic on a recording's columns of floats. The kernel has none, so its back end never meets these nodes."""

from __future__ import annotations

from collections.abc import Callable

from pyperfbpf.filters import syntax, tree
from pyperfbpf.filters.params import Params
from pyperfbpf.filters.source import Fault
from pyperfbpf.filters.syntax import Syntax


class Reals:
    """Lowers the values that are computed from a column of floats, and those that are compared with one."""

    def __init__(
        self, columns: dict[str, str], params: Params, whole: Callable[[Syntax], tree.Value]
    ) -> None:
        self._columns, self._params, self._whole = columns, params, whole

    def involves(self, node: Syntax) -> bool:
        if isinstance(node, syntax.Arithmetic | syntax.Minus):
            return bool(self._columns) and any(map(self.involves, syntax.children(node)))
        return isinstance(node, syntax.Name) and node.name in self._columns

    def lower(self, node: Syntax) -> tree.Value:
        if isinstance(node, syntax.Fraction | syntax.Number):
            return tree.Real(float(node.value))
        if isinstance(node, syntax.Param) and (number := self._params.real(node)) is not None:
            return tree.Real(number)
        if isinstance(node, syntax.Name) and node.name in self._columns:
            return tree.Read(self._columns[node.name])
        if isinstance(node, syntax.Minus):
            return tree.Binary("-", tree.Real(0.0), self.lower(node.operand))
        if isinstance(node, syntax.Arithmetic) and node.operators[0].kind in "+-*/%":
            result = self.lower(node.operands[0])
            for operator, operand in zip(node.operators, node.operands[1:], strict=True):
                result = tree.Binary(operator.kind, result, self.lower(operand))  # type: ignore[arg-type]
            return result
        return tree.ToReal(self._whole(node), syntax.is_signed(node))

    def within(self, left: Syntax, right: Syntax) -> tree.Condition:
        if isinstance(right, syntax.Set):
            return tree.Or(tuple(self.within(left, member) for member in right.members))
        value = self.lower(left)
        if not isinstance(right, syntax.Interval):
            return tree.Compare("==", value, self.lower(right))
        if len(right.operands) > 2:
            raise Fault(right.operators[1].span, "a range has two ends and no step")
        start, stop = map(self.lower, right.operands)
        return tree.And((tree.Compare(">=", value, start), tree.Compare("<", value, stop)))
