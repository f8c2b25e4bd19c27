"""What the user's texts come to: checked filters, columns and keys."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from pyperfbpf import labels
from pyperfbpf.errors import UnsupportedError, UsageError, printable
from pyperfbpf.fields.bits import Sample
from pyperfbpf.fields.table import FIELDS, find_field
from pyperfbpf.filters import tree
from pyperfbpf.filters.check import Scope, check_filter, check_value
from pyperfbpf.filters.kernel.python import check_pattern
from pyperfbpf.filters.kernel.regions import check_mapping
from pyperfbpf.filters.kernel.symbol_ranges import SymbolRanges, locate
from pyperfbpf.filters.labels import label_field
from pyperfbpf.filters.lists import split_name
from pyperfbpf.filters.parser import parse
from pyperfbpf.filters.syntax import is_signed, mark_signed
from pyperfbpf.filters.tree import Condition
from pyperfbpf.live.planning.options import Options
from pyperfbpf.live.sources.source import PREPARED, Source
from pyperfbpf.live.system import probes
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.perf.cgroups import sampled_cgroup
from pyperfbpf.perf.events import traps_after_store
from pyperfbpf.samples.given import check_name

DEFAULT_COLUMNS = ("ip", "pid", "tid", "time", "cpu", "period")


class Filter(NamedTuple):
    """A checked filter. `pinned` keeps the buffers that it names in place, until the list is cleared."""

    text: str | None
    tree: Condition | None
    pinned: list[object]


@dataclass(frozen=True)
class Request:
    """What is asked of one event, checked. Checking is done once, and planning reads only this."""

    checker: Checker
    options: Options
    where: Filter
    #: By name: a field's value is None, and an expression's is its tree.
    columns: Mapping[str, tree.Value | None]
    keys: Mapping[str, tree.Value | None]
    #: The named expressions that are signed. Any other column's sign can be told from its name.
    signed: frozenset[str] = frozenset()


def mapping_globs(roots: Iterable[tree.Node | None]) -> frozenset[str]:
    """The globs of every `mapping()` in these trees."""
    nodes = (node for root in roots if root for node in tree.walk(root))
    return frozenset(node.glob for node in nodes if isinstance(node, tree.Mappings))


class Checker:
    """Checks filters and expressions against one source and one target, and looks up the symbols in them."""

    def __init__(self, source: Source, subject: Subject) -> None:
        self.source, self._subject = source, subject
        self.symbols: dict[tree.Symbols, SymbolRanges] = {}
        self._named: dict[str, tree.Value] = {}
        self._signed: set[str] = set()

    def request(self, options: Options) -> Request:
        self._check_options(options)
        names = [
            *DEFAULT_COLUMNS,
            *self.source.columns,
            *options.fields,
            *(["stack"] if options.stacks else []),
        ]
        for text in dict.fromkeys([*options.fields, *options.count_by]):
            self._define(text, options.params)
        return Request(
            self,
            replace(options, params=None),
            self.filter(options.where, options.params),
            dict(self._column(text, options.params) for text in names),
            dict(self._key(text, options.params) for text in options.count_by),
            frozenset(self._signed),
        )

    def filter(
        self, text: str | None, params: Mapping[str, object] | None, lacking: int = 0, late: int = 0
    ) -> Filter:
        """`lacking` are the sample_type bits that the open event was not asked for.

        `late` are those that it gives only after the filter has run, unless the kernel prepares samples first.
        """
        if text is None:
            return Filter(None, None, [params])
        checked = check_filter(text, params, self._scope(lacking, late))
        return Filter(text, checked.tree, [params, *checked.pinned])

    def _check_options(self, options: Options) -> None:
        source, name = self.source, printable(self.source.event.name)
        source.check_signal(options.signal, options.limit)
        if options.program and source.is_hook:
            raise UsageError(f'{name} is no perf event, so it cannot run a SEC("perf_event") `program`.')
        if options.stacks in ("fp", "dwarf") and source.sees_waits:
            raise UsageError(
                f'the kernel takes no "{options.stacks}" stack of a thread that is waiting. For {name}, use '
                "stacks=True (-g), which needs no frame pointers."
            )

    def _define(self, text: str, params: Mapping[str, object] | None) -> None:
        """Checks a `name = expression`. Filters and later expressions can then use the name."""
        name, expression = split_name(text)
        if name is not None:
            check_name(name, self._named)
            if name in self._named or "." in name:
                raise UsageError(
                    f"`{name}` cannot name an expression: it has a dot, or it names another already."
                )
            scope = self._scope()
            self._named[name] = _label(expression) or check_value(expression, params, scope).tree
            if self._named[name] == tree.Read("state"):
                raise UsageError(f"`state` cannot be given the name `{name}`. Ask for it as it is.")
            if is_signed(mark_signed(parse(expression), scope.signed)):
                self._signed.add(name)

    def _column(self, text: str, params: Mapping[str, object] | None) -> tuple[str, tree.Value | None]:
        if given := split_name(text)[0]:
            return given, self._named[given]
        if label := _label(text):
            return label.name, label
        if (name := text.strip().lower()) in self.source.arguments and name in self.source.columns:
            return name, None
        field = find_field(text)
        if field is None:
            return text, check_value(text, params, self._scope()).tree
        if reason := self.source.why_not(field.name):
            raise UsageError(reason.replace("\n", ". "))
        _require_value(field.name)
        return field.name, None

    def _key(self, text: str, params: Mapping[str, object] | None) -> tuple[str, tree.Value | None]:
        if given := split_name(text)[0]:
            return given, self._named[given]
        if (name := text.strip().lower()) in ("stack", "comm"):
            return name, None
        if name == "period":
            raise UsageError("counts have a `period` column of their own. To count by it, write `(period)`.")
        if label := _label(text):
            return label.name, label
        field = find_field(text)
        name = field.name if field else name if name in self.source.arguments else text
        return name, check_value(text, params, self._scope()).tree

    def _scope(self, lacking: int = 0, late: int = 0) -> Scope:
        def refusal(name: str) -> str | None:
            if reason := self.source.why_not(name):
                return reason
            _require_value(name)
            bits = FIELDS[name].sample if name in FIELDS else Sample(0)
            if bits & PREPARED and not probes.behaviour().prepared_sample:
                raise UnsupportedError(
                    f"`{name}` in a filter needs Linux 6.3, the first to prepare a sample before BPF sees it. "
                    "List it in `fields`, and filter the recording with `where`."
                )
            if bits & late and not probes.behaviour().prepared_sample:
                raise UnsupportedError(
                    f"bringing in `{name}` later needs Linux 6.3, if the Profiler began with no filter. Give it one."
                )
            if bits & lacking:
                return (
                    f"the open event does not give `{name}`\nList it in `fields` when you make the Profiler."
                )
            return None

        attr = self.source.event.variants[0].attr
        return Scope(
            os.uname().machine,
            refusal,
            lambda path: os.stat(sampled_cgroup(path)).st_ino,
            own_memory=self._subject.pid == os.getpid(),
            region=self._resolve,
            any_label=True,
            arguments=self.source.arguments,
            signed=[name for name, argument in self.source.arguments.items() if argument.signed]
            + [name.lower() for name in self._signed],
            named={name.lower(): value for name, value in self._named.items() if not _is_label(value)},
            value_bits=8 * attr.config2 if self.source.event.kind == "breakpoint" else 64,
        )

    def _resolve(self, region: tree.Named) -> None:
        if isinstance(region, tree.Symbols):
            self.symbols[region] = locate(region, self._subject.files(region.file))
        elif isinstance(region, tree.PythonCodes):
            check_pattern(region)
        else:
            check_mapping(region.glob)


def _is_label(value: tree.Value) -> bool:
    return isinstance(value, tree.Read) and label_field(value.name) is not None


def _label(text: str) -> tree.Read | None:
    """The field, if the text is a `label.NAME` and nothing more."""
    if (field := label_field(text)) is None:
        return None
    try:
        labels.name_id(field.removeprefix(labels.PREFIX))
    except ValueError as error:
        raise UsageError(str(error)) from None
    return tree.Read(field)


def _require_value(name: str) -> None:
    if name == "value" and not traps_after_store():
        raise UnsupportedError(
            "`value` needs x86-64: on any kernel, this CPU traps before the store, when memory still has the "
            "old value. mem.u64(addr) reads that."
        )
