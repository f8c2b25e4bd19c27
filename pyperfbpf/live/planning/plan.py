"""All that a Profiler settles before it opens anything, so that bad input fails before the target starts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pyperfbpf.caching import cached_property
from pyperfbpf.errors import Error, FilterError, UnsupportedError, UsageError, printable
from pyperfbpf.fields.bits import Sample
from pyperfbpf.live.planning.events import Events, check_together, list_events
from pyperfbpf.live.planning.options import Options
from pyperfbpf.live.planning.request import Checker, Request
from pyperfbpf.live.planning.sampler import Conditions, SamplerPlan, plan_sampler, quiet_attr, sample_bits
from pyperfbpf.live.sources.source import PREPARED, Source
from pyperfbpf.live.system import probes
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.perf.attr import Attr, Flag
from pyperfbpf.perf.syscall import sysctl

TICK_SECONDS = 0.05
_SLOW_HERTZ = 1000
_SIDEBAND = (
    Flag.MMAP | Flag.MMAP2 | Flag.BUILD_ID | Flag.COMM | Flag.COMM_EXEC | Flag.TASK | Flag.SAMPLE_ID_ALL
)


@dataclass(frozen=True)
class Plan:
    """A plan for each event, and what they share. A Session carries it out, and never changes it."""

    samplers: tuple[SamplerPlan, ...]
    #: The plans to use instead if threads turn out to be born as we attach, or why there can be none.
    if_contested: tuple[SamplerPlan, ...] | str
    #: The event that reports mappings, names, births and deaths.
    sideband: Attr
    buffer_size: int | None
    output: str | os.PathLike[str] | None

    @cached_property
    def columns(self) -> Sequence[str]:
        return self._listed(name for sampler in self.samplers for name in sampler.columns)

    @property
    def count_columns(self) -> list[str]:
        return self._listed(self.samplers[0].count_columns)

    @property
    def reports_as_it_goes(self) -> bool:
        return any(sampler.source.reports_as_it_goes for sampler in self.samplers)

    @property
    def tick(self) -> float:
        """The seconds between two looks of our Python threads. Each look takes the GIL from the application.

        They can be rare if samples come slowly and need few native names, whose files we would hurry to pin.
        """
        unhurried = self.output is None and all(
            sampler.sends_python_names and not sampler.action.mixed and _is_slow_clock(sampler)
            for sampler in self.samplers
        )
        return 0.25 if unhurried else TICK_SECONDS

    def is_crowded(self, has_many_threads: bool) -> bool:
        """Whether the target's threads get no events of their own, not even for the side band.

        Any such event makes each switch of its thread slower, by more than the scheduler's hooks do.
        """
        sources = [sampler.source for sampler in self.samplers]
        if any(source.needs_tasks for source in sources):
            return False
        on_cpus = all(sampler.conditions.whole_cpus for sampler in self.samplers)
        return has_many_threads or (on_cpus and any(source.sees_waits for source in sources))

    def _listed(self, names: Iterable[str]) -> list[str]:
        return [*dict.fromkeys(names), *(["event"] if len(self.samplers) > 1 else [])]


def _is_slow_clock(plan: SamplerPlan) -> bool:
    attr = plan.described
    hertz = attr.period if attr.flags & Flag.FREQ else 10**9 / attr.period
    is_clock = plan.source.reports_as_it_goes if plan.source.is_hook else plan.event.kind == "clock"
    return is_clock and hertz <= _SLOW_HERTZ


def check_requests(given: Events, subject: Subject, options: Options) -> list[Request]:
    events = list_events(given)
    sources = [event._source(subject, several=len(events) > 1) for event in events]
    check_together(sources)
    requests, refusals = [], []
    for event, source in zip(events, sources, strict=True):
        try:
            requests.append(_request(source, subject, event._apply(options, source, several=len(events) > 1)))
        except FilterError as error:
            refusals.append((error, source, options.where is not None and "where" not in event._options))
    if refusals:
        refusal, source, is_shared = refusals[0]
        if not requests:
            raise refusal
        # What is wrong for this event may well suit another, so the message must say which one it is about.
        hint = f"That is so for the event {printable(source.event.name)}."
        if is_shared:
            hint += " This filter is for every event. Give it to one alone with pb.Event(event, where=...)."
        raise FilterError(f"{refusal}\n{hint}", refusal.position) from None
    for name in {name for request in requests for name in request.signed}:
        if any(name in (r.columns.keys() | r.keys.keys()) - r.signed for r in requests):
            raise UsageError(
                f"`{name}` is signed for one event and unsigned for another. Give them two names."
            )
    return requests


def _request(source: Source, subject: Subject, options: Options) -> Request:
    """How precise `:P` can be depends on the period and the fields, so the very attributes of the plan are tried.

    If none opens, the first is kept, and opening it explains why.
    """
    first = Checker(source, subject).request(options)
    others = source.less_precise()
    for candidate in (source, *others) if others else ():
        with suppress(Error):  # A less precise event may lack a field.
            request = first if candidate is source else Checker(candidate, subject).request(options)
            planned = plan_sampler(request, _conditions(request, subject))
            if probes.opens(planned.event, 0 if candidate.follows_tasks else -1):
                return request
    return first


def make_plan(requests: Sequence[Request], subject: Subject) -> Plan:
    each = [(request, _conditions(request, subject)) for request in requests]
    samplers = tuple(plan_sampler(request, conditions) for request, conditions in each)
    if_contested: tuple[SamplerPlan, ...] | str
    try:
        if_contested = tuple(plan_sampler(r, replace(c, contested=not c.whole_cpus)) for r, c in each)
    except UnsupportedError as error:
        if_contested = str(error)
    data = Flag.MMAP_DATA if any(sampler.needs_data_mappings for sampler in samplers) else 0
    sideband = quiet_attr(sample_type=Sample.TID | Sample.TIME, flags=_SIDEBAND | data)
    return Plan(samplers, if_contested, sideband, requests[0].options.buffer_size, requests[0].options.output)


def _conditions(request: Request, subject: Subject) -> Conditions:
    # Probing takes a moment, so it waits until the answer matters.
    prepared = not sample_bits(request.columns) & PREPARED or probes.behaviour().prepared_sample
    too_many = subject.crowded and not subject.few_threads
    whole_cpus = not subject.whole_machine and (too_many or not request.checker.source.follows_tasks)
    contested = subject.contested and not whole_cpus
    return Conditions(
        os.uname().machine, prepared, whole_cpus, contested, sysctl("max_stack"), subject.whole_machine
    )
