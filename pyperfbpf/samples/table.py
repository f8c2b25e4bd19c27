"""Finds a column by its name, however that is spelled."""

from __future__ import annotations

from collections.abc import Sequence

from pyperfbpf.errors import UnknownName, UsageError, printable, suggest
from pyperfbpf.fields.store import Store
from pyperfbpf.fields.table import find_field
from pyperfbpf.filters.labels import label_field
from pyperfbpf.filters.source import quoted, shortened
from pyperfbpf.samples.columns import Column, read_column
from pyperfbpf.samples.offline import mark_incidental, refusal
from pyperfbpf.symbols.history.history import History


class Table:
    """What is behind a Samples: the recorded arrays, the history that names their addresses, and the names of
    the columns that the user asked for. Each column is computed when it is first read, and then kept."""

    def __init__(self, store: Store, names: Sequence[str], history: History) -> None:
        self.store = mark_incidental(store, names) if store.counted else store
        self.names = tuple(dict.fromkeys(names))
        self.history = history
        self._read: dict[str, Column] = {}

    def column(self, name: str, *, expression: bool = False) -> Column:
        if not isinstance(name, str):
            raise UsageError(
                f"a column is chosen by name, not by {type(name).__name__}. To choose samples, use where()."
            )
        name = self._resolve(name, expression)
        if name not in self._read:
            self._read[name] = read_column(self.store, self.history, self.names, name)
        return self._read[name]

    def _resolve(self, name: str, expression: bool) -> str:
        """The spelling that a column is read by."""
        wanted = name.strip().lower()
        if name in self.names:
            return name
        for stored in self.store.texts:
            if stored.lower() == wanted:
                return stored
        if wanted == "event" or (wanted in ("count", "overflow") and wanted in self.store.arrays):
            return wanted
        if field := find_field(name, self.store.machine.arch):
            if reason := refusal(self.store, field.name):
                raise UnknownName(reason.replace("\n", ". "))
            return field.name
        if label_field(wanted) and (reason := refusal(self.store, wanted)):
            raise UnknownName(reason.replace("\n", ". "))
        if expression and not wanted.isidentifier():
            return name
        near = suggest(shortened(name), (*self.names, *(("symbol", "module") if expression else ())))
        known = ", ".join(map(printable, self.names))
        raise UnknownName(f"there is no column {quoted(name)}.{near} The columns are {known}.")
