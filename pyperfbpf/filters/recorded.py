"""Finds, in a filter, the expressions that a recording has as columns, however they are spaced or spelled."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress

from pyperfbpf.fields.table import find_field
from pyperfbpf.filters import syntax
from pyperfbpf.filters.params import Params
from pyperfbpf.filters.parser import parse
from pyperfbpf.filters.scope import Scope
from pyperfbpf.filters.source import Fault
from pyperfbpf.filters.syntax import Syntax


class Recorded:
    """The columns that are not fields: counts, and expressions that the kernel evaluated."""

    def __init__(self, scope: Scope, params: Params) -> None:
        self._arch = scope.arch
        self._columns: dict[Hashable, str] = {}
        self._kinds: set[type[Syntax]] = set()
        for name in scope.columns:
            with suppress(Fault):  # a damaged file can give a column any name
                node = parse(name)
                # A parameter that is given now may differ from the one that the column was recorded with.
                if not any(isinstance(n, syntax.Param) and n.name in params for n in syntax.walk(node)):
                    self._columns[self._key(node)] = name
                    self._kinds.add(type(node))

    def find(self, node: Syntax) -> str | None:
        """Returns the name of the column that holds this node's value, if there is one."""
        return self._columns.get(self._key(node)) if type(node) in self._kinds else None

    def _key(self, node: Syntax) -> Hashable:
        # Counts have a column `period`, their sum, and may also have the key `(period)`.
        is_key = isinstance(node, syntax.Name) and node.name == "period" and node.bracketed
        return is_key, tuple(map(self._own_part, syntax.walk(node)))

    def _own_part(self, node: Syntax) -> Hashable:
        """Returns what tells a node from others, apart from its place in the text and the nodes below it."""
        own: Hashable = None
        match node:
            case syntax.Name(name=name):
                own = field.name if (field := find_field(name, self._arch)) else name
            case syntax.Number(value=own) | syntax.String(text=own) | syntax.Param(name=own):
                pass
            case syntax.Fraction():
                own = node.value
            case syntax.Chain():
                own = tuple(operator.kind for operator in node.operators)
        return type(node).__name__, own, len(syntax.children(node))
