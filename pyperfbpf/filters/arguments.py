"""A live tracepoint's arguments in a filter. They become plain loads from the raw data, which is its record."""

from __future__ import annotations

import os
from collections.abc import Iterator

from pyperfbpf.fields.arguments import Argument
from pyperfbpf.filters import build, tree
from pyperfbpf.filters.source import Fault, Span
from pyperfbpf.filters.tree import Condition, Const, Value

_LONGEST_STRING = 1024  # bytes of one that is compared in the kernel


def number(name: str, argument: Argument, span: Span) -> Value:
    if argument.kind == "array":
        cure = f"Read its items from the record, as in raw.u8({argument.offset})."
        raise Fault(span, f"`{name}` is an array, not one number", cure)
    if argument.kind != "number":
        raise Fault(span, f"`{name}` holds strings, not numbers", f"For example: {name} == 'name'")
    value = tree.Load("raw", argument.size, Const(argument.offset))
    return build.extend(value, 8 * argument.size) if argument.signed else value


def equals(argument: Argument, text: str, span: Span) -> Condition:
    """Compares a string with a constant, a word at a time, up to the NUL that must end it."""
    wanted = os.fsencode(text) + b"\0"
    if len(wanted) > _LONGEST_STRING:
        raise Fault(span, f"the kernel compares strings of less than {_LONGEST_STRING:,} bytes")
    if argument.kind == "chars":
        if len(wanted) > argument.size + 1:
            raise Fault(span, f"this argument holds at most {argument.size} bytes, so it never equals that")
        return build.join(tree.And, _holds(Const(argument.offset), wanted[: argument.size]))
    start = build.binary("+", tree.Load("raw", 2, Const(argument.offset)), Const(argument.base))
    # A shorter string makes this false, which outweighs the unknown of a load past the record's end.
    fits = tree.Compare(">=", tree.Load("raw", 2, Const(argument.offset + 2)), Const(len(wanted)))
    return build.join(tree.And, (fits, *_holds(start, wanted)))


def _holds(start: Value, data: bytes) -> Iterator[Condition]:
    at = 0
    while at < len(data):
        size = max(size for size in (1, 2, 4, 8) if at + size <= len(data))
        found = tree.Load("raw", size, build.binary("+", start, Const(at)))
        yield tree.Compare("==", found, Const(int.from_bytes(data[at : at + size], "little")))
        at += size
