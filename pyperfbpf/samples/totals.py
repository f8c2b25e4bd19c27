"""What `top` computes: totals by one key or several, of a sample's own place or of its whole stack."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pyperfbpf.errors import UnknownName, UsageError, notice, printable
from pyperfbpf.fields.ragged import flatten, slices
from pyperfbpf.filters.source import quoted
from pyperfbpf.samples import ranking
from pyperfbpf.samples.columns import Column
from pyperfbpf.samples.ranking import NAMES, Grouping, combine, group
from pyperfbpf.samples.table import Table
from pyperfbpf.symbols.stacks.python import python_alone
from pyperfbpf.symbols.stacks.resolve import resolve_stacks


def top(
    table: Table, by: str | Iterable[str], n: int | None, weight: str | None, total: bool
) -> list[tuple[Any, Any]]:
    if n is not None and (not isinstance(n, int | np.integer) or n < 0):
        raise UsageError(f"n is how many keys to give, or None for all; not {n!r}")
    names = [by] if isinstance(by, str) or not isinstance(by, Iterable) else list(by)
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"`by` is the name of a column, or a list of names; not {by!r:.60}")
    groupings = [] if total else [group(table._column(name, expression=True)) for name in names]
    weights = weights_of(table, weight)
    if total:
        groupings, weights = _on_stacks(table, names, weights)
    if is_period(weight) and "event" not in (name.strip().lower() for name in names):
        _warn_of_mixed_periods(table)
    if isinstance(by, str):
        return ranking.rank(*groupings[0], weights, n)
    ids, members = combine((index for _, index in groupings), len(groupings[0][1]))
    ranked = ranking.rank(members, ids, weights, n)
    rows = np.array([member for member, _ in ranked], np.intp)
    keys = zip(*(values[index[rows]].tolist() for values, index in groupings), strict=True)
    return [(key, amount) for key, (_, amount) in zip(keys, ranked, strict=True)]


def is_period(weight: object) -> bool:
    return isinstance(weight, str) and weight.strip().lower() == "period"


def weights_of(table: Table, weight: str | None) -> Column | None:
    """Returns the column to add up, or None if each row counts as 1."""
    if weight is None:
        return table._column("count") if "count" in table._store.arrays else None
    if not isinstance(weight, str):
        raise UsageError(
            f"a weight is a column's name, not {type(weight).__name__}. with_columns() adds a column."
        )
    if is_period(weight) and "period" not in table._store.arrays:
        raise UnknownName("`period` was not recorded. Pass weight=None to count samples.")
    weights = table._column(weight, expression=True)
    if weights.texts is not None or weights.values.dtype.kind not in "uibf":
        raise UsageError(f"{quoted(weight)} is not a number, so it cannot be a weight")
    return weights


def events_in(table: Table) -> list[str]:
    """Returns the names of the events that have samples here, or nothing if there can be only one."""
    store = table._store
    numbers = np.flatnonzero(np.bincount(store.flat("event"))) if "event" in store.arrays else ()
    return list(dict.fromkeys(store.events[number].name for number in numbers))


def _warn_of_mixed_periods(table: Table) -> None:
    """Cycles and page faults, for example, are in different units, so their sum means nothing."""
    if len(names := events_in(table)) > 1:
        notice(
            f"these totals add up the periods of {len(names)} different events. Choose one first, "
            f"""as in where("event == '{printable(names[0])}'"), or pass weight=None to count samples."""
        )


def _on_stacks(table: Table, names: Sequence[str], weights: Column | None) -> tuple[list[Grouping], Column]:
    """Makes a row for each place on each distinct stack, with the weight of the samples that have that stack."""
    places = [place for name in names if (place := name.strip().lower()) in NAMES]
    if not places:
        raise UsageError(
            f"total=True counts the places on a stack, so a key must be one of {', '.join(NAMES)}."
        )
    table._check_places()
    store = python_alone(table._store) if {"function", "line"} & {*places} else table._store
    resolved = resolve_stacks(store, table._history, lines="line" in places)
    stacks, stack_ids, of_frames = ranking.named_stacks(store, resolved, places)
    frame_ids, frame_members = combine((index for _, index in of_frames.values()), len(resolved.frames) + 2)

    others = {
        name: group(table._column(name, expression=True))
        for name in names
        if name.strip().lower() not in NAMES
    }
    ids, members = combine((stack_ids, *(index for _, index in others.values())), len(table))
    sums = ranking.sums(ids, len(members), weights)
    distinct, pairs = stacks[stack_ids[members]], [np.empty(0, np.int64)]
    for part in slices(distinct):
        flat = flatten(distinct[part])
        found = np.sort(
            np.repeat(np.arange(part.start, part.stop), flat.lengths) << 32 | frame_ids[flat.data]
        )
        pairs.append(found[np.append(True, found[1:] != found[:-1])])  # so that recursion counts once
    rows, frames = np.divmod(np.concatenate(pairs), 1 << 32)
    groupings = [
        (others[name][0], others[name][1][members[rows]])
        if name in others
        else (of_frames[place := name.strip().lower()][0], of_frames[place][1][frame_members[frames]])
        for name in names
    ]
    return groupings, Column(sums[rows], None)
