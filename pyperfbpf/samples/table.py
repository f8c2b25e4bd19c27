"""Samples as named columns: what the formats read, and what the public Samples is built on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pyperfbpf.errors import UnknownName, UsageError, printable, suggest
from pyperfbpf.fields.store import Array, Store
from pyperfbpf.fields.table import find_field
from pyperfbpf.filters.labels import label_field
from pyperfbpf.filters.lexer import bare_names
from pyperfbpf.filters.source import quoted, shortened
from pyperfbpf.samples import queries
from pyperfbpf.samples.columns import Column, gather, read_column
from pyperfbpf.samples.offline import mark_incidental, refusal
from pyperfbpf.samples.ranking import NAMES, group_by_name
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.joined import RUN, by_run, runs_of

#: Columns of strings that are never listed, and are worked out when they are asked for.
IMPLIED = (*NAMES, "host")


class Table:
    """The recorded arrays, the history that names their addresses, and the columns that the user asked for.

    Each column is computed when it is first read, and then kept.
    """

    def __init__(self, store: Store, columns: Iterable[str], history: History) -> None:
        self._columns = tuple(dict.fromkeys(columns))
        self._store = mark_incidental(store, self._columns) if store.counted else store
        self._history = history
        self._read: dict[str, Column] = {}

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns' names. Fields that follow from them, as `mem_lvl` from `data_src`, can be read too."""
        return self._columns

    def __len__(self) -> int:
        return self._store.length

    def __getitem__(self, name: str) -> Array:
        return self._column(name).public()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_read": {}}

    def _take(self, rows: Array | slice) -> Table:
        return Table(self._store.take(rows), self._columns, self._history)

    def _listed(self, names: Iterable[str] | None) -> list[str]:
        """Checks a user's list of columns or expressions. None stands for all the columns."""
        if names is None:
            return list(self._columns)
        listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
        for name in listed:
            self._resolve(name, expression=True)
        return list(dict.fromkeys(listed))

    def _matching(self, text: str, params: Mapping[str, object] | None) -> Array:
        """Returns the indices of the rows for which a filter is true."""
        return queries.matching(text, params, self._store_for(text), self._history, self._columns)

    def _column(self, name: str, *, expression: bool = False) -> Column:
        name = self._resolve(name, expression)
        if name in NAMES:  # These are not kept, since a runtime may yet write its map of generated code.
            return self._compute(name)
        if name not in self._read:
            self._read[name] = self._compute(name)
        return self._read[name]

    def _compute(self, name: str) -> Column:
        store, history = self._store, self._history
        if name == "host":
            hosts, codes = np.unique(
                [run.machine.host or "" for run in runs_of(history)], return_inverse=True
            )
            codes = codes[store.flat(RUN)] if RUN in store.arrays else codes.repeat(store.length)
            return Column(codes, codes == 0 if hosts[0] == "" else None, hosts.astype(object))
        if name in NAMES:
            self._check_places()
            grouped = ((rows, group_by_name(part, run, name)) for rows, part, run in by_run(store, history))
            return gather(
                store.length, [(rows, Column(index, None, keys)) for rows, (keys, index) in grouped]
            )
        field = find_field(name, store.machine.arch)
        if field and (field.name == "comm" or field.ibs):  # which depend on each run's history or CPU
            parts = [(rows, read_column(part, run, name)) for rows, part, run in by_run(store, history)]
            return gather(store.length, parts)
        if field or name in store.arrays or name == "event":
            return read_column(store, history, name)
        return queries.computed(name, self._store_for(name), history, self._columns)

    def _check_places(self) -> None:
        """Refuses to name the samples' places if they do not tell where they were taken."""
        if not {"callchain", "python_stack"} & self._store.arrays.keys():
            ip = self._column("ip").values
            if self._store.counted and ((ip > 0) & (ip < 2**63)).any():
                self._column("pid")  # an address in user space means nothing without its process

    def _store_for(self, text: str) -> Store:
        """Returns the store, with the implied columns that a filter names."""
        store = self._store
        for name in bare_names(text) & {*IMPLIED} if isinstance(text, str) else ():
            codes, missing, texts = self._column(name)
            assert texts is not None
            store = replace(
                store,
                arrays={**store.arrays, name: codes},
                absent=store.absent if missing is None else {**store.absent, name: missing},
                texts={**store.texts, name: texts.tolist()},
            )
        return store

    def _resolve(self, name: str, expression: bool) -> str:
        """Returns the spelling that a column is read by."""
        if not isinstance(name, str):
            raise UsageError(f"a column is chosen by its name, not by {type(name).__name__}.")
        wanted = name.strip().lower()
        if name in self._columns:
            return name
        if wanted in (*IMPLIED, "event") or (
            wanted in ("count", "overflow") and wanted in self._store.arrays
        ):
            return wanted
        if field := find_field(name, self._store.machine.arch):
            if reason := refusal(self._store, field.name):
                raise UnknownName(reason.replace("\n", ". "))
            return field.name
        for column in (*self._columns, *self._store.texts):
            if column.lower() == wanted and column.replace(".", "_").isidentifier():
                return column
        if label_field(wanted) and (reason := refusal(self._store, wanted)):
            raise UnknownName(reason.replace("\n", ". "))
        if expression and not wanted.isidentifier():
            return name
        near = suggest(shortened(name), (*self._columns, *IMPLIED))
        known = ", ".join(map(printable, self._columns))
        raise UnknownName(f"there is no column {quoted(name)}.{near} The columns are {known}.")
