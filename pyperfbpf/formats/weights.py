"""Lets any numeric column decide the widths of a flame graph, in place of the period."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyperfbpf.errors import UsageError, notice, printable
from pyperfbpf.fields.store import Array
from pyperfbpf.filters.source import quoted
from pyperfbpf.samples.table import Table
from pyperfbpf.samples.totals import is_period, weights_of

#: The array that `weighed` adds, and that `profile.weigh` prefers to the period.
WEIGHT = "#weight"


def weighed(table: Table, weight: str | None, *, quietly: bool = False) -> Table:
    """Returns the same samples, to be added up by a column or an expression, or counted if that is None."""
    if is_period(weight):
        return table
    column, name = weights_of(table, weight), "samples" if weight is None else printable(weight.strip())
    values = np.ones(len(table), np.uint64) if column is None else column.values
    if column and column.missing is not None:
        values = np.where(column.missing, values.dtype.type(0), values)
        if not quietly and (lacking := np.count_nonzero(column.missing)):
            notice(f"{lacking:,} of {len(table):,} samples have no {quoted(name)}, and weigh nothing here.")
    if (values < 0).any() or not values.sum(dtype=np.float64) < 2**63:
        raise UsageError(
            f"{quoted(name)} cannot be a weight: none may be negative, and their sum must fit in 63 bits."
        )
    if values.dtype.kind == "f":
        values, scale = _whole(values)
        if scale > 1 and not quietly:
            notice(f"profiles hold whole numbers, so {quoted(name)} was multiplied by {scale:,}.")
        name += f" x {scale}" * (scale > 1)
    store = replace(
        table._store, arrays={**table._store.arrays, WEIGHT: values.astype(np.uint64)}, weight=name
    )
    return Table(store, table.columns, table._history)


def _whole(values: Array) -> tuple[Array, int]:
    """Scales by the least power of 1,000 at which rounding moves no more than a thousandth of the total weight."""
    scale = 1
    while (
        np.abs(np.rint(scaled := values * float(scale)) - scaled).sum() > scaled.sum() / 1000
        and scale < 10**300
    ):
        scale *= 1000
    return np.rint(scaled), scale
