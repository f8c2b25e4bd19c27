"""A finished run: its samples in time order, and the account of all the others."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pyperfbpf.errors import UsageError
from pyperfbpf.fields.store import Store
from pyperfbpf.privileges import explains_shortage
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

    def where(self, expr: str, params: Mapping[str, object] | None = None) -> Recording:
        """The samples for which a filter is true, as a Recording whose Stats count the others as filtered."""
        if self.counts is not None:
            raise UsageError("`count_by` gives counts, not samples. To filter them, use counts.where().")
        store, stats = super().where(expr, params)._store, self.stats
        dropped = len(self) - store.length
        stats = replace(
            stats,
            kept=None if stats.kept is None else stats.kept - dropped,
            filtered=None if stats.filtered is None else stats.filtered + dropped,
            delivered=stats.delivered - dropped,
            undecided=None if dropped else stats.undecided,
        )
        return Recording(
            store,
            self.columns,
            self._history,
            stats=stats,
            returncode=self.returncode,
            where=f"{self._where}{_line_end(self._where)}, {expr}" if self._where else expr,
            carried=self._carried,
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
            writer.close(self.stats, self.returncode)
        finally:
            writer.abandon()


def _line_end(where: str) -> str:
    """Returns the line break that ends a comment in a filter, so that another condition can follow it."""
    return "\n" if "#" in where else ""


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
    )
