"""A long run as whole files. Each sample is in exactly one, and their Stats add up to the run's."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from pyperfbpf.formats.atomic import check_writable
from pyperfbpf.formats.export import PERF_DATA, check_suffix
from pyperfbpf.formats.perfdata.writer import Writer
from pyperfbpf.recording import Recording
from pyperfbpf.samples.accounts import Account, Accounts, merged, total
from pyperfbpf.samples.stats import Stats
from pyperfbpf.symbols.history.excerpt import Excerpt

#: A Profiler's `windows`.
Windows = Callable[[float], Iterable[Recording]]

_STREAMING_SECONDS = 0.05
_LONGEST_DELAY = 10**9  # ns from a sample's time to its arrival in a ring


class Rotation:
    """Saves windows to files. `profile.parquet` becomes `profile.20250131T120000.000Z.parquet` and so on."""

    def __init__(self, path: str, seconds: float) -> None:
        self._suffix = check_suffix(path)
        self._stem, self._seconds = path[: -len(self._suffix)], seconds
        self._began = datetime.min.replace(tzinfo=timezone.utc)
        check_writable(self._next_name())
        #: How many files are finished or on their way, and the latest one's name.
        self.files, self.latest = 0, ""
        self._accounts: Accounts = {}

    def run(self, windows: Windows) -> None:
        """Returns when the windows have run out and the last file is whole."""

        def tallied(seconds: float) -> Iterator[Recording]:
            for window in windows(seconds):
                self._accounts = _continued(self._accounts, window)
                yield window

        (self._stream if self._suffix == PERF_DATA else self._export)(tallied)

    @property
    def stats(self) -> dict[str, Stats]:
        """Each event's, in all the files together."""
        return {name: account.stats for name, account in self._accounts.items()}

    def _export(self, windows: Windows) -> None:
        """Naming stacks takes a while, so another thread does it. One file at a time bounds the memory."""
        with ThreadPoolExecutor(1, "pyperfbpf-export") as exporter:
            saving: Future[None] | None = None
            path = self._next_name()
            for window in windows(self._seconds):
                following = self._next_name()
                if saving:
                    saving.result()
                saving = exporter.submit(window.save, path)
                self.files, self.latest, path = self.files + 1, path, following
                del window
            if saving:
                saving.result()

    def _stream(self, windows: Windows) -> None:
        """Appends short windows to the present file, so that little waits in memory, or is lost to a kill."""
        parts, due = iter(windows(_STREAMING_SECONDS)), time.monotonic()
        while True:
            since, path = time.monotonic_ns() - _LONGEST_DELAY, self._next_name()
            if (part := next(parts, None)) is None:
                return
            due += ((time.monotonic() - due) // self._seconds + 1) * self._seconds
            self.files, self.latest = self.files + 1, path
            store, accounts, excerpt = part._store, dict[str, Account](), Excerpt(since)
            writer, returncode = (
                Writer(self.latest, store.events, store.machine, part.columns, part._where),
                None,
            )
            try:
                while part is not None:
                    accounts = _continued(accounts, part)
                    writer.write(part._store, excerpt.take(part._store, part._history), total(accounts))
                    returncode = part.returncode
                    part = next(parts, None) if time.monotonic() < due else None
            finally:
                writer.close(total(accounts), returncode, accounts)

    def _next_name(self) -> str:
        # A clock that is set back must not bring a name round again.
        moment = self._began = max(datetime.now(timezone.utc), self._began + timedelta(milliseconds=1))
        stamp = f"{moment:%Y%m%dT%H%M%S}.{moment.microsecond // 1000:03}Z"
        return f"{self._stem}{'.' if os.path.basename(self._stem) else ''}{stamp}{self._suffix}"


def _continued(accounts: Accounts, window: Recording) -> dict[str, Account]:
    """Adds a window to those before it. Only the run's last window knows how many overflows were missed."""
    return {
        name: account._replace(stats=replace(account.stats, missed=window._accounts[name].stats.missed))
        for name, account in merged([accounts, window._accounts]).items()
    }
