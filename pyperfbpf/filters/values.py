"""Lowers the numeric parts of a filter, and comparisons between them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pyperfbpf.fields.data_src import CONSTANTS, LEVEL_NA, VALUES
from pyperfbpf.fields.table import find_field
from pyperfbpf.filters import arguments, build, syntax, tree
from pyperfbpf.filters.lexer import number_of
from pyperfbpf.filters.params import Params
from pyperfbpf.filters.reals import Reals
from pyperfbpf.filters.recorded import Recorded
from pyperfbpf.filters.scope import FUNCTIONS, LOADS, Scope, holds_text, misused, require
from pyperfbpf.filters.source import Fault, Span
from pyperfbpf.filters.syntax import Syntax, is_signed
from pyperfbpf.filters.tree import Condition, Const, Value

#: The 64-bit fields that never hold a virtual address.
_QUANTITIES = frozenset(
    {"time", "period", "id", "cgroup", "weight", "txn", "data_src", "data_pgsz", "code_pgsz", "ibs.page_size"}
    | {"phys_addr", "ibs.phys_addr", "wait"}
)


class Values:
    """Turns the syntax of numbers into nodes of the checked tree. We call that lowering."""

    def __init__(self, scope: Scope, params: Params, condition: Callable[[Syntax], Condition]) -> None:
        self.scope = scope
        self.params = params
        self.recorded = Recorded(scope, params)
        self.reals = Reals({name.lower(): name for name in scope.reals}, params, self.lower)
        self._condition = condition
        self._lowered: dict[int, Value] = {}

    def lower(self, node: Syntax) -> Value:
        """Each operand is lowered once, though a chain of comparisons uses it twice."""
        if id(node) not in self._lowered:
            self._lowered[id(node)] = self._lower(node)
        return self._lowered[id(node)]

    def compare(self, op: Any, left: Syntax, right: Syntax) -> Condition:
        if self.reals.involves(left) or self.reals.involves(right):
            return tree.Compare(op, self.reals.lower(left), self.reals.lower(right))
        signed, ordered = is_signed(left) or is_signed(right), op not in ("==", "!=")
        sides = []
        for side, other in ((left, right), (right, left)):
            value = self.beside(side, self.name(other))
            if self.is_negative(side) and not signed:
                self.allow_negative(other, side.span, ordered=ordered)
            if ordered and self.name(side) == "mem_lvl" and self.name(other) != "na":
                # "Not available" has the highest number but is no level: dividing by 0 makes it unknown.
                value = tree.Binary("/", value, tree.Truth(tree.Compare("!=", value, Const(LEVEL_NA))))
            sides.append(value)
        return tree.Compare(op, sides[0], sides[1], signed and ordered)

    def beside(self, node: Syntax, field: str) -> Value:
        """Lowers a value that is compared with `field`. The field decides which number the constant `na` is."""
        if field in VALUES and self.name(node) == "na":
            return Const(VALUES[field]["na"])
        return self.lower(node)

    def name(self, node: Syntax) -> str:
        """Returns the canonical spelling of a bare name, or "" for any other node."""
        if not isinstance(node, syntax.Name) or (node.name == "event" and not self.scope.events):
            return ""
        field = find_field(node.name, self.scope.arch)
        return field.name if field else node.name

    def string(self, node: Syntax) -> str | None:
        if isinstance(node, syntax.Param) and isinstance(value := self.params.single(node), str):
            return value
        return node.text if isinstance(node, syntax.String) else None

    def is_negative(self, node: Syntax) -> bool:
        """Whether a constant was written as a negative number."""
        if isinstance(node, syntax.Param):
            return isinstance(number := self.params.single(node), int) and number < 0
        if not isinstance(node, syntax.Minus):
            return False
        return isinstance(value := self.lower(node), Const) and build.as_signed(value.value) < 0

    def allow_negative(self, unsigned: Syntax, span: Span, *, ordered: bool) -> None:
        """Refuses a negative number beside an unsigned value, unless all 64 bits are tested for equality."""
        if ordered or self._bits(unsigned) < 64:
            cure = f"Write signed({self.name(unsigned) or '...'}) to compare it as a signed number."
            raise Fault(span, "a negative number is compared with an unsigned value", cure)

    def _lower(self, node: Syntax) -> Value:
        if isinstance(node, syntax.Fraction):
            number_of(node.token)  # which refuses it
        if isinstance(node, syntax.Name) and self.reals.involves(node):
            cure = "Use + - * / % and comparisons, or add a column of whole numbers with with_columns()."
            raise Fault(node.span, f"`{node.name}` holds floats, where a whole number should be", cure)
        if column := self.recorded.find(node):
            return tree.Read(column)
        if isinstance(node, syntax.Number):
            return Const(node.value)
        if isinstance(node, syntax.Name):
            return self._named(node)
        if isinstance(node, syntax.Call):
            return self._call(node)
        if isinstance(node, syntax.Minus):
            return build.binary("-", Const(0), self.lower(node.operand))
        if isinstance(node, syntax.Arithmetic):
            return self._arithmetic(node)
        if isinstance(node, syntax.Logic | syntax.Negation | syntax.Comparison):
            return tree.Truth(self._condition(node))
        if isinstance(node, syntax.Set | syntax.Interval):
            raise Fault(
                node.span, "a set or a range can only follow `in` or `has`", "For example: cpu in 0..4"
            )
        if isinstance(node, syntax.Param) and isinstance(number := self.params.single(node), int):
            return build.constant(number)
        raise stray_string(node.span)

    def _named(self, node: syntax.Name) -> Value:
        field = find_field(node.name, self.scope.arch)
        if field and field.numeric and not holds_text(self.scope, field.name):
            require(self.scope, field.name, node.span)
            return tree.Read(field.name)
        if node.name in self.scope.named:
            return self.scope.named[node.name]
        if argument := self.scope.arguments.get(node.name):
            return arguments.number(node.name, argument, node.span)
        if node.name in CONSTANTS:
            return Const(CONSTANTS[node.name])
        raise misused(node, self.scope)

    def _call(self, node: syntax.Call) -> Value:
        name = node.function.name
        if len(node.arguments) != 1 or name not in FUNCTIONS:
            raise misused(node.function, self.scope)
        argument = self.lower(node.arguments[0])
        if name == "log2":
            return build.log2(argument)
        if name == "signed":
            return build.extend(argument, self._bits(node.arguments[0]))
        space, size = LOADS[name]
        require(self.scope, space, node.function.span)
        return tree.Load(space, size, argument)

    def _arithmetic(self, node: syntax.Arithmetic) -> Value:
        result, signed = self.lower(node.operands[0]), is_signed(node.operands[0])
        for operator, operand in zip(node.operators, node.operands[1:], strict=True):
            signed |= is_signed(operand)
            if signed and operator.kind in ("/", "%", ">>"):
                # The kernel cannot divide signed numbers, but a recording's signed columns never get there.
                if self.scope.events and any(
                    isinstance(n, syntax.Name) and n.signed for n in syntax.walk(node)
                ):
                    result = tree.Binary(operator.kind, result, self.lower(operand), signed=True)  # type: ignore[arg-type]
                    continue
                problem = f"`{operator.kind}` is unsigned, so it would go wrong on a negative number"
                raise Fault(operator.span, problem, "Leave out signed(), or apply it to the result.")
            result = build.binary(operator.kind, result, self.lower(operand))
        return result

    def may_be_address(self, node: Syntax) -> bool:
        """Says whether a value can be a virtual address. A thread's id or a page's number cannot."""
        if isinstance(node, syntax.Arithmetic):
            op = node.operators[-1].kind
            if op == "&" and any(isinstance(o, syntax.Number) and o.value < 1 << 32 for o in node.operands):
                return False
            variables = (operand for operand in node.operands if not isinstance(operand, syntax.Number))
            return op in ("<<", "*") or (
                op not in (">>", "/", "%") and any(map(self.may_be_address, variables))
            )
        if isinstance(node, syntax.Name) and (
            self.name(node) in _QUANTITIES or node.name in self.scope.columns
        ):
            return False
        is_load = isinstance(node, syntax.Call) and node.function.name in LOADS
        return (is_load or isinstance(node, syntax.Name | syntax.Number | syntax.Param)) and self._bits(
            node
        ) == 64

    def _bits(self, node: Syntax) -> int:
        if isinstance(node, syntax.Call) and node.function.name in LOADS:
            return LOADS[node.function.name][1] * 8
        field = find_field(self.name(node), self.scope.arch)
        if field is None:
            return 64
        return self.scope.value_bits if field.name == "value" else field.bits


def stray_string(span: Span) -> Fault:
    cure = "Strings go with `comm`, `cgroup` and `label.NAME`, and in symbol() and mapping()."
    return Fault(span, "expected a number, not a string", cure)
