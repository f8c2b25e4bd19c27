"""Profiler and record."""

from __future__ import annotations

import math
import os
import time
import weakref
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyperfbpf.analysis.samples import Samples
from pyperfbpf.bpf.programs import Program
from pyperfbpf.errors import Error, UsageError, notice
from pyperfbpf.fields.store import Store
from pyperfbpf.live.gates.gate import Gate
from pyperfbpf.live.planning.events import Events
from pyperfbpf.live.planning.options import check_options, explains_misspelling
from pyperfbpf.live.planning.plan import check_requests, make_plan
from pyperfbpf.live.runtime.collector import Batch
from pyperfbpf.live.session import Session
from pyperfbpf.live.system import forks, interrupts
from pyperfbpf.live.system.child import is_readable
from pyperfbpf.live.targets.process import Process, Thread
from pyperfbpf.live.targets.several import check_target
from pyperfbpf.live.targets.target import Target
from pyperfbpf.live.turns import Turns
from pyperfbpf.live.windows import Windows
from pyperfbpf.privileges import explains_shortage, require_descriptors
from pyperfbpf.recording import Recording
from pyperfbpf.samples.accounts import Accounts, no_such_event, shared_filter, shares_since, total
from pyperfbpf.samples.stats import Stats

# A wait is made of slices this long. Between two, we pin the files that the target has mapped.
_SLICE_SECONDS = 0.025


class _Remains(NamedTuple):
    """What a closed Profiler still has to give."""

    unread: Batch
    accounts: Accounts
    counts: Store | None


class Profiler:
    """Samples an event, or a list of them, in a target, by default this process, and keeps what passes the filter.

    period, frequency   one sample every so many events, or so many a second (999 by default)
    where, params       the filter, and values for its $names
    fields              columns beyond ip, pid, tid, time, cpu and period: fields or expressions, or a dict
                        that names them, such as {"page": "addr >> 12"}
    stacks              True for whole stacks; "fp" to follow frame pointers; "dwarf" to unwind a copy later;
                        "python" for Python's frames, or "mixed" for those among the native ones
    gate                sample only while this Gate is open
    program             a BPF program that has the last word on what `where` keeps
    count_by            count in the kernel by these expressions, "comm" or "stack", instead of delivering
    signal              send this to the thread of each kept sample
    limit               end after this many kept samples
    output              stream to this perf.data instead of to memory
    buffer_size         bytes of ring for each CPU, rounded up to a power of two
    """

    @interrupts.held
    @explains_shortage
    @explains_misspelling
    def __init__(
        self,
        event: Events,
        target: Target | Sequence[Process | Thread] | None = None,
        *,
        period: int | None = None,
        frequency: int | None = None,
        where: str | None = None,
        params: Mapping[str, object] | None = None,
        fields: Iterable[str | Mapping[str, str]] | None = None,
        stacks: bool | str = False,
        gate: Gate | None = None,
        program: Program | None = None,
        count_by: Iterable[str | Mapping[str, str]] | None = None,
        signal: int | str | None = None,
        limit: int | None = None,
        output: str | os.PathLike[str] | None = None,
        buffer_size: int | None = None,
    ) -> None:
        options = check_options(locals())
        self._target = Process() if target is None else check_target(target)
        require_descriptors(8)  # for the trials and the search for symbols, which take a failure for a no
        self._subject = self._target._subject()
        self._requests = check_requests(event, self._subject, options)
        self._plan = make_plan(self._requests, self._subject)
        for message in (message for sampler in self._plan.samplers for message in sampler.notices):
            notice(message)
        self._owner = forks.Owner()
        self._turns = Turns()
        self._accounted: Accounts = {}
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
        if self._owner:  # A forked child also comes here, on its way out.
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
                return Samples(batch.store, self._plan.columns, batch.history)

    def recording(self) -> Recording:
        """All the samples that have not been read yet, in time order, with their share of the Stats.

        With `count_by` or `output`, the counts or the file hold the whole run so far, and so do the Stats.
        """
        return self._own_turns().now(lambda: self._recording(share=not self._keeps_no_samples))

    def windows(self, seconds: float) -> Windows:
        """A Recording every so many seconds, for `for` or `async for`, until sampling ends or is stopped.

        Each sample is in exactly one of them, and each has its own share of the Stats.
        """
        _deadline("a window", seconds)
        if not seconds:
            raise UsageError(f"a window lasts more than 0 seconds, not {seconds!r}.")
        if self._keeps_no_samples:
            raise UsageError(
                "windows hold samples, which a Profiler with `count_by` or `output` does not keep."
            )
        turns = self._own_turns()
        return Windows(
            float(seconds), self._plan.tick, lambda due: turns.now(lambda: self._advance_window(due=due))
        )

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until the target exits or `limit` is reached, and says whether that came in time.

        The samples stay unread. A timeout of None waits for ever.
        """
        deadline, turns, session = _deadline("timeout", timeout), self._own_turns(), self._started()

        def has_ended() -> bool:
            seconds = min(_SLICE_SECONDS, deadline - time.monotonic())
            return self._closed or is_readable(session.drain.ended_fd, seconds)

        while True:
            turns.soon(lambda: None if self._closed else session.keep_watch())
            if interrupts.let_through(has_ended):
                turns.soon(self._end)
                return True
            if time.monotonic() >= deadline:
                return False

    def set_filter(
        self, where: str | None, params: Mapping[str, object] | None = None, *, event: str | None = None
    ) -> None:
        """Replaces the filter of the event with that name, or of every event. None keeps all samples.

        Each sample is judged by the old filter or by this one. A bad one changes nothing.
        """
        if event is not None and event not in self.events:
            raise no_such_event(event, self.events)
        numbers = [number for number, name in enumerate(self.events) if event in (None, name)]
        self._own_turns().soon(lambda: self._set_filter(numbers, where, params))

    @property
    def stats(self) -> Stats:
        """The account of every sample so far; exact once stopped."""
        return self._own_turns().anytime(lambda: total(self._accounts()))

    @property
    def events(self) -> tuple[str, ...]:
        """The names of its events."""
        if self._session:  # Only now has a watchpoint the address that it is named after.
            return tuple(sampler.blank.events[0].name for sampler in self._session.samplers)
        return tuple(sampler.event.name for sampler in self._plan.samplers)

    @property
    def returncode(self) -> int | None:
        """A Command's exit status once sampling has ended, negative for a signal. Otherwise it is None."""
        return self._session.child.returncode if self._session and self._session.child else None

    def fileno(self) -> int:
        """A descriptor for select or poll, readable when `read` would not wait."""
        return self._own_turns().anytime(lambda: self._running().drain.ready_fd)

    def __enter__(self) -> Profiler:
        try:
            self.start()
        except BaseException:
            if self._session:  # A signal's handler has raised as the start ended, and no __exit__ will come.
                self.close()
            raise
        return self

    @interrupts.held
    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        try:
            if not failure and self._session and self._session.child and self._owner:
                self.wait()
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
                # A copy stays valid, and readable, if we are closed meanwhile.
                own_copy = os.dup(self.fileno())
                loop.add_reader(own_copy, ready.set)
                # The time of threads that stay asleep becomes samples only as we read.
                timer = loop.call_later(_SLICE_SECONDS, ready.set) if self._plan.reports_as_it_goes else None
                try:
                    await ready.wait()
                finally:
                    if timer:
                        timer.cancel()
                    loop.remove_reader(own_copy)
                    os.close(own_copy)
                    ready.clear()

    def __repr__(self) -> str:
        return f"<Profiler of {self._target!r}{', closed' if self._closed else ''}>"

    @property
    def _keeps_no_samples(self) -> bool:
        return bool(self._requests[0].keys) or self._plan.output is not None

    def _start(self) -> None:
        if self._closed:
            raise UsageError("this Profiler is closed. Make a new one.")
        if self._session:
            self._session.resume()
            return
        if (
            crowded := self._plan.is_crowded(self._target._is_crowded(self._subject))
        ) != self._subject.crowded:
            self._plan = make_plan(self._requests, replace(self._subject, crowded=crowded))
            self._subject.crowded = crowded
        self._session = session = Session(self._plan, self._target, self._subject)
        self._release = weakref.finalize(self, forks.here_only(lambda: _release(session)))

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

    def _set_filter(self, numbers: list[int], where: str | None, params: Mapping[str, object] | None) -> None:
        if self._session or self._closed:
            self._running().set_filter(numbers, where, params)
            return
        # Nothing is open yet, so these are new requests, and their routes can still change.
        requests = [
            replace(request, where=request.checker.filter(where, params)) if number in numbers else request
            for number, request in enumerate(self._requests)
        ]
        for request in (requests[number] for number in numbers):
            for remark in request.checker.source.remarks(request.where.tree):
                notice(remark)
        self._plan, self._requests = make_plan(requests, self._subject), requests

    def _accounts(self) -> Accounts:
        if self._remains:
            return self._remains.accounts
        return self._running().accounts() if self._session else {}

    def _recording(self, *, share: bool = False) -> Recording:
        batch = self._take()
        counts = self._remains.counts if self._remains else self._started().counts()
        accounts = whole = self._accounts()
        if share:
            accounts, self._accounted = shares_since(self._accounted, whole, batch.store), whole
        history = self._started().collector.history
        return Recording(
            batch.store.in_time_order(),
            self._plan.columns,
            batch.history,
            stats=total(accounts),
            returncode=self.returncode,
            counts=None if counts is None else Samples(counts, self._plan.count_columns, history),
            where=shared_filter(account.where for account in accounts.values()),
            accounts=accounts,
        )

    def _advance_window(self, *, due: bool) -> tuple[Recording | None, bool]:
        """Gives the present window if it is due or is the last, and says whether it is the last."""
        session = self._started()
        last = self._closed or not session.running or session.drain.has_ended()
        if due or last:
            return self._recording(share=True), last
        session.collector.keep_up()
        return None, False

    def _take(self) -> Batch:
        if self._remains:
            unread = self._remains.unread
            self._remains = self._remains._replace(unread=unread.emptied())
            return unread
        session = self._running()
        if session.drain.has_ended():
            session.end()
        return session.take()

    def _take_unless_over(self) -> Batch | None:
        batch = self._take()
        return batch if batch.store.length or (not self._closed and self._started().running) else None

    def _own_turns(self) -> Turns:
        if not self._owner:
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


@interrupts.held
@explains_misspelling
def record(
    event: Events,
    target: Target | Sequence[Process | Thread],
    *,
    duration: float | None = None,
    period: int | None = None,
    frequency: int | None = None,
    where: str | None = None,
    params: Mapping[str, object] | None = None,
    fields: Iterable[str | Mapping[str, str]] | None = None,
    stacks: bool | str = False,
    gate: Gate | None = None,
    program: Program | None = None,
    count_by: Iterable[str | Mapping[str, str]] | None = None,
    signal: int | str | None = None,
    limit: int | None = None,
    output: str | os.PathLike[str] | None = None,
    buffer_size: int | None = None,
) -> Recording:
    """Samples until the target exits, `duration` seconds pass or `limit` is reached.

    The other options are those of Profiler, whose docstring says what they mean.
    """
    arguments = dict(locals())
    _deadline("duration", arguments.pop("duration"))
    profiler = Profiler(**arguments)
    if profiler._subject.includes_caller() and duration is None and not limit:
        raise UsageError(
            "record would wait for its own caller to exit. Give a duration, or use `with Profiler`."
        )
    with profiler:
        profiler.wait(duration)
        profiler.close()
    return profiler.recording()


def _deadline(name: str, seconds: float | None) -> float:
    if seconds is None:
        return math.inf
    if not isinstance(seconds, int | float | np.integer | np.floating) or not seconds >= 0:
        raise UsageError(f"{name} is a number of seconds, 0 or more, not {seconds!r:.60}.")
    return time.monotonic() + float(seconds)


@interrupts.held
def _release(session: Session) -> None:
    """Cleans up after a Profiler that was never closed."""
    try:
        session.end()
        with suppress(Error):  # Nobody is left to tell.
            session.finish()
    finally:
        session.close()
