"""Lowers `in` and `has`: sets, ranges, parameters and names become regions."""

from __future__ import annotations

import fnmatch
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from pyperfbpf.errors import notice, printable
from pyperfbpf.fields.table import STATES
from pyperfbpf.filters import arguments, build, scope, syntax, tree
from pyperfbpf.filters.labels import label_among
from pyperfbpf.filters.params import too_many_members
from pyperfbpf.filters.source import MAX_MEMBERS, MAX_TERMS, Fault, quoted
from pyperfbpf.filters.syntax import Syntax, is_signed
from pyperfbpf.filters.tree import Condition, Const
from pyperfbpf.filters.values import Values, stray_string

_MOST_NEAR_MISSES = 4  # strings of one set that we look into

_Item = Syntax | int | str | range
_Named = TypeVar("_Named", tree.Symbols, tree.Mappings, tree.PythonCodes)


class Members:
    """Lowers `in` and `has`, and counts the members of all a filter's sets against their limit."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._scope = values.scope
        self._count = 0

    def within(self, left: Syntax, right: Syntax) -> Condition:
        subject = self._values.name(left)
        if subject == "comm":
            scope.require(self._scope, "comm", left.span)
            names = self._strings(subject, right)
            return tree.CommIn(frozenset(scope.comm_bytes(name, source) for name, source in names))
        if subject == "event":
            names = self._strings(subject, right)
            indices = [i for name, at in names for i in scope.event_indices(self._scope, name, at.span)]
            return tree.Member(tree.Read("event"), build.ranges((i, i + 1) for i in indices))
        if subject == "state" and not scope.text_column(self._scope, subject):
            scope.require(self._scope, subject, left.span)
            numbers = map(STATES.index, self._states(right, STATES))
            return tree.Member(tree.Read(subject), build.ranges((i, i + 1) for i in numbers))
        if subject in self._scope.arguments and scope.holds_text(self._scope, subject):
            argument, texts = self._scope.arguments[subject], self._strings(subject, right)
            first = itertools.islice(texts, MAX_TERMS + 1)
            return build.join(tree.Or, (arguments.equals(argument, text, at.span) for text, at in first))
        if column := scope.text_column(self._scope, subject):
            if self._scope.any_label:
                return label_among(column, left, self._strings(subject, right))
            if subject == "state":
                wanted = set(self._states(right, (*STATES, *self._scope.texts[column])))
            else:
                wanted = {text for text, _ in self._strings(subject, right)}
                _notice_near_miss(column, wanted, self._scope.texts[column])
            found = (i for i, text in enumerate(self._scope.texts[column]) if text in wanted)
            return tree.Member(tree.Read(column), build.ranges((i, i + 1) for i in found))
        value, compare = self._values.lower(left), self._values.compare
        regions, computed = self._regions(left, right, self._items(right, self._values.may_be_address(left)))
        terms: list[Condition] = [tree.Member(value, region) for region in regions]
        # One term past the limit is enough to make the later check on size refuse the filter.
        for member in computed[: MAX_TERMS + 1]:
            if isinstance(member, syntax.Interval):
                start, stop = member.operands
                terms.append(tree.And((compare(">=", left, start), compare("<", left, stop))))
            else:
                terms.append(compare("==", left, member))
        return build.join(tree.Or, terms)

    def has(self, left: Syntax, right: Syntax) -> Condition:
        sequence: Any = self._values.name(left)
        if sequence not in scope.SEQUENCES:
            cure = "For a single value, write `in`."
            raise Fault(left.span, "only `stack`, `branch.from` and `branch.to` can come before `has`", cure)
        scope.require(self._scope, scope.SEQUENCES[sequence], left.span)
        _expect_region(right)
        terms: list[Condition] = []
        others = []
        for item, source in self._items(right, addresses=True):
            if sequence == "stack" and isinstance(item, syntax.Call) and item.function.name == "python":
                terms.append(tree.HasPython(self._named(item, tree.PythonCodes, 2)))
            else:
                others.append((item, source))
        if others or not terms:
            regions, computed = self._regions(syntax.Name(left.span, "ip"), right, others)
            if computed:
                raise Fault(computed[0].span, "what follows `has` must be the same for every sample")
            terms += (tree.Has(sequence, region) for region in regions)
        return build.join(tree.Or, terms)

    def _items(self, node: Syntax, addresses: bool = False) -> Iterator[tuple[_Item, Syntax]]:
        """Each member of what follows `in` or `has`, and the node that it came from."""
        if isinstance(node, syntax.Set):
            for member in node.members:
                yield from self._items(member, addresses)
            return
        items: Iterable[_Item] = (
            self._values.params.members(node, addresses) if isinstance(node, syntax.Param) else [node]
        )
        for item in items:
            self._count += 1
            if self._count > MAX_MEMBERS:
                raise too_many_members(node.span)
            yield item.text if isinstance(item, syntax.String) else item, node

    def _strings(self, subject: str, node: Syntax) -> Iterator[tuple[str, Syntax]]:
        _expect_region(node)
        for item, source in self._items(node):
            if not isinstance(item, str):
                raise _needs_string(subject, source)
            yield item, source

    def _states(self, node: Syntax, known: Sequence[str]) -> Iterator[str]:
        """A state can be written with or without quotes."""
        _expect_region(node)
        for item, source in self._items(node):
            text = item.name if isinstance(item, syntax.Name) else item
            if not isinstance(text, str) or not {text, text.lower()} & {*known}:
                raise Fault(source.span, "this is not a state", f"The states are {', '.join(STATES)}.")
            yield text if text in known else text.lower()

    def _regions(
        self, left: Syntax, node: Syntax, items: Iterable[tuple[_Item, Syntax]]
    ) -> tuple[list[tree.Region], list[Syntax]]:
        """The regions among the `items` of a set, and the members that differ from sample to sample."""
        _expect_region(node)
        subject, signed = self._values.name(left), is_signed(left)
        intervals: list[tuple[int, int]] = []
        regions: list[tree.Region] = []
        computed: list[Syntax] = []
        for item, source in items:
            if isinstance(item, str):
                if subject != "cgroup":
                    raise stray_string(source.span)
                intervals += ((i, i + 1) for i in scope.cgroup_ids(self._scope, item, source.span))
                continue
            member = self._member(item, subject, signed)
            if isinstance(member, int | range):
                start, stop = (member, member + 1) if isinstance(member, int) else (member.start, member.stop)
                if start < 0 and not signed:
                    self._values.allow_negative(left, source.span, ordered=isinstance(member, range))
                intervals.append((start, stop))
            elif member is None:
                computed.append(source)
            else:
                regions.append(member)
        if intervals or not (regions or computed):
            regions.insert(0, build.ranges(intervals))
        return regions, computed

    def _member(
        self, item: Syntax | int | range, subject: str, signed: bool
    ) -> int | range | tree.Region | None:
        """Returns what one member of a set stands for, or None if that differs from sample to sample."""
        if isinstance(item, int | range):
            return item
        if isinstance(item, syntax.Call) and item.function.name == "symbol":
            return self._named(item, tree.Symbols, 2)
        if isinstance(item, syntax.Call) and item.function.name == "mapping":
            return self._named(item, tree.Mappings, 1)
        if not isinstance(item, syntax.Interval):
            return self._number(item, subject, signed)
        if len(item.operands) > 2:
            raise Fault(item.operators[1].span, "a range has two ends and no step")
        start, stop = (self._number(end, subject, signed) for end in item.operands)
        if start is None or stop is None:
            return None
        if start > stop:
            raise Fault(item.span, "this range ends before it starts", "Write the lower end first.")
        return range(start, stop)

    def _number(self, node: Syntax, subject: str, signed: bool) -> int | None:
        value = self._values.beside(node, subject)
        if not isinstance(value, Const):
            return None
        return build.as_signed(value.value) if signed or self._values.is_negative(node) else value.value

    def _named(self, node: syntax.Call, kind: type[_Named], most: int) -> _Named:
        """What a function names by up to `most` strings."""
        if not 1 <= len(node.arguments) <= most:
            raise scope.misused(node.function, self._scope)
        strings = []
        for argument in node.arguments:
            string = self._values.string(argument)
            if not string or "\0" in string:
                raise _needs_string(f"{node.function.name}()", argument)
            strings.append(string)
        region = kind(*strings)
        scope.require_region(self._scope, region, node.span)
        return region


def _expect_region(node: Syntax) -> None:
    if isinstance(node, syntax.Set | syntax.Interval | syntax.Param):
        return
    if not isinstance(node, syntax.Call) or node.function.name in scope.FUNCTIONS:
        cure = "Write A..B, {1, 2, 8..16}, symbol('glob'), mapping('glob') or $name."
        raise Fault(node.span, "expected a range or a set", cure)


def _needs_string(subject: str, node: Syntax) -> Fault:
    example = node.name if isinstance(node, syntax.Name) else "name"
    return Fault(node.span, f"`{subject}` takes a name in quotes", f"Write {quoted(repr(example))}.")


def _notice_near_miss(column: str, wanted: set[str], known: Sequence[str]) -> None:
    """A pattern, or a file's name without its folder, was probably meant to match the strings that it fits."""
    for text in sorted(wanted.difference(known))[:_MOST_NEAR_MISSES]:
        meant = fnmatch.filter(known, text) if "*" in text else []
        if column in ("module", "line"):
            meant += (whole for whole in known if whole.endswith(f"/{text}"))
        if meant:
            notice(
                f"`{column}` is compared with whole strings, so {quoted(text)} matches no sample. "
                f"Did you mean `{printable(meant[0])}`?"
            )
