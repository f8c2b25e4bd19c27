"""Text to the checked tree: resolves names and parameters, and lowers everything to the tree's few nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from pyperfbpf.errors import UsageError
from pyperfbpf.fields.data_src import CONSTANTS, VALUES
from pyperfbpf.filters import build, syntax, tree
from pyperfbpf.filters.lexer import Token
from pyperfbpf.filters.members import Members
from pyperfbpf.filters.params import Params
from pyperfbpf.filters.parser import parse
from pyperfbpf.filters.scope import Scope, holds_text
from pyperfbpf.filters.slips import refuse_list, refuse_slips
from pyperfbpf.filters.source import Fault
from pyperfbpf.filters.syntax import Syntax
from pyperfbpf.filters.tree import Condition, Const, Value
from pyperfbpf.filters.values import Values

__all__ = ["Checked", "Scope", "check_filter", "check_value"]

_Tree = TypeVar("_Tree", Condition, Value)


@dataclass(frozen=True)
class Checked(Generic[_Tree]):
    """A filter or expression that has passed every check, and is ready for either back end."""

    tree: _Tree
    pinned: tuple[object, ...]  # buffers that must live as long as the filter is in use


def check_filter(text: str, params: Mapping[str, object] | None, scope: Scope) -> Checked[Condition]:
    """Parses and checks a condition. Any mistake raises a FilterError that points at its place in the text."""
    return _check(text, params, scope, _Checker.condition)


def check_value(text: str, params: Mapping[str, object] | None, scope: Scope) -> Checked[Value]:
    """Parses and checks an expression that gives a number, such as a column or a key."""
    return _check(text, params, scope, _Checker.value)


def _check(
    text: str, params: Mapping[str, object] | None, scope: Scope, lower: Callable[[_Checker, Syntax], _Tree]
) -> Checked[_Tree]:
    if not isinstance(text, str):
        raise UsageError(f"a filter is a string, such as 'addr > 4096', not {type(text).__name__}")
    if not isinstance(params, Mapping | None):
        raise UsageError(f"params is a dict of $names and their values, not {type(params).__name__}")
    values = Params(params or {}, scope.own_memory)
    try:
        written = syntax.mark_signed(parse(text), scope.signed)
        refuse_slips(written, text)
        if lower is _Checker.value:
            refuse_list(written)
        root = lower(_Checker(scope, values), written)
        build.check_size(root, written.span)
        return Checked(root, tuple(values.pinned))
    except Fault as fault:
        raise fault.in_text(text) from None
    finally:
        # The checker's parts refer to each other, and would keep the buffers pinned until the next
        # collection.
        values.pinned.clear()


class _Checker:
    """Turns syntax into conditions. It leaves numbers to `Values`, and `in` and `has` to `Members`."""

    def __init__(self, scope: Scope, params: Params) -> None:
        self._values = Values(scope, params, self.condition)
        self._members = Members(self._values)

    def value(self, node: Syntax) -> Value:
        reals = self._values.reals
        return reals.lower(node) if reals.involves(node) else self._values.lower(node)

    def condition(self, node: Syntax) -> Condition:
        if self._values.reals.involves(node):
            return tree.Compare("!=", self.value(node), tree.Real(0.0))
        if column := self._values.recorded.find(node):
            return tree.Compare("!=", tree.Read(column), Const(0))
        if isinstance(node, syntax.Logic):
            kind = tree.Or if node.operators[0].kind == "or" else tree.And
            return build.join(kind, map(self.condition, node.operands))
        if isinstance(node, syntax.Negation):
            return build.negate(self.condition(node.operand))
        if isinstance(node, syntax.Comparison):
            return build.join(tree.And, map(self._link, node.operands, node.operators, node.operands[1:]))
        if isinstance(node, syntax.Name) and node.name in CONSTANTS:
            field = next(field for field, values in VALUES.items() if node.name in values)
            cure = f"Write `{field} == {node.name}`."
            raise Fault(node.span, f"`{node.name}` is a constant, so alone it is always true", cure)
        return tree.Compare("!=", self.value(node), Const(0))

    def _link(self, left: Syntax, operator: Token, right: Syntax) -> Condition:
        """Lowers one comparison of a chain such as `a < b < c`."""
        op = operator.kind
        for side in (left, right):
            if blank := self._values.scope.blank.get(self._values.name(side)):
                return tree.Compare("==", tree.Read(blank), Const(0))  # unknown, whatever it is compared with
        if op == "has":
            return self._members.has(left, right)
        if op in ("in", "not in"):
            reals = self._values.reals
            inside = (reals if reals.involves(left) else self._members).within(left, right)
            return inside if op == "in" else build.negate(inside)
        for subject, other in ((left, right), (right, left)):
            name = self._values.name(subject)
            is_text = name in ("comm", "event", "state") or holds_text(self._values.scope, name)
            if is_text or (name == "cgroup" and self._values.string(other) is not None):
                if op not in ("==", "!="):
                    raise Fault(operator.span, f"`{name}` and a string can only be compared with == or !=")
                equal = self._members.within(subject, syntax.Set(other.span, [other]))
                return equal if op == "==" else build.negate(equal)
        return self._values.compare(op, left, right)
