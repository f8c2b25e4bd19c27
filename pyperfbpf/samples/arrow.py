"""Samples as Arrow tables. A column has one type whatever the machine, the event or the samples."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from pyperfbpf.caching import cached_property
from pyperfbpf.errors import Error, printable
from pyperfbpf.fields.ragged import flatten
from pyperfbpf.fields.read import absent
from pyperfbpf.fields.store import Array, Mask, Ragged
from pyperfbpf.fields.table import FIELDS
from pyperfbpf.samples.offline import refusal
from pyperfbpf.samples.ranking import group
from pyperfbpf.samples.table import Table
from pyperfbpf.symbols.stacks.resolve import Stacks, resolve_stacks

#: Gives some rows of a column as an Arrow array.
Source = Callable[[slice], Any]

# A batch's memory follows its frames, since the names are spelled out for every frame of every row.
_BATCH_FRAMES = 1 << 17


def require_pyarrow() -> Any:
    try:
        import pyarrow
    except ImportError as error:
        raise Error("Parquet and Arrow need pyarrow. Install it: pip install 'pyperfbpf[arrow]'") from error
    return pyarrow


def to_arrow(table: Table, names: Iterable[str]) -> Any:
    return require_pyarrow().Table.from_batches(list(batches(table, names)))


def batches(table: Table, names: Iterable[str]) -> Iterator[Any]:
    """Yields the table as record batches, of which there is at least one.

    Besides columns, `names` may hold host, symbol, module and truncated. A field that was not recorded is
    null.
    """
    converter = _Converter(table)
    sources = {printable(name): converter.source(name) for name in names}
    stacks = map(table._store.arrays.get, ("callchain", "python_stack"))
    frames = table._store.length + sum(int(rows.lengths.sum()) for rows in stacks if isinstance(rows, Ragged))
    step = max(_BATCH_FRAMES * table._store.length // max(frames, 1), 1)
    for start in range(0, max(table._store.length, 1), step):
        rows = slice(start, min(start + step, table._store.length))
        yield converter.pa.record_batch([source(rows) for source in sources.values()], list(sources))


class _Converter:
    """Makes a `Source` for each column, and resolves the stacks only once for all that need them."""

    def __init__(self, table: Table) -> None:
        self.pa = require_pyarrow()
        self._table, self._store = table, table._store

    def source(self, name: str) -> Source:
        pa, store = self.pa, self._store
        if name == "truncated":
            return self._chosen(pa.array(self._stacks.truncated), self._stacks.ids)
        if name == "stack":
            return self._stack()
        if name in FIELDS and name not in self._table.columns and refusal(store, name):
            kind = pa.string() if name == "comm" else pa.from_numpy_dtype(np.dtype(FIELDS[name].dtype))
            return lambda rows: pa.nulls(rows.stop - rows.start, kind)
        column = self._table._column(name, expression=True)
        if name == "event" or column.texts is not None or column.values.dtype.kind == "U":
            keys, index = group(column)
            return self._chosen(self._texts(keys.tolist()), index)
        branch = {
            "source": pa.uint64(),
            "target": pa.uint64(),
            "mispredicted": pa.bool_(),
            "cycles": pa.uint16(),
        }
        kind = {"raw": pa.binary(), "branches": pa.list_(pa.struct(branch))}.get(name)
        return lambda rows: pa.array(
            column.values[rows], kind, mask=None if column.missing is None else column.missing[rows]
        )

    @cached_property
    def _stacks(self) -> Stacks:
        return resolve_stacks(self._store, self._table._history)

    def _stack(self) -> Source:
        pa, resolved = self.pa, self._stacks
        parts = {
            "address": pa.array([frame.address for frame in resolved.frames], pa.uint64()),
            "symbol": self._texts(frame.symbol for frame in resolved.frames),
            "module": self._texts(frame.module for frame in resolved.frames),
            "file": self._texts(frame.file for frame in resolved.frames),
            "line": pa.array([frame.line for frame in resolved.frames], pa.uint32()),
        }
        frames = pa.StructArray.from_arrays(parts.values(), list(parts))
        missing = absent(self._store, "callchain")
        return lambda rows: self._lists(
            frames, resolved.stacks[resolved.ids[rows]], None if missing is None else missing[rows]
        )

    def _lists(self, items: Any, rows: Ragged, missing: Mask | None) -> Any:
        if missing is not None:  # Parquet has no place for the items of a null list
            rows = Ragged(rows.data, rows.starts, np.where(missing, 0, rows.lengths))
        rows = flatten(rows)
        offsets = self.pa.array(np.append(rows.starts, len(rows.data)), self.pa.int32())
        mask = None if missing is None else self.pa.array(missing)
        return self.pa.ListArray.from_arrays(offsets, items.take(rows.data), mask=mask)

    def _texts(self, texts: Iterable[str | None]) -> Any:
        """Escapes what is not printable: Arrow's strings must be UTF-8, and a query's result often reaches a
        terminal.
        """
        return self.pa.array([text and printable(text) for text in texts], self.pa.string())

    @staticmethod
    def _chosen(values: Any, index: Array) -> Source:
        return lambda rows: values.take(index[rows])
