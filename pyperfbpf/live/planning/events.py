"""The events of a Profiler as users give them, and the source that each stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pyperfbpf.errors import EventError, printable
from pyperfbpf.live.planning.options import Options, check_options
from pyperfbpf.live.sources.call import Call
from pyperfbpf.live.sources.perf_event import PerfEvent
from pyperfbpf.live.sources.scheduler import OffCpu, WallClock
from pyperfbpf.live.sources.source import Source
from pyperfbpf.live.sources.tracepoint import Tracepoint
from pyperfbpf.live.sources.watchpoint import Watchpoint
from pyperfbpf.live.system import probes
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.perf.events import parse_event
from pyperfbpf.perf.spelling import MAX_LENGTH, is_tracepoint, split_events

MOST_EVENTS = 32

_OF_THE_SCHEDULER = {"offcpu": OffCpu, "wallclock": WallClock}


class Event:
    """One of a Profiler's events, with options that replace the Profiler's for this event alone.

    `name` is what the `event` column and `Recording.of` call it. An option that is None is the Profiler's.
    """

    def __init__(
        self,
        event: str | Watchpoint | Call,
        *,
        name: str | None = None,
        period: int | None = None,
        frequency: int | None = None,
        where: str | None = None,
        params: Mapping[str, object] | None = None,
        fields: Iterable[str | Mapping[str, str]] | None = None,
        stacks: bool | str | None = None,
    ) -> None:
        if not isinstance(event, str | Watchpoint | Call):
            raise EventError(
                f"an event is a string, such as 'cpu-clock', a Watchpoint or a Call, not {type(event).__name__}."
            )
        if name is not None and not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise EventError(f"an event's name is a line of text, not {name!r:.60}.")
        if name is not None and len(name) > MAX_LENGTH:
            raise EventError(f"an event's name has at most {MAX_LENGTH:,} characters.")
        options = {"period": period, "frequency": frequency, "where": where, "params": params}
        given = {k: v for k, v in [*options.items(), ("fields", fields), ("stacks", stacks)] if v is not None}
        checked = check_options(given)
        self._event, self._name = event, name and name.strip()
        self._options = {option: getattr(checked, option) for option in given}

    def __repr__(self) -> str:
        shown = {"name": self._name, **self._options} if self._name else self._options
        return f"Event({self._event!r}{''.join(f', {k}={v!r}' for k, v in shown.items() if k != 'params')})"

    def _source(self, subject: Subject, *, several: bool) -> Source:
        """Alone, a watchpoint on a symbol is named after its address. Among others it needs a name from the start."""
        source = _source_of(self._event, subject)
        if self._name or several:
            source.event, source.is_named = replace(source.event, name=self._name or source.event.name), True
        return source

    def _apply(self, shared: Options, source: Source, *, several: bool) -> Options:
        """Among several events, the Profiler's rate is for those that have none of their own."""
        if {"period", "frequency"} & self._options.keys() or (several and source.has_own_rate):
            shared = replace(shared, period=None, frequency=None)
        return replace(shared, **self._options)


#: What a Profiler takes as its first argument.
Events = str | Watchpoint | Call | Event | Sequence[str | Watchpoint | Call | Event]


def list_events(given: Events) -> list[Event]:
    """A string can hold several events with commas between them, as it can for perf."""
    events: list[Event] = []
    items: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    for item in items:
        if isinstance(item, Event):
            events.append(item)
        else:
            events += map(Event, split_events(item)) if isinstance(item, str) else [Event(item)]
    if not 0 < len(events) <= MOST_EVENTS:
        raise EventError(f"a Profiler takes from 1 to {MOST_EVENTS} events, not {len(events):,}.")
    return events


def check_together(sources: Sequence[Source]) -> None:
    names = [source.event.name for source in sources]
    for name in (name for name in names if names.count(name) > 1):
        raise EventError(
            f"two events are called `{printable(name)}`. Tell them apart with pb.Event(..., name=...). A perf "
            "event, unlike a call or a tracepoint, can also take a term, as in page-faults/name=heap/."
        )
    sorts = {(name, s.arguments[name].kind == "number") for s in sources for name in s.columns if s.arguments}
    for name in (name for name, is_number in sorts if (name, not is_number) in sorts):
        raise EventError(
            f"`{name}` is a number for one tracepoint and a string for another. Record them apart."
        )


def _source_of(event: str | Watchpoint | Call, subject: Subject) -> Source:
    if isinstance(event, str) and event.strip().lower().startswith("call:"):
        function, _, binary = event.strip()[len("call:") :].partition("@")
        event = Call(function, binary.strip() or None)
    if not isinstance(event, str):
        probes.require_kernel()
        return event._source(subject)
    text = event.strip()
    name, *suffix = re.split("[:/]", text, maxsplit=1)
    scheduler = _OF_THE_SCHEDULER.get(re.sub("[-_ ]", "", name.lower()))
    if scheduler and suffix:
        raise EventError(
            f"`{printable(name)}` takes no modifiers or terms. Its stacks are always those of user code, and "
            "pb.Event can give it a name or a rate of its own."
        )
    parsed = None if scheduler or is_tracepoint(text) else parse_event(text)
    probes.require_kernel()
    if parsed:
        return PerfEvent.probed(parsed, os.uname().machine)
    return scheduler() if scheduler else Tracepoint(text)
