"""Samples as columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pyperfbpf.errors import UnknownName, UsageError, notice, printable
from pyperfbpf.fields.store import Array, Store
from pyperfbpf.filters.check import check_filter
from pyperfbpf.filters.evaluate import matches
from pyperfbpf.filters.source import quoted
from pyperfbpf.samples import arrow, ranking
from pyperfbpf.samples.columns import Column
from pyperfbpf.samples.offline import scope_of
from pyperfbpf.samples.rows import Row, rows
from pyperfbpf.samples.table import Table
from pyperfbpf.symbols.history.history import History


class Samples:
    """A table with one row for each sample.

    `samples["addr"]` gives a column as a read-only numpy array, and iterating gives the rows one at a time.
    If an event's samples can lack a field, that column is always a masked array, even when none of these
    samples lacks it.
    """

    def __init__(self, store: Store, columns: Sequence[str], history: History) -> None:
        self._table = table = Table(store, columns, history)
        self._store, self._columns, self._history, self._column = (
            table.store,
            table.names,
            history,
            table.column,
        )

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns' names. Fields that follow from them, as `mem_lvl` from `data_src`, can be read too."""
        return self._columns

    def __len__(self) -> int:
        return self._store.length

    def __getitem__(self, name: str) -> Array:
        return self._column(name).public()

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[Row]:
        return rows({name: self[name] for name in self._columns}, len(self))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self):,}: {', '.join(map(printable, self._columns))}>"

    def where(self, expr: str, params: Mapping[str, object] | None = None) -> Samples:
        """The samples for which a filter is true, in the same order. The language is the kernel filter's."""
        checked = check_filter(
            expr, params, scope_of(self._store, self._history, self._columns, buffers=bool(params))
        )
        kept = matches(checked.tree, self._store, self._history)
        return Samples(self._store.take(kept), self._columns, self._history)

    def top(self, by: str, n: int | None = None, weight: str | None = "period") -> list[tuple[Any, int]]:
        """`(key, total)` pairs, largest first: all of them, or the first `n`.

        `by` is a column, an expression, "symbol", "module", "function" or "line".
        `weight` is added up; None counts samples.
        Samples that lack the key are under None. Those without a symbol are under their module's name in
        brackets, and those without a module under "[unknown]".
        Adding up the periods of different events gives a warning.
        """
        if n is not None and (not isinstance(n, int | np.integer) or n < 0):
            raise UsageError(f"n is how many keys to give, or None for all; not {n!r}")
        if isinstance(by, str) and by.strip().lower() in ranking.NAMES:
            if "callchain" not in self._store.arrays:
                ip = self._column("ip").values
                if self._store.counted and ((ip > 0) & (ip < 2**63)).any():
                    self._column("pid")  # an address in user space means nothing without its process
            keys, index = ranking.group_by_name(self._store, self._history, by.strip().lower())
        else:
            keys, index = ranking.group(self._column(by, expression=True))
        ranked = ranking.rank(keys, index, self._weights(weight), n)
        if weight is not None and weight.strip().lower() == "period" and by.strip().lower() != "event":
            self._warn_of_mixed_periods()
        return ranked

    def to_arrow(self) -> Any:
        """The columns as a pyarrow Table, which leads to pandas and Polars. Needs pyperfbpf[arrow]."""
        return arrow.to_arrow(self._table)

    def _warn_of_mixed_periods(self) -> None:
        """Cycles and page faults, for example, are in different units, so their sum means nothing."""
        store = self._store
        numbers = np.flatnonzero(np.bincount(store.flat("event"))) if "event" in store.arrays else ()
        names = list(dict.fromkeys(store.events[number].name for number in numbers))
        if len(names) > 1:
            notice(
                f"these totals add up the periods of {len(names)} different events. Choose one first, "
                f"""as in where("event == '{printable(names[0])}'"), or pass weight=None to count samples."""
            )

    def _weights(self, weight: str | None) -> Column | None:
        if weight is None:
            return self._column("count") if "count" in self._store.arrays else None
        if weight == "period" and weight not in self._store.arrays:
            raise UnknownName("`period` was not recorded. Pass weight=None to count samples.")
        weights = self._column(weight, expression=True)
        if weights.texts is not None or weights.values.dtype.kind not in "uib":
            raise UsageError(f"{quoted(weight)} is not a number, so it cannot be a weight")
        return weights
