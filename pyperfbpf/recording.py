"""A finished run: its samples in time order, and the account of all the others."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from pyperfbpf.errors import UsageError
from pyperfbpf.fields.store import Store
from pyperfbpf.fields.table import find_field
from pyperfbpf.privileges import explains_shortage
from pyperfbpf.samples.accounts import Accounts, narrowed, one_event, unknown_stats
from pyperfbpf.samples.samples import Samples
from pyperfbpf.samples.stats import Stats
from pyperfbpf.symbols.history.history import History


class Recording(Samples):
    """The samples of a finished run, in time order, with `stats` that account for those that were not kept.

    `pb.record`, `Profiler.recording` and `pb.load` return one. It is read like any `Samples`, and it can also
    be saved.
    """

    def __init__(
        self,
        store: Store,
        columns: Sequence[str],
        history: History,
        *,
        stats: Stats,
        returncode: int | None = None,
        counts: Samples | None = None,
        where: str | None = None,
        carried: Mapping[int, bytes] | None = None,
        accounts: Accounts | None = None,
    ) -> None:
        super().__init__(store, columns, history)
        #: How many samples were kept, and why the others were not.
        self.stats = stats
        #: A Command's exit status, negative for a signal; otherwise None.
        self.returncode = returncode
        #: With `count_by`: a column for each key, and `count` and `period`. Otherwise None.
        self.counts = counts
        self._where = where
        self._carried = carried
        self._accounts = accounts or {}

    @property
    def events(self) -> tuple[str, ...]:
        """The names of its events."""
        return tuple(dict.fromkeys(event.name for event in self._store.events))

    def of(self, name: str) -> Recording:
        """One event's samples, as a Recording with that event's own Stats and columns."""
        account = self._accounts.get(name) if isinstance(name, str) else None
        store = one_event(self._store, name, account.columns if account else ())
        if store is self._store:
            return self
        stats = account.stats if account else unknown_stats(self.stats, store.length)
        if (
            len(self) == self.stats.delivered
        ):  # Otherwise the samples went to a file, and none were dropped here.
            stats = narrowed(stats, store.length)
        counts = self.counts
        if counts is not None:
            keys = [column for column in counts.columns if column != "event"]
            counts = Samples(one_event(counts._store, name, keys), keys, self._history)
        gone = {"event", *(self._store.arrays.keys() - store.arrays.keys())}
        columns = [c for c in self.columns if not gone & {*(f.stored if (f := find_field(c)) else (c,))}]
        foreign = {c for other in self._accounts.values() for c in other.columns} - {
            *(account.columns if account else ())
        }
        return Recording(
            store,
            [column for column in columns if column not in foreign],
            self._history,
            stats=stats,
            returncode=self.returncode,
            counts=counts,
            where=account.where if account else self._where,
            carried=self._carried,
            accounts={name: account} if account else None,
        )

    def where(self, expr: str, params: Mapping[str, object] | None = None) -> Recording:
        """The samples for which a filter is true, as a Recording whose Stats count the others as filtered."""
        if self.counts is not None:
            raise UsageError("`count_by` gives counts, not samples. To filter them, use counts.where().")
        store = super().where(expr, params)._store
        return Recording(
            store,
            self.columns,
            self._history,
            stats=narrowed(self.stats, self.stats.delivered - len(self) + store.length),
            returncode=self.returncode,
            where=_both(self._where, expr),
            carried=self._carried,
            accounts={n: a._replace(where=_both(a.where, expr)) for n, a in self._accounts.items()},
        )

    def top(self, by: str, n: int | None = None, weight: str | None = "period") -> list[tuple[Any, int]]:
        """`(key, total)` pairs, largest first, as for any Samples. With `count_by`, those of the counts."""
        return super().top(by, n, weight) if self.counts is None else self.counts.top(by, n, weight)

    @explains_shortage
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the format that the suffix names: .data (perf.data), .pb.gz, .folded, .html or .parquet.

        Only .data can be loaded again. With `count_by` the counts are saved, to any format but .data.
        An older file is replaced once the new one is whole.
        """
        from pyperfbpf.formats.export import PERF_DATA, check_suffix, export

        path = _file_name(path)
        if check_suffix(path) != PERF_DATA:
            export(self if self.counts is None else self.counts, path, stats=self.stats, where=self._where)
        elif self.counts is not None:
            raise UsageError(
                "perf.data holds samples, and `count_by` gives counts. "
                "Save them as .parquet, .html, .pb.gz or .folded."
            )
        else:
            self._save_perf_data(path)

    def _save_perf_data(self, path: str | os.PathLike[str]) -> None:
        from pyperfbpf.formats.perfdata.writer import Writer

        store, history = self._store, self._history
        writer = Writer(
            path,
            store.events,
            store.machine,
            self.columns,
            self._where,
            whole=True,
            carried=self._carried,
            recorded=history.written,
        )
        try:
            writer.write(store, history.records(), self.stats)
            writer.close(self.stats, self.returncode, self._accounts)
        finally:
            writer.abandon()


def _both(first: str | None, second: str) -> str:
    """Joins two filters. If the first has a comment, a line break must end that."""
    line_end = "\n" if first and "#" in first else ""
    return f"{first}{line_end}, {second}" if first else second


def _file_name(path: object) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise UsageError(f"a file is named by a string or a path, not by {type(path).__name__}")
    if "\0" in (name := os.fsdecode(path)):
        raise UsageError("a file's name cannot hold a NUL byte")
    return name


@explains_shortage
def load(path: str | os.PathLike[str]) -> Recording:
    """Opens a perf.data, ours or perf's; "-" is standard input. The `event` column names each sample's event.

    A file that is cut off gives its whole samples and a warning; a wrong or corrupt one, a FormatError.
    """
    from pyperfbpf.formats.perfdata.reader import read

    _file_name(path)
    file = read(path)
    return Recording(
        file.store,
        file.columns,
        file.history,
        stats=file.stats,
        returncode=file.returncode,
        where=file.where,
        carried=file.carried,
        accounts=file.accounts,
    )
