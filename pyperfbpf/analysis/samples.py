"""Samples: a table that can be selected from, extended, ranked, compared and saved."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from pyperfbpf.analysis import frames, preview
from pyperfbpf.analysis.diff import Diff
from pyperfbpf.errors import UsageError, printable
from pyperfbpf.fields.store import Array, Store
from pyperfbpf.formats import export
from pyperfbpf.formats.export import About, Place
from pyperfbpf.privileges import explains_shortage
from pyperfbpf.samples import arrow, given, totals
from pyperfbpf.samples.rows import Row, rows
from pyperfbpf.samples.stats import only_delivered
from pyperfbpf.samples.table import Table

S = TypeVar("S", bound="Samples")


class Samples(Table):
    """A table with one row for each sample.

    `samples["addr"]` gives a column as a read-only numpy array, and iterating gives the rows one at a time.
    If an event's samples can lack a field, that column is always a masked array, even when none of these
    samples lacks it. Samples never change: selecting rows or adding columns gives new ones.
    """

    @overload
    def __getitem__(self, which: str) -> Array: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, which: int | np.integer[Any]) -> Row: ...
    @overload
    def __getitem__(self: S, which: slice | ArrayLike) -> S: ...

    def __getitem__(self, which: Any) -> Any:
        """A name gives that column, and a number that row. A mask, a slice or a list of indices gives those rows."""
        if isinstance(which, str):
            return self._column(which).public()
        if isinstance(which, int | np.integer) and not isinstance(which, bool):
            return next(iter(self[[given.check_index(int(which), len(self))]]))
        return self._with(self._store.take(given.chosen_rows(which, len(self))), self._columns)

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[Row]:
        return rows({name: self[name] for name in self._columns}, len(self))

    def where(self: S, expr: str, params: Mapping[str, object] | None = None) -> S:
        """The samples for which a filter is true, in the same order. The language is the kernel filter's."""
        return self._with(self._store.take(self._matching(expr, params)), self._columns)

    def with_columns(self: S, /, **columns: ArrayLike | Iterable[object]) -> S:
        """The same samples with more columns, each of numbers or of strings, with a value for every row.

        A single value stands for all rows. None, NaN and masked values are missing. A column that was added
        before is replaced.
        """
        store, names = self._store, [*self._columns]
        for name, values in columns.items():
            given.check_name(name, names, hidden=store.arrays.keys() - names)
            store = given.with_column(store, name, values)
            names.append(name)
        return self._with(store, names)

    def top(
        self,
        by: str | Iterable[str],
        n: int | None = None,
        weight: str | None = "period",
        *,
        total: bool = False,
    ) -> list[tuple[Any, Any]]:
        """`(key, total)` pairs, largest first: all of them, or the first `n`.

        `by` is a column, an expression, "symbol", "module", "function" or "line"; a list of those gives tuples
        as keys. `weight` is added up; None counts samples. With `total`, a sample counts for every place on its
        stack, once each, and not only for the innermost.

        Samples that lack the key are under None. Those without a symbol are under their module's name in
        brackets, and those without a module under "[unknown]". Adding up the periods of different events gives
        a warning.
        """
        return totals.top(self._contents(), by, n, weight, total)

    def diff(
        self,
        old: Samples,
        by: str | Iterable[str] = "function",
        weight: str | None = "period",
        *,
        total: bool = False,
    ) -> Diff:
        """Compares each key's share of these samples with its share of `old`. The arguments are as for `top`."""
        if not isinstance(old, Samples):
            raise UsageError(
                f"diff compares with another Recording, such as pb.load(path); not with {old!r:.60}."
            )
        return Diff(old._contents(), self._contents(), by, weight, total)

    @explains_shortage
    def save(
        self,
        path: Place,
        format: str | None = None,
        weight: str | None = "period",
        labels: Iterable[str] | None = None,
    ) -> None:
        """Writes to a path or a binary file. An older file at the path is replaced once the new one is whole.

        `format` is "data" (perf.data, which alone can be loaded again), "pprof", "folded", "html" or "parquet".
        By default the name's suffix tells it. `weight` is what a profile adds up; None counts samples. `labels`
        are the columns that become pprof's labels; by default those are the `label.*` ones.
        """
        export.save(self._contents(), self._about(), path, format, weight, labels)

    @explains_shortage
    def to_bytes(
        self, format: str, weight: str | None = "period", labels: Iterable[str] | None = None
    ) -> bytes:
        """Returns what `save` would write, without touching a file."""
        return export.to_bytes(self._contents(), self._about(), format, weight, labels)

    def to_arrow(self, columns: Iterable[str] | None = None) -> Any:
        """The columns, or any that you name, as a pyarrow Table. Needs pyperfbpf[arrow]."""
        return arrow.to_arrow(self._contents(), self._contents()._listed(columns))

    def to_pandas(self, columns: Iterable[str] | None = None) -> Any:
        """The columns, or any that you name, as a DataFrame. Numbers that can be missing get a nullable type."""
        return frames.to_pandas(self._contents(), self._contents()._listed(columns))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Lets Polars, DuckDB and pyarrow read the columns."""
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        table, kind = self._contents(), type(self).__name__
        size = f"{len(table):,}{' counts' if table._store.counted else ''}"
        heading = f"<{kind} of {size}: {', '.join(map(printable, table.columns))}>"
        return "\n".join([heading, *self._summary(), *preview.first_rows(table)])

    def _repr_html_(self) -> str:
        return preview.framed(self.to_bytes("html"))

    # A Recording overrides these four.

    def _with(self: S, store: Store, columns: Iterable[str]) -> S:
        """Returns samples like these, but with other rows or columns."""
        other = copy.copy(self)
        Table.__init__(other, store, columns, self._history)
        return other

    def _contents(self) -> Table:
        """Returns the rows that are ranked and saved."""
        return self

    def _about(self) -> About:
        return About(only_delivered(0 if self._store.counted else len(self)))

    def _summary(self) -> list[str]:
        return [printable(", ".join(dict.fromkeys(event.name for event in self._store.events)))]
