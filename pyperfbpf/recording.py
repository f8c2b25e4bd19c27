"""A finished run: its samples in time order, and the account of all the others."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pyperfbpf.errors import UsageError
from pyperfbpf.fields.store import Store
from pyperfbpf.formats.perfdata.columns import sort_by_time
from pyperfbpf.samples.samples import Samples
from pyperfbpf.samples.stats import Stats
from pyperfbpf.symbols.history import History


class Recording(Samples):
    """Samples in time order. `pb.record`, `Profiler.recording` and `pb.load` make them."""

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
        arrays, absent = dict(store.arrays), dict(store.absent)
        sort_by_time(arrays, absent)
        super().__init__(replace(store, arrays=arrays, absent=absent), columns, history)
        #: Who was kept, and why the others were not.
        self.stats = stats
        #: A Command's exit status, negative for a signal; otherwise None.
        self.returncode = returncode
        #: With `count_by`: a column for each key, and `count` and `period`. Otherwise None.
        self.counts = counts
        self._where = where
        self._carried = carried

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the format that the suffix names: .data (perf.data), .pb.gz, .folded, .html or .parquet.

        Only .data can be loaded again. With `count_by` the counts are saved, to any format but .data.
        An older file is replaced once the new one is whole.
        """
        from pyperfbpf.formats.export import PERF_DATA, check_suffix, export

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


def load(path: str | os.PathLike[str]) -> Recording:
    """Opens a perf.data, ours or perf's; "-" is standard input. The `event` column names each sample's event.

    A file that is cut off gives its whole samples and a warning; a wrong or corrupt one, a FormatError.
    """
    from pyperfbpf.formats.perfdata.reader import read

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
