"""A long run as whole files. Each sample is in exactly one, and their Stats add up to the run's."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from datetime import datetime, timedelta, timezone

from pyperfbpf.fields.store import EventInfo, Machine, Store, concatenate
from pyperfbpf.formats.atomic import check_writable
from pyperfbpf.formats.export import PERF_DATA, check_suffix, export
from pyperfbpf.formats.perfdata.writer import Writer
from pyperfbpf.perf.sideband import Sideband
from pyperfbpf.samples.samples import Samples
from pyperfbpf.samples.stats import Stats
from pyperfbpf.symbols.history.history import History

Description = tuple[EventInfo, Machine, Sequence[str], str | None]

_LATE = 2 * 10**9  # how long after it was taken a sample may still arrive, in nanoseconds


class Rotation:
    """Takes a Writer's place. `profile.parquet` becomes `profile.20250131T120000.000Z.parquet` and so on."""

    def __init__(self, path: str, seconds: float, describe: Callable[[], Description]) -> None:
        self._suffix = check_suffix(path)
        self._stem = path[: -len(self._suffix)]
        check_writable(self._name(datetime.now(timezone.utc)))
        self._seconds, self._describe = seconds, describe
        #: How many files are finished or on their way, and the latest.
        self.files, self.latest = 0, ""
        self._history: History | None = None
        self._writer: Writer | None = None
        self._stores: list[Store] = []
        self._before: Stats | None = None  # the run's, when the present file began
        self._began = datetime.min.replace(tzinfo=timezone.utc)
        self._due = self._newest = self._samples = 0
        # Naming stacks takes a while, and sampling must not wait for it.
        self._exporter = ThreadPoolExecutor(1, "pyperfbpf-export")
        self._export: Future[None] | None = None

    def write(self, store: Store, sideband: Sequence[Sideband], stats: Stats) -> None:
        if self._export and self._export.done():
            self._export.result()
        if self._history is None:
            self._due = time.monotonic_ns()
            self._history = self._begin(store, History(self._describe()[1], live=True), stats)
        self._history.add(sideband)
        self._samples += store.length
        if store.length:
            self._newest = max(self._newest, int(store.flat("time").max()))
        if self._writer:
            self._writer.write(store, sideband, self._share(stats))
        elif store.length:
            self._stores.append(store)
        if (now := time.monotonic_ns()) >= self._due:
            history, self._history = self._history, None  # so that after a failure there is nothing to finish
            self._finish(history, stats)
            # Behind a backlog, the samples still to come are older than the clock says.
            history = history.successor(max((self._newest if store.length else now) - _LATE, 1))
            self._history = self._begin(store, history, stats)

    def close(self, stats: Stats, returncode: int | None = None) -> None:
        try:
            if self._history is not None:
                self._finish(self._history, stats, returncode)
            if self._export:
                self._export.result()
        finally:
            self.abandon()

    def abandon(self) -> None:
        self._history = None
        if self._writer:
            self._writer.abandon()
        self._exporter.shutdown()

    def _begin(self, like: Store, history: History, stats: Stats) -> History:
        interval = max(round(self._seconds * 1e9), 1)
        self._due += ((time.monotonic_ns() - self._due) // interval + 1) * interval
        # A clock that is set back must not bring a name round again.
        self._began = max(datetime.now(timezone.utc), self._began + timedelta(milliseconds=1))
        self._stores, self._samples = [like.take(slice(0, 0))], 0
        if self._suffix == PERF_DATA:
            self._writer = Writer(self._name(self._began), *self._describe())
            self._writer.write(self._stores[0], history.records(), self._share(stats))
        return history

    def _finish(self, history: History, stats: Stats, returncode: int | None = None) -> None:
        share, path = self._share(stats), self._name(self._began)
        if self._writer:
            self._writer.close(share, returncode)
        else:
            if self._export:  # one at a time, which bounds the memory
                self._export.result()
            self._export = self._exporter.submit(self._save, self._stores, history, path, share)
        self._before, self.files, self.latest = stats, self.files + 1, path

    def _save(self, stores: list[Store], history: History, path: str, stats: Stats) -> None:
        _, _, columns, where = self._describe()
        store = concatenate(stores)
        stores.clear()
        store = store.in_time_order()
        export(Samples(store, columns, history), path, stats=stats, where=where)

    def _share(self, stats: Stats) -> Stats:
        """Samples still on their way belong to the file that gets them, so both identities hold for each."""
        before = asdict(self._before) if self._before else {}
        share = {name: n and n - (before.get(name) or 0) for name, n in asdict(stats).items()}
        kept = self._samples + share["lost"]
        seen = kept + share["filtered"] + share["gated"] + share["consumed"]
        return replace(Stats(**share), seen=seen, kept=kept, delivered=self._samples)

    def _name(self, moment: datetime) -> str:
        stamp = f"{moment:%Y%m%dT%H%M%S}.{moment.microsecond // 1000:03}Z"
        return f"{self._stem}{'.' if os.path.basename(self._stem) else ''}{stamp}{self._suffix}"
