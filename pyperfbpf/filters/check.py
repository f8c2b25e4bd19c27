"""Text to the checked tree: resolves names and parameters, and lowers everything to the tree's few nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pyperfbpf.errors import UsageError
from pyperfbpf.fields.data_src import CONSTANTS, LEVEL_NA, VALUES
from pyperfbpf.fields.table import find_field
from pyperfbpf.filters import build, syntax, tree
from pyperfbpf.filters import scope as names
from pyperfbpf.filters.lexer import Token
from pyperfbpf.filters.params import Params, too_many_members
from pyperfbpf.filters.parser import parse
from pyperfbpf.filters.scope import Scope
from pyperfbpf.filters.source import MAX_MEMBERS, Fault, Span, quoted
from pyperfbpf.filters.syntax import Syntax, is_signed
from pyperfbpf.filters.tree import Condition, Const, Value

__all__ = ["Checked", "Scope", "check_filter", "check_value"]

_Tree = TypeVar("_Tree", Condition, Value)


@dataclass(frozen=True)
class Checked(Generic[_Tree]):
    tree: _Tree
    pinned: tuple[object, ...]  # buffers that must live as long as the filter is in use


def check_filter(text: str, params: Mapping[str, object] | None, scope: Scope) -> Checked[Condition]:
    return _check(text, params, scope, _Checker.condition)


def check_value(text: str, params: Mapping[str, object] | None, scope: Scope) -> Checked[Value]:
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
        written = parse(text)
        root = lower(_Checker(scope, values), written)
        build.check_size(root, written.span)
    except Fault as fault:
        raise fault.in_text(text) from None
    return Checked(root, tuple(values.pinned))


class _Checker:
    def __init__(self, scope: Scope, params: Params) -> None:
        self._scope = scope
        self._params = params
        self._members = 0
        self._values: dict[int, Value] = {}

    def condition(self, node: Syntax) -> Condition:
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

    def value(self, node: Syntax) -> Value:
        """Each operand is lowered once, though a chain of comparisons uses it twice."""
        if id(node) not in self._values:
            self._values[id(node)] = self._value(node)
        return self._values[id(node)]

    def _value(self, node: Syntax) -> Value:
        if isinstance(node, syntax.Number):
            return Const(node.value)
        if isinstance(node, syntax.Name):
            return self._name(node)
        if isinstance(node, syntax.Call):
            return self._call(node)
        if isinstance(node, syntax.Minus):
            return build.binary("-", Const(0), self.value(node.operand))
        if isinstance(node, syntax.Arithmetic):
            return self._arithmetic(node)
        if isinstance(node, syntax.Logic | syntax.Negation | syntax.Comparison):
            return tree.Truth(self.condition(node))
        if isinstance(node, syntax.Set | syntax.Interval):
            raise Fault(
                node.span, "a set or a range can only follow `in` or `has`", "For example: cpu in 0..4"
            )
        if isinstance(node, syntax.Param) and isinstance(number := self._params.single(node), int):
            return build.constant(number)
        raise _stray_string(node.span)

    def _name(self, node: syntax.Name) -> Value:
        field = find_field(node.name, self._scope.arch)
        if field and field.numeric:
            names.require(self._scope, field.name, node.span)
            return tree.Read(field.name)
        if node.name in self._scope.columns:
            return tree.Read(node.name)
        if node.name in CONSTANTS:
            return Const(CONSTANTS[node.name])
        raise names.misused(node, self._scope)

    def _call(self, node: syntax.Call) -> Value:
        name = node.function.name
        if len(node.arguments) != 1 or name not in ("log2", "signed", *names.LOADS):
            raise names.misused(node.function, self._scope)
        argument = self.value(node.arguments[0])
        if name == "log2":
            return build.log2(argument)
        if name == "signed":
            return build.extend(argument, self._bits(argument))
        space: Any
        space, size = names.LOADS[name]
        names.require(self._scope, space, node.function.span)
        return tree.Load(space, size, argument)

    def _arithmetic(self, node: syntax.Arithmetic) -> Value:
        result, signed = self.value(node.operands[0]), is_signed(node.operands[0])
        for operator, operand in zip(node.operators, node.operands[1:], strict=True):
            signed |= is_signed(operand)
            if signed and operator.kind in ("/", "%", ">>"):
                problem = f"`{operator.kind}` is unsigned, so it would go wrong on a negative number"
                raise Fault(operator.span, problem, "Apply signed() to the result instead.")
            result = build.binary(operator.kind, result, self.value(operand))
        return result

    def _bits(self, value: Value) -> int:
        if isinstance(value, tree.Load):
            return value.size * 8
        field = find_field(value.name, self._scope.arch) if isinstance(value, tree.Read) else None
        if field is None:
            return 64
        return self._scope.value_bits if field.name == "value" else field.bits

    def _link(self, left: Syntax, operator: Token, right: Syntax) -> Condition:
        """One comparison of a chain."""
        op = operator.kind
        if op == "has":
            return self._has(left, right)
        if op in ("in", "not in"):
            return self._in(left, right) if op == "in" else build.negate(self._in(left, right))
        for subject, other in ((left, right), (right, left)):
            named = self._subject(subject)
            if named in ("comm", "event") or (named == "cgroup" and self._string(other) is not None):
                if op not in ("==", "!="):
                    raise Fault(operator.span, f"`{named}` and a string can only be compared with == or !=")
                if self._string(other) is None:
                    raise _needs_string(named, other)
                equal = self._in(subject, syntax.Set(other.span, [other]))
                return equal if op == "==" else build.negate(equal)
        return self._compare(op, left, right)

    def _compare(self, op: Any, left: Syntax, right: Syntax) -> Condition:
        signed, ordered = is_signed(left) or is_signed(right), op not in ("==", "!=")
        sides = []
        for side, other in ((left, right), (right, left)):
            value = self._beside(side, other)
            if self._is_negative(side) and not signed:
                self._allow_negative(other, side.span, ordered)
            if ordered and self._subject(side) == "mem_lvl" and self._subject(other) != "na":
                # "Not available" has the highest number but is no level: dividing by 0 makes it unknown.
                value = tree.Binary("/", value, tree.Truth(tree.Compare("!=", value, Const(LEVEL_NA))))
            sides.append(value)
        return tree.Compare(op, sides[0], sides[1], signed and ordered)

    def _beside(self, node: Syntax, other: Syntax) -> Value:
        """A value that is compared with another, which says what `na` is."""
        if self._subject(node) == "na" and self._subject(other) in VALUES:
            return Const(VALUES[self._subject(other)]["na"])
        return self.value(node)

    def _subject(self, node: Syntax) -> str:
        """The canonical spelling of a bare name; nothing for any other node."""
        if not isinstance(node, syntax.Name) or (node.name == "event" and not self._scope.events):
            return ""
        field = find_field(node.name, self._scope.arch)
        return field.name if field else node.name

    def _string(self, node: Syntax) -> str | None:
        if isinstance(node, syntax.Param) and isinstance(value := self._params.single(node), str):
            return value
        return node.text if isinstance(node, syntax.String) else None

    def _is_negative(self, node: Syntax) -> bool:
        if isinstance(node, syntax.Param):
            return isinstance(number := self._params.single(node), int) and number < 0
        if not isinstance(node, syntax.Minus):
            return False
        return isinstance(value := self.value(node), Const) and build.as_signed(value.value) < 0

    def _allow_negative(self, unsigned: Syntax, span: Span, ordered: bool) -> None:
        """Beside an unsigned value, a negative number only makes sense as a pattern of 64 bits."""
        if ordered or self._bits(self.value(unsigned)) < 64:
            cure = f"Write signed({self._subject(unsigned) or '...'}) to compare it as a signed number."
            raise Fault(span, "a negative number is compared with an unsigned value", cure)

    def _in(self, left: Syntax, right: Syntax) -> Condition:
        if self._subject(left) == "comm":
            names.require(self._scope, "comm", left.span)
            strings = self._strings("comm", right)
            return tree.CommIn(
                frozenset(
                    names.comm_bytes(s, at.span, literal=isinstance(at, syntax.String)) for s, at in strings
                )
            )
        if self._subject(left) == "event":
            strings = self._strings("event", right)
            indices = [i for name, at in strings for i in names.event_indices(self._scope, name, at.span)]
            return tree.Member(tree.Read("event"), build.ranges((i, i + 1) for i in indices))
        value = self.value(left)
        regions, computed = self._regions(left, right)
        terms: list[Condition] = [tree.Member(value, region) for region in regions]
        for member in computed:
            if isinstance(member, syntax.Interval):
                start, stop = member.operands
                terms.append(tree.And((self._compare(">=", left, start), self._compare("<", left, stop))))
            else:
                terms.append(self._compare("==", left, member))
        return build.join(tree.Or, terms)

    def _has(self, left: Syntax, right: Syntax) -> Condition:
        sequence: Any = self._subject(left)
        if sequence not in names.SEQUENCES:
            cure = "For a single value, write `in`."
            raise Fault(left.span, "only `stack`, `branch.from` and `branch.to` can come before `has`", cure)
        names.require(self._scope, names.SEQUENCES[sequence], left.span)
        regions, computed = self._regions(None, right)
        if computed:
            raise Fault(computed[0].span, "what follows `has` must be the same for every sample")
        return build.join(tree.Or, (tree.Has(sequence, region) for region in regions))

    def _items(self, node: Syntax) -> Iterator[tuple[Syntax | int | str | range, Syntax]]:
        """Each member of what follows `in` or `has`, and the node that it came from."""
        if isinstance(node, syntax.Set):
            for member in node.members:
                yield from self._items(member)
            return
        items: Any = self._params.members(node) if isinstance(node, syntax.Param) else (node,)
        for item in items:
            self._members += 1
            if self._members > MAX_MEMBERS:
                raise too_many_members(node.span)
            yield item.text if isinstance(item, syntax.String) else item, node

    def _strings(self, subject: str, node: Syntax) -> Iterator[tuple[str, Syntax]]:
        _expect_region(node)
        for item, source in self._items(node):
            if not isinstance(item, str):
                raise _needs_string(subject, source)
            yield item, source

    def _regions(self, left: Syntax | None, node: Syntax) -> tuple[list[tree.Region], list[Syntax]]:
        """The regions in what follows `in` or `has`, and the members that differ from sample to sample."""
        _expect_region(node)
        signed = left is not None and is_signed(left)
        intervals: list[tuple[int, int]] = []
        regions: list[tree.Region] = []
        computed: list[Syntax] = []
        for item, source in self._items(node):
            if isinstance(item, syntax.Call) and item.function.name in ("symbol", "mapping"):
                regions.append(self._named_region(item))
            elif isinstance(item, Syntax) and (fixed := self._fixed(item, left, signed)) is None:
                computed.append(item)
            else:
                member = fixed if isinstance(item, Syntax) else item
                if isinstance(member, str):
                    if left is None or self._subject(left) != "cgroup":
                        raise _stray_string(source.span)
                    member = names.cgroup_id(self._scope, member, source.span)
                assert member is not None
                start, stop = (
                    (member.start, member.stop) if isinstance(member, range) else (member, member + 1)
                )
                if start < 0 and left is not None and not signed:
                    self._allow_negative(left, source.span, isinstance(member, range))
                intervals.append((start, stop))
        if intervals or not (regions or computed):
            regions.insert(0, build.ranges(intervals))
        return regions, computed

    def _fixed(self, node: Syntax, left: Syntax | None, signed: bool) -> int | range | None:
        """A member's number or range, if it is the same for every sample."""
        numbers = []
        for bound in node.operands if isinstance(node, syntax.Interval) else (node,):
            value = self._beside(bound, left) if left else self.value(bound)
            if isinstance(value, Const):
                numbers.append(
                    build.as_signed(value.value) if signed or self._is_negative(bound) else value.value
                )
        if not isinstance(node, syntax.Interval):
            return numbers[0] if numbers else None
        if len(node.operands) > 2:
            raise Fault(node.operators[1].span, "a range has two ends and no step")
        if len(numbers) == 2 and numbers[0] > numbers[1]:
            raise Fault(node.span, "this range ends before it starts", "Write the lower end first.")
        return range(*numbers) if len(numbers) == 2 else None

    def _named_region(self, node: syntax.Call) -> tree.Symbols | tree.Mappings:
        kind, most = (tree.Symbols, 2) if node.function.name == "symbol" else (tree.Mappings, 1)
        if not 1 <= len(node.arguments) <= most:
            raise names.misused(node.function, self._scope)
        strings = []
        for argument in node.arguments:
            string = self._string(argument)
            if not string or "\0" in string:
                raise _needs_string(f"{node.function.name}()", argument)
            strings.append(string)
        region: tree.Symbols | tree.Mappings = kind(*strings)
        names.require_region(self._scope, region, node.span)
        return region


def _expect_region(node: Syntax) -> None:
    if isinstance(node, syntax.Set | syntax.Interval | syntax.Param):
        return
    if not isinstance(node, syntax.Call) or node.function.name in ("log2", "signed", *names.LOADS):
        cure = "Write A..B, {1, 2, 8..16}, symbol('glob'), mapping('glob') or $name."
        raise Fault(node.span, "expected a range or a set", cure)


def _stray_string(span: Span) -> Fault:
    cure = "Strings go with `comm` and `cgroup`, and in symbol() and mapping()."
    return Fault(span, "expected a number, not a string", cure)


def _needs_string(subject: str, node: Syntax) -> Fault:
    example = node.name if isinstance(node, syntax.Name) else "name"
    return Fault(node.span, f"`{subject}` takes a name in quotes", f"Write {quoted(repr(example))}.")
