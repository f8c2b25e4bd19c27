"""Grouping samples by several keys at once, and writing a key's value for people."""

from __future__ import annotations

import re

import numpy as np

from pyperfbpf.errors import printable
from pyperfbpf.fields.data_src import VALUES
from pyperfbpf.fields.store import Array
from pyperfbpf.fields.table import find_field
from pyperfbpf.samples.table import Table

MISSING = "[missing]"

_ADDRESS = re.compile(r"\W*(\w*\.)?(\w*addr|r?ip|br_target|txn)\b|\W*reg\.|data_src$", re.IGNORECASE)


def are_counts(samples: Table) -> bool:
    return samples._store.counted


def count_keys(counts: Table) -> list[str]:
    """What one event's samples were counted by."""
    return [name for name in counts.columns if name not in ("count", "period", "overflow", "event")]


def totals(ids: Array, values: Array, size: int) -> Array:
    """Adds up values by group. np.bincount would use floats, which are not exact for large sums."""
    sums = np.zeros(size, np.uint64)
    np.add.at(sums, ids, values.astype(np.uint64, copy=False))
    return sums


def value_name(key: str, value: object) -> str | None:
    """The filter language's constant for a value, such as `l3` for a `mem_lvl` of 3."""
    field = find_field(key)
    names = VALUES.get(field.name, {}) if field else {}
    return next((name for name, number in names.items() if number == value), None)


def value_text(key: str, value: object) -> str:
    if value is None:
        return MISSING
    if isinstance(value, int):
        return value_name(key, value) or (f"{value:#x}" if _ADDRESS.match(key) else str(int(value)))
    return value.hex() if isinstance(value, bytes) else printable(str(value))
