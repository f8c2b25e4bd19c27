"""What perf.data has no slot for, kept where perf does not look. docs/perf-data.md is its specification."""

from __future__ import annotations

import json
import struct
from dataclasses import dataclass
from typing import Any

from pyperfbpf._native import lib
from pyperfbpf.errors import FormatError
from pyperfbpf.formats.perfdata.header import FILE_HEADER, Parts, Section
from pyperfbpf.formats.perfdata.typed import TYPES
from pyperfbpf.perf.layout import RAGGED, Layout, Step, dtype_of, number
from pyperfbpf.samples.stats import Stats

MAGIC = b"PYPERFBP"
VERSION = 2
MAX_ARRAYS = 256

#: The magic, the version, flags, the description's offset and size, the return code and the Stats.
BLOCK = struct.Struct("<8sIIQQq10Q")
_CLOSED, _HAS_RETURNCODE = 1, 2
_PYTHON = "python_stack"  # the one array of ours whose rows vary in length
_UNKNOWN = 2**64 - 1
_STATS = (
    "seen",
    "kept",
    "filtered",
    "gated",
    "consumed",
    "delivered",
    "lost",
    "undecided",
    "throttled",
    "missed",
)


@dataclass(frozen=True)
class Outcome:
    """The part of the extension that is rewritten as the file grows."""

    stats: Stats
    returncode: int | None = None
    closed: bool = False


@dataclass(frozen=True)
class Description:
    """The part of the extension that is written once, as JSON, before the first sample."""

    columns: list[str]
    where: str | None
    arrays: list[str]  # all that were recorded, in the order of their missing marks
    extra: list[str]  # those that follow perf's fields in each sample
    events: list[dict[str, Any]]  # EventInfo's `exact_addr` and `ibs`
    features: list[list[int]]  # each one's number, offset and size
    recorded: float | None  # when, if that was before this file was written
    types: dict[str, str]  # of those in `extra` that are not unsigned numbers

    @property
    def version(self) -> int:
        """The oldest version that can hold the file, so that older releases read what they can."""
        return 2 if self.types or _PYTHON in self.extra else 1

    def pack(self) -> bytes:
        return json.dumps(vars(self)).encode()


def mark_words(arrays: list[str]) -> dict[str, list[str]]:
    """Returns the name of each word that marks missing values, and the arrays that its bits stand for."""
    return {f".marks{first}": arrays[first : first + 64] for first in range(0, len(arrays), 64)}


def sample_tail(extra: list[str], marked: list[str]) -> Layout:
    """Returns the layout of what follows perf's fields in a sample: our own arrays, then the marks, if any."""
    ours = (Step(lib.PPB_STEP_LIST, name, 8) if name == _PYTHON else number(name) for name in extra)
    return (*ours, Step(lib.PPB_STEP_MAY_END), *map(number, mark_words(marked)))


def pack_block(version: int, description: Section, outcome: Outcome) -> bytes:
    flags = (_CLOSED if outcome.closed else 0) | (0 if outcome.returncode is None else _HAS_RETURNCODE)
    counts = (getattr(outcome.stats, name) for name in _STATS)
    # Counters that are read while they run can be a little out of step, and so their differences negative.
    stats = (_UNKNOWN if count is None else max(count, 0) for count in counts)
    return BLOCK.pack(MAGIC, version, flags, *description, outcome.returncode or 0, *stats)


def read_extension(parts: Parts) -> tuple[Description, Outcome] | None:
    start = Section(FILE_HEADER.size, len(MAGIC) + 4)
    if not parts.holds(start):
        return None
    magic, version = parts.read(start, "the extension").unpack("8sI")
    if magic != MAGIC:
        return None
    if not 1 <= version <= VERSION:
        raise FormatError(
            f"its pyperfbpf extension, at offset {start.offset}, is of version {version}, and this pyperfbpf "
            f"reads up to version {VERSION}. Upgrade pyperfbpf; perf can read the file as it is"
        )
    block = parts.read(Section(start.offset, BLOCK.size), "the extension")
    _, _, flags, offset, size, returncode, *counts = BLOCK.unpack(block.data)
    stats: dict[str, Any] = {n: None if c == _UNKNOWN else c for n, c in zip(_STATS, counts, strict=True)}
    text = parts.read(Section(offset, size), "the extension's description").data
    try:
        found = {"types": {}} | json.loads(text)
        description = Description(**{name: found[name] for name in Description.__dataclass_fields__})
        if not _is_sound(description) or stats["delivered"] is None:
            raise ValueError
    except (ValueError, TypeError, KeyError, RecursionError):
        raise FormatError(f"the extension's description is corrupt, at offset {offset}") from None
    outcome = Outcome(Stats(**stats), returncode if flags & _HAS_RETURNCODE else None, bool(flags & _CLOSED))
    return description, outcome


def _is_sound(found: Description) -> bool:
    names = (found.columns, found.arrays, found.extra)
    return (
        all(isinstance(part, list) for part in (*names, found.events, found.features))
        and all(isinstance(name, str) and name and name[0] != "." for part in names for name in part)
        and len(found.extra) <= len(found.arrays) <= MAX_ARRAYS
        and set(found.extra) <= set(found.arrays) - (set(RAGGED) - {_PYTHON})
        and isinstance(found.types, dict)
        and all(
            name in found.extra and name != _PYTHON and dtype_of(name) == "u8" and kind in TYPES
            for name, kind in found.types.items()
        )
        and "event" not in found.arrays
        and isinstance(found.where, str | None)
        and isinstance(found.recorded, float | None)
        and all(isinstance(e["exact_addr"], bool) and e["ibs"] in (None, "op", "fetch") for e in found.events)
        and all(len(f) == 3 and all(isinstance(n, int) and n >= 0 for n in f) for f in found.features)
    )
