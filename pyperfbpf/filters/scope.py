"""What a filter may name, and the errors for names that it may not."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pyperfbpf.errors import Error, printable, suggest
from pyperfbpf.fields.arguments import PREFIX, Argument
from pyperfbpf.fields.data_src import CONSTANTS
from pyperfbpf.fields.table import REGISTERS, STATES, spellings
from pyperfbpf.filters.labels import label_field
from pyperfbpf.filters.source import Fault, Span, quoted, shortened
from pyperfbpf.filters.syntax import Name, String, Syntax
from pyperfbpf.filters.tree import Named, Value

_SPACES: tuple[Literal["raw", "mem"], ...] = ("raw", "mem")
LOADS = {f"{space}.u{bits}": (space, bits // 8) for space in _SPACES for bits in (8, 16, 32, 64)}
FUNCTIONS = ("log2", "signed", *LOADS)
SEQUENCES = {"stack": "stack", "branch.from": "branches", "branch.to": "branches"}

_USAGE = {
    "log2": "log2(weight) >= 8",
    "signed": "signed(value) < -1",
    "symbol": "ip in symbol('parse_*')",
    "mapping": "addr in mapping('[heap]')",
    "python": "stack has python('Handler.*')",
    "comm": "comm == 'worker'",
    "label": "label.route == '/cart'",
    "event": "event == 'cycles'",
    "raw": "raw.u32(0) == 1",
    "branches": "branch.to has symbol('malloc')",
    **{name: f"{name} has symbol('malloc')" for name in SEQUENCES},
    **{name: f"{name}({'addr' if space == 'mem' else 0}) == 1" for name, (space, _) in LOADS.items()},
}
_COMM_BYTES = 15
_BYTE_ESCAPE = re.compile(rb"\\x([0-9a-fA-F]{2})")


@dataclass(frozen=True)
class Scope:
    """Tells the checker what a filter may name. It describes a live event and its target, or a recording."""

    arch: str | None
    #: None, or why a field (or "raw", "mem", "stack", "branches", "comm") cannot be had, and then the cure.
    refusal: Callable[[str], str | None]
    #: The id of a cgroup's path. May raise Error.
    cgroup_id: Callable[[str], int]
    #: Whether a buffer of this process means anything in the samples.
    own_memory: bool
    #: Raises Error for a name that can match nothing.
    region: Callable[[Named], None] = lambda region: None
    #: The width of `value`: its watchpoint's.
    value_bits: int = 64
    #: Live only: any `label.NAME` can be read.
    any_label: bool = False
    #: Offline only: the names of the events, and of the numeric columns that are no fields, such as expressions.
    events: Sequence[str] = ()
    columns: Sequence[str] = ()
    #: Offline only: the distinct strings of each column of strings, as in a Store.
    texts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: Live only: the arguments of a tracepoint.
    arguments: Mapping[str, Argument] = field(default_factory=dict)
    #: Live only: the expressions that `fields` has given a name, by that name in lower case.
    named: Mapping[str, Value] = field(default_factory=dict)
    #: The names, in lower case, of the columns and arguments that hold signed numbers.
    signed: Collection[str] = ()
    #: Offline only: the columns that have no value at all, by their names in lower case.
    blank: Mapping[str, str] = field(default_factory=dict)
    #: Offline only: the columns of floats.
    reals: Sequence[str] = ()
    #: Offline only: the ids of all the cgroups that have had the same path as this one.
    namesakes: Callable[[int], Sequence[int]] = lambda cgroup: (cgroup,)


def text_column(scope: Scope, name: str) -> str | None:
    """Returns the column of strings that a name in a filter stands for. Filters ignore the case of names."""
    if scope.any_label:
        return label_field(name)
    return next((column for column in scope.texts if column.lower() == name), None)


def holds_text(scope: Scope, name: str) -> bool:
    argument = scope.arguments.get(name)
    return bool(text_column(scope, name) or (argument and argument.kind in ("chars", "string")))


def require(scope: Scope, name: str, span: Span) -> None:
    """Refuses a field that the samples cannot give."""
    if reason := scope.refusal(name):
        raise Fault.saying(span, reason)


def require_region(scope: Scope, region: Named, span: Span) -> None:
    try:
        scope.region(region)
    except Error as error:
        raise Fault.saying(span, str(error)) from None


def cgroup_ids(scope: Scope, path: str, span: Span) -> Sequence[int]:
    if not path or "\0" in path:
        raise Fault(span, "this is not the path of a cgroup")
    try:
        return scope.namesakes(scope.cgroup_id(path))
    except Error as error:
        raise Fault.saying(span, str(error)) from None


def event_indices(scope: Scope, name: str, span: Span) -> list[int]:
    if name not in scope.events:
        known = ", ".join(map(quoted, dict.fromkeys(scope.events)))
        raise Fault(span, f"no event here is named {quoted(name)}", f"The events are {known}.")
    return [index for index, event in enumerate(scope.events) if event == name]


def comm_bytes(name: str, source: Syntax) -> bytes:
    """A thread's name as the kernel holds it. A literal may spell a byte \\xNN, as we show it."""
    try:
        encoded = os.fsencode(name)
    except UnicodeEncodeError:
        raise Fault(source.span, f"{quoted(name)} cannot be encoded as a thread's name") from None
    if isinstance(source, String):
        if name.startswith("*") or name.endswith("*"):
            cure = (
                r"List the names, as in `comm in {'a', 'b'}`. A star that is part of a name is written \x2a."
            )
            raise Fault(source.span, "`comm` is compared with whole names, not with patterns", cure)
        encoded = _BYTE_ESCAPE.sub(lambda match: bytes([int(match[1], 16)]), encoded)
    if b"\0" in encoded:
        raise Fault(source.span, "a thread's name cannot hold a NUL byte")
    if len(encoded) > _COMM_BYTES:
        cut = printable(os.fsdecode(encoded[:_COMM_BYTES]))
        raise Fault(
            source.span, f"the kernel keeps only {_COMM_BYTES} bytes of a thread's name", f"Write '{cut}'."
        )
    return encoded


def misused(name: Name, scope: Scope) -> Fault:
    """The error for a name that is unknown, or known but not in this position."""
    text, fields = name.name, spellings(scope.arch)
    if text in _USAGE and (text != "event" or scope.events):
        return Fault(name.span, f"`{text}` cannot be used like this", f"For example: {_USAGE[text]}")
    if text_column(scope, text):
        return Fault(name.span, f"`{text}` holds strings, not numbers", f"For example: {text} == 'name'")
    if label_field(text):
        return Fault.saying(name.span, scope.refusal(text) or "")
    if text.startswith(PREFIX):
        known = [name for name in (*scope.arguments, *scope.columns, *scope.texts) if name.startswith(PREFIX)]
        cure = f"The arguments are {', '.join(known)}." if known else "Only tracepoints have arguments."
        return Fault(name.span, f"there is no argument {quoted(text)}", printable(cure))
    if text in ("function", "line", "module"):
        cure = "The kernel knows no names. Use `ip in symbol('f')`, `stack has python('f')`, or count by `stack`."
        return Fault(name.span, f"`{text}` is known only once the samples are recorded", cure)
    if text in STATES:
        return Fault(name.span, f"`{text}` is a state", f"Write `state == {text}`.")
    if text in fields or text in CONSTANTS:
        return Fault(name.span, f"`{text}` is not a function")
    for arch in REGISTERS:
        if text in spellings(arch):
            here = printable(scope.arch or os.uname().machine)
            return Fault(name.span, f"`{text}` is a register of {arch}, not of {here}")
    prefixed = [f"`{prefix}.{text}`" for prefix in ("ibs", "reg") if f"{prefix}.{text}" in fields]
    near = suggest(
        shortened(text), {*fields, *CONSTANTS, *_USAGE.keys() - {"event"}, *scope.columns, *scope.texts}
    )
    if prefixed:
        near = f"Did you mean {' or '.join(prefixed)}?"
    elif re.fullmatch(r"[0-9a-f]{4,16}", text):
        near = f"A hexadecimal number is written 0x{text}."
    return Fault(name.span, f"unknown name {quoted(text)}", f"{near} See `pyperfbpf list fields`.")
