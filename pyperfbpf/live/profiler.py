"""Profiler and record."""

from __future__ import annotations

import math
import os
import threading
import time
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyperfbpf.errors import Error, UsageError, notice
from pyperfbpf.fields.store import EventInfo, Machine, Store
from pyperfbpf.live.child import is_readable
from pyperfbpf.live.collector import Batch
from pyperfbpf.live.job import Job
from pyperfbpf.live.options import Keywords, check_options
from pyperfbpf.live.pump import Sink
from pyperfbpf.live.session import Session
from pyperfbpf.live.targets import Process, Target, Thread
from pyperfbpf.live.turns import Turns
from pyperfbpf.live.watchpoint import Watchpoint
from pyperfbpf.recording import Recording
from pyperfbpf.samples.samples import Samples
from pyperfbpf.samples.stats import Stats

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SLICE_SECONDS = 0.025  # of a wait: between two, we pin the files that the target has mapped
_NOTHING = Stats(**dict.fromkeys((field.name for field in fields(Stats)), 0))


class _Remains(NamedTuple):
    unread: Batch
    stats: Stats
    counts: Store | None


class Profiler:
    """Samples one event of a target, by default this process, and keeps what passes the filter.

    period, frequency   one sample every so many events, or so many a second (999 by default)
    where, params       the filter, and values for its $names
    fields              columns beyond ip, pid, tid, time, cpu and period: fields or expressions
    stacks              True or "fp" to follow frame pointers; "dwarf" for code without them
    gate                sample only while this Gate is open
    program             a BPF program that has the last word on what `where` keeps
    count_by            count in the kernel by these expressions, "comm" or "stack", instead of delivering
    signal              send this to the thread of each kept sample
    limit               end after this many kept samples
    output              stream to this perf.data instead of to memory
    buffer_size         bytes of ring for each CPU, rounded up to a power of two
    """

    def __init__(
        self, event: str | Watchpoint, target: Target | None = None, **options: Unpack[Keywords]
    ) -> None:
        self._job = Job(event, Process() if target is None else target, check_options(options))
        self._owner = os.getpid()
        self._turns = Turns()
        self._sink: Sink | None = None
        self._session: Session | None = None
        self._remains: _Remains | None = None
        self._closed = False

    def start(self) -> None:
        """Begins sampling, and starts a Command. After `stop`, resumes."""
        self._own_turns().soon(self._start)

    def stop(self) -> None:
        """Pauses sampling, which makes `stats` exact. The target runs on."""
        self._own_turns().soon(self._stop)

    def close(self) -> None:
        """Stops for good, and ends a Command that still runs. What was not read stays for `recording`."""
        if os.getpid() == self._owner:  # and not a forked child on its way out
            self._turns.soon(self._close)

    def read(self, timeout: float | None = None) -> Samples | None:
        """Waits for samples, in no particular order. Empty on a timeout; None once there will be no more."""
        deadline, turns = _deadline("timeout", timeout), self._own_turns()
        while True:
            if not self._closed:
                is_readable(self._started().drain.ready_fd, min(_SLICE_SECONDS, deadline - time.monotonic()))
            batch = turns.now(self._take_unless_over)
            if batch is None:
                return None
            if batch.store.length or time.monotonic() >= deadline:
                return Samples(batch.store, self._columns, batch.history)

    def recording(self) -> Recording:
        """All the samples that have not been read yet, in time order, with the Stats so far."""
        return self._own_turns().now(self._recording)

    def set_filter(self, where: str | None, params: Mapping[str, object] | None = None) -> None:
        """Each sample is judged by the old filter or by this one. None keeps all. A bad one changes nothing."""
        self._own_turns().soon(lambda: self._set_filter(where, params))

    @property
    def stats(self) -> Stats:
        """The account of every sample so far; exact once stopped."""
        return self._own_turns().anytime(self._stats)

    def fileno(self) -> int:
        """A descriptor for select or poll, readable when `read` would not wait."""
        return self._own_turns().anytime(lambda: self._running().drain.ready_fd)

    def __enter__(self) -> Profiler:
        self.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        try:
            if not failure and self._pid and os.getpid() == self._owner:
                self._wait(None)
        finally:
            self.close()

    def __iter__(self) -> Iterator[Samples]:
        while (batch := self.read()) is not None:
            yield batch

    async def __aiter__(self) -> AsyncIterator[Samples]:
        import asyncio

        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        while (batch := self.read(0)) is not None:
            if len(batch):
                yield batch
            if not self._closed:
                own_copy = os.dup(
                    self.fileno()
                )  # which stays valid, and readable, if we are closed meanwhile
                loop.add_reader(own_copy, ready.set)
                try:
                    await ready.wait()
                finally:
                    loop.remove_reader(own_copy)
                    os.close(own_copy)
                    ready.clear()

    def __repr__(self) -> str:
        return f"<Profiler of {self._job.place.target!r}{', closed' if self._closed else ''}>"

    def _start(self) -> None:
        if self._closed:
            raise UsageError("this Profiler is closed. Make a new one.")
        if self._session:
            self._session.resume()
            return
        self._session = Session(self._job, self._sink or self._open_output())
        self._release = weakref.finalize(self, _release, self._session, self._owner)

    def _stop(self) -> None:
        if self._session and not self._closed:
            self._session.pause()

    def _end(self) -> None:
        if not self._closed:
            self._started().end()

    def _close(self) -> None:
        session, was_closed, self._closed = self._session, self._closed, True
        if session and not was_closed:
            self._release.detach()
            try:
                session.end()
                self._remains = _Remains(*session.finish(), session.counts())
                caveats = session.caveats()
            finally:
                session.close()
            for message in caveats:  # last, since a warning may be set to raise
                notice(message)

    def _set_filter(self, where: str | None, params: Mapping[str, object] | None) -> None:
        (self._running() if self._session or self._closed else self._job).set_filter(where, params)

    def _stats(self) -> Stats:
        if self._remains:
            return self._remains.stats
        return self._running().stats() if self._session else _NOTHING

    def _recording(self) -> Recording:
        batch = self._take()
        counts = self._remains.counts if self._remains else self._started().counts()
        return Recording(
            batch.store.in_time_order(),
            self._columns,
            batch.history,
            stats=self._stats(),
            returncode=self._returncode,
            counts=None if counts is None else Samples(counts, self._job.count_columns, batch.history),
            where=self._job.request.where.text,
        )

    def _wait(self, timeout: float | None) -> bool:
        """Whether sampling ends by itself in that time. It leaves the samples unread."""
        deadline, session = _deadline("duration", timeout), self._started()
        while True:
            self._turns.soon(lambda: None if self._closed else session.collector.catch_up())
            if self._closed or is_readable(
                session.drain.ended_fd, min(_SLICE_SECONDS, deadline - time.monotonic())
            ):
                self._turns.soon(self._end)
                return True
            if time.monotonic() >= deadline:
                return False

    @property
    def _pid(self) -> int | None:
        """A Command's."""
        return self._session.child.pid if self._session and self._session.child else None

    @property
    def _returncode(self) -> int | None:
        return self._session.child.returncode if self._session and self._session.child else None

    @property
    def _was_terminated(self) -> bool:
        return bool(self._session and self._session.child and self._session.child.was_terminated)

    @property
    def _columns(self) -> list[str]:
        return self._job.columns

    def _describe(self) -> tuple[EventInfo, Machine, list[str], str | None]:
        return self._job.describe(), self._job.machine, self._columns, self._job.request.where.text

    def _open_output(self) -> Sink | None:
        if self._job.options.output is None:
            return None
        from pyperfbpf.formats.perfdata.writer import Writer

        return Writer(self._job.options.output, *self._describe(), keep_old=True)

    def _take(self) -> Batch:
        if self._remains:
            unread = self._remains.unread
            self._remains = self._remains._replace(unread=unread.emptied())
            return unread
        session = self._running()
        if session.drain.flush().ended:
            session.end()
        return session.take()

    def _take_unless_over(self) -> Batch | None:
        batch = self._take()
        return batch if batch.store.length or (not self._closed and self._started().running) else None

    def _own_turns(self) -> Turns:
        if os.getpid() != self._owner:
            raise UsageError("this Profiler belongs to the parent process. A forked child must make its own.")
        return self._turns

    def _started(self) -> Session:
        if self._session is None:
            raise UsageError("this Profiler has not been started. Use it in a `with` block, or call start().")
        return self._session

    def _running(self) -> Session:
        if self._closed:
            raise UsageError("this Profiler is closed. Make a new one.")
        return self._started()


def record(
    event: str | Watchpoint, target: Target, *, duration: float | None = None, **options: Unpack[Keywords]
) -> Recording:
    """Samples until the target exits, `duration` seconds pass or `limit` is reached. Takes Profiler's options."""
    _deadline("duration", duration)
    profiler = Profiler(event, target, **options)
    place = profiler._job.place
    caller = place.target._tid == threading.get_native_id() if isinstance(place.target, Thread) else True
    if caller and place.pid == os.getpid() and duration is None and not options.get("limit"):
        raise UsageError(
            "record would wait for its own caller to exit. Give a duration, or use `with Profiler`."
        )
    with profiler:
        profiler._wait(duration)
        profiler.close()
    return profiler.recording()


def _deadline(name: str, seconds: float | None) -> float:
    if seconds is None:
        return math.inf
    if not isinstance(seconds, int | float | np.integer | np.floating) or not seconds >= 0:
        raise UsageError(f"{name} is a number of seconds, 0 or more, not {seconds!r:.60}.")
    return time.monotonic() + float(seconds)


def _release(session: Session, owner: int) -> None:
    """For a Profiler that was never closed."""
    if os.getpid() == owner:
        try:
            session.end()
            with suppress(Error):  # nobody is left to tell
                session.finish()
        finally:
            session.close()
