"""The figures of a report: samples or counts added up by keys."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyperfbpf.fields.store import Array
from pyperfbpf.formats.calls import call_paths, own_weights, total_weights
from pyperfbpf.formats.keys import are_counts, count_keys, totals, value_name
from pyperfbpf.formats.profile import by_event, has_periods, stack_text, summarise, weigh
from pyperfbpf.samples.columns import Column
from pyperfbpf.samples.offline import refusal
from pyperfbpf.samples.ranking import NAMES, OVERFLOW, combine, group
from pyperfbpf.samples.table import Table
from pyperfbpf.samples.totals import top
from pyperfbpf.symbols.stacks.python import lacks_native_frames, native_alone, python_alone

PERCENTILES = (50, 90, 99)

Row = dict[str, Any]


@dataclass(frozen=True)
class Tally:
    """One table of a report, as --json prints it. Rows come largest first, and `omitted` counts those left
    out.
    """

    event: str
    by: Sequence[str]
    samples: int
    period: int
    rows: list[Row]
    omitted: int


def tabulate(samples: Table, by: Sequence[str], most: int | None, *, children: bool = False) -> list[Tally]:
    """Tables for each event: by the keys given, or else by those that suit its samples."""
    tables = []
    parts = {event.name: part for event, part in by_event(samples)}
    for event in parts if len(samples) else dict.fromkeys(event.name for event in samples._store.events):
        part = parts.get(event, samples)
        counts, weights = weigh(part)
        for keys in [by] if by else _usual_keys(part):
            if [key.lower() for key in keys] == ["symbol"]:
                store = native_alone(part._store) if lacks_native_frames(part._store) else part._store
                rows, size = _by_symbol(Table(store, part.columns, part._history), most, children)
            elif [key.lower() for key in keys] == ["function"]:
                functions = Table(python_alone(part._store), part.columns, part._history)
                rows, size = _by_symbol(functions, most, children)
            elif children and has_place(keys):
                rows, size = _by_totals(part, keys, most)
            else:
                rows, size = _by_keys(part, keys, most)
            tables.append(Tally(event, keys, int(counts.sum()), int(weights.sum()), rows, size - len(rows)))
    return tables


def has_place(keys: Sequence[str]) -> bool:
    """Whether a key is one that every frame of a stack has. For the others, a total share is the same as their own."""
    return any(key.lower() in NAMES for key in keys)


def _usual_keys(samples: Table) -> list[list[str]]:
    code = ["function" if lacks_native_frames(samples._store) else "symbol"]
    if are_counts(samples):
        keys = [key for key in count_keys(samples) if key != "stack"]
        return [*([keys] if keys else []), *([code] if "stack" in samples.columns else [])]
    has_levels = not refusal(samples._store, "mem_lvl") and any(
        value_name("mem_lvl", level) not in ("na", None)
        for level, _ in top(samples, "mem_lvl", None, None, False)
    )
    return [["mem_lvl"], code] if has_levels else [code]


def _by_symbol(samples: Table, most: int | None, children: bool) -> tuple[list[Row], int]:
    profile = summarise(samples, lines=False)
    calls, whole = call_paths(profile), int(profile.weights.sum()) or 1
    counts, own = (own_weights(calls, values) for values in (profile.counts, profile.weights))
    total = total_weights(calls, profile.weights)
    shown = np.flatnonzero((counts > 0) | np.array([f.kind != "label" for f in calls.functions], np.bool_))
    order = shown[np.lexsort((~own[shown], ~total[shown]) if children else (~total[shown], ~own[shown]))]
    rows = [
        {
            "key": calls.functions[at].name,
            "module": calls.functions[at].module,
            "samples": int(counts[at]),
            "period": int(own[at]),
            "share": int(own[at]) / whole,
            "total_share": int(total[at]) / whole,
        }
        for at in order[:most].tolist()
    ]
    return rows, len(order)


def _by_keys(samples: Table, keys: Sequence[str], most: int | None) -> tuple[list[Row], int]:
    grouped = [_group(samples, key) for key in keys]
    overflow = samples._store.flat("overflow") if are_counts(samples) else np.zeros(len(samples), np.bool_)
    ids, members = combine((*(index for _, index in grouped), overflow), len(samples))
    counts, weights = (totals(ids, values, len(members)) for values in weigh(samples))
    order, whole = np.argsort(~weights, kind="stable")[:most], int(weights.sum()) or 1
    columns = [
        [plain(key, value) for value in values[index[members[order]]].tolist()]
        for key, (values, index) in zip(keys, grouped, strict=True)
    ]
    rows = [
        {
            "key": OVERFLOW if overflow[members[at]] else values[0] if len(keys) == 1 else values,
            "samples": int(counts[at]),
            "period": int(weights[at]),
            "share": int(weights[at]) / whole,
        }
        for at, *values in zip(order.tolist(), *columns, strict=True)
    ]
    if not are_counts(samples) and not refusal(samples._store, "weight"):
        for row, latency in zip(rows, _latencies(samples._column("weight"), ids, order), strict=True):
            row["latency"] = latency
    return rows, len(members)


def _by_totals(samples: Table, keys: Sequence[str], most: int | None) -> tuple[list[Row], int]:
    weight = "period" if has_periods(samples) else None
    counts, own = (dict(top(samples, keys, None, each, False)) for each in (None, weight))
    ranked, whole = top(samples, keys, None, weight, True), sum(own.values()) or 1
    rows = [
        {
            "key": plain(keys[0], key[0]) if len(keys) == 1 else list(map(plain, keys, key)),
            "samples": counts.get(key, 0),
            "period": own.get(key, 0),
            "share": own.get(key, 0) / whole,
            "total_share": total / whole,
        }
        for key, total in ranked[:most]
    ]
    return rows, len(ranked)


def _group(samples: Table, key: str) -> tuple[Array, Array]:
    values, index = group(samples._column(key, expression=True))
    if key.lower() == "stack":  # stacks that differ only in their addresses are one row
        values, merged = np.unique(np.array(list(map(stack_text, values)), object), return_inverse=True)
        index = merged[index]
    return values, index


def plain(key: str, value: object) -> object:
    """Converts a key's value into something that JSON can hold."""
    if isinstance(value, tuple) and key.lower() == "stack":
        return stack_text(value)
    return value.hex() if isinstance(value, bytes) else value_name(key, value) or value


def _latencies(weight: Column, ids: Array, groups: Array) -> list[dict[str, int] | None]:
    """Returns each group's percentiles, or None if it has no latencies. Each is a value that was measured."""
    known = slice(None) if weight.missing is None else ~weight.missing
    values, ids = weight.values[known], ids[known]
    order = np.lexsort((values, ids))
    values, ids = values[order], ids[order]
    starts, ends = (np.searchsorted(ids, groups, side).tolist() for side in ("left", "right"))
    return [
        {f"p{p}": int(values[start + (p * (end - start) - 1) // 100]) for p in PERCENTILES}
        if end > start
        else None
        for start, end in zip(starts, ends, strict=True)
    ]
