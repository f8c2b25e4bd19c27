"""A tracepoint's arguments: where its format says that they lie in a record, and their values as columns."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from pyperfbpf.fields import ragged
from pyperfbpf.fields.store import Array, Mask, Ragged, Store

PREFIX = "args."

_FIELD = re.compile(
    r"field:(?P<type>[^;\n]*?) *(?P<name>\w+)(?P<array>\[[^;\n]*\])?;\s*"
    r"offset:(?P<offset>\d{1,5});\s*size:(?P<size>\d{1,5});(?:\s*signed:(?P<signed>\d))?"
)
# A system call's format calls every argument 8 unsigned bytes, so the C type must say what it really is.
_NARROW = {
    **dict.fromkeys(
        ("int", "pid_t", "clockid_t", "key_t", "key_serial_t", "mqd_t", "timer_t", "__s32"), (4, True)
    ),
    **dict.fromkeys(("unsigned int", "unsigned", "u32", "__u32", "uid_t", "gid_t"), (4, False)),
    **dict.fromkeys(("long", "off_t", "loff_t"), (8, True)),
    "umode_t": (2, False),
}


class Argument(NamedTuple):
    """One field of a tracepoint's record.

    The text of "chars" lies at `offset`. A "string" has there a word that locates it: 16 bits for its start,
    which counts from `base`, and 16 for its size.
    """

    kind: Literal["number", "chars", "string", "array"]
    offset: int
    size: int
    signed: bool = False
    base: int = 0


@dataclass(frozen=True)
class Format:
    """What tracefs says of one tracepoint. `arguments` go by their names in filters, such as "args.fd"."""

    id: int
    arguments: Mapping[str, Argument]

    @property
    def columns(self) -> list[str]:
        return [name for name, argument in self.arguments.items() if argument.kind != "array"]


def parse_format(text: str) -> Format | None:
    """Reads a tracepoint's `format` file. The result is None if the text is not one."""
    number = re.search(r"(?m)^ID: (\d{1,9})$", text)
    fields = (field for field in _FIELD.finditer(text) if not field["name"].startswith("common_"))
    return number and Format(int(number[1]), {PREFIX + f["name"].lower(): _argument(f) for f in fields})


def _argument(field: re.Match[str]) -> Argument:
    declared, offset, size = field["type"].replace("const ", ""), int(field["offset"]), int(field["size"])
    if declared in ("__data_loc char[]", "__rel_loc char[]"):
        return Argument("string", offset, size, base=offset + size if "rel" in declared else 0)
    if field["array"] or "_loc " in declared or size not in (1, 2, 4, 8):
        return Argument("chars" if declared == "char" and size else "array", offset, size)
    real_size, signed = _NARROW.get(declared, (size, field["signed"] == "1"))
    return Argument("number", offset, min(size, real_size), signed)


def with_arguments(store: Store, formats: Mapping[int, Format]) -> Store:
    """Adds a column for each argument in the samples' raw data. `formats` go by the index of their event.

    Tracepoints that have an argument of the same name share its column, if it is of the same sort in both.
    """
    arrays, absent, texts = dict(store.arrays), dict(store.absent), dict(store.texts)
    for event, found in formats.items():
        everyone = "event" not in store.arrays
        rows = np.arange(store.length) if everyone else np.flatnonzero(store.flat("event") == event)
        records = store.ragged("raw")[rows]
        for name in found.columns:
            argument = found.arguments[name]
            if argument.kind == "number":
                values, short = _numbers(records, argument)
            else:
                values, short, new = _strings(records, argument)
            column = arrays.setdefault(name, np.zeros(store.length, values.dtype))
            assert isinstance(column, np.ndarray)
            if (column.dtype == np.uint32) != (argument.kind != "number"):
                continue
            if argument.kind != "number":
                values, texts[name] = values + len(texts.get(name, ())), (*texts.get(name, ()), *new)
            column[rows] = values.astype(column.dtype)
            absent.setdefault(name, np.ones(store.length, np.bool_))[rows] = short
    absent = {name: mask for name, mask in absent.items() if name in store.absent or mask.any()}
    return replace(store, arrays=arrays, absent=absent, texts=texts)


def _numbers(records: Ragged, argument: Argument) -> tuple[Array, Mask]:
    values, short = ragged.load(records, np.array([argument.offset], np.uint64), argument.size)
    values = values.astype(f"{'i' if argument.signed else 'u'}{argument.size}")
    return values.astype(np.int64 if argument.signed else np.uint64), short


def _strings(records: Ragged, argument: Argument) -> tuple[Array, Mask, tuple[str, ...]]:
    starts, sizes = np.full(len(records.starts), argument.offset), np.full(len(records.starts), argument.size)
    short: Mask = starts + sizes > records.lengths
    if argument.kind == "string":
        words = _numbers(records, argument._replace(size=4))[0].astype(np.int64)
        starts, sizes = argument.base + (words & 0xFFFF), words >> 16
        short |= starts + sizes > records.lengths
    data, numbers = records.data.data, dict[bytes, int]()
    spans = zip((records.starts + starts).tolist(), np.where(short, 0, sizes).tolist(), strict=True)
    pieces = (bytes(data[start : start + size]).partition(b"\0")[0] for start, size in spans)
    indices = np.fromiter((numbers.setdefault(piece, len(numbers)) for piece in pieces), np.uint32)
    return indices, short, tuple(map(os.fsdecode, numbers))
