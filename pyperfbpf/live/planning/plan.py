"""All that a Profiler settles before it opens anything, so that bad input fails before the target starts."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyperfbpf.errors import UnsupportedError
from pyperfbpf.fields.bits import Sample
from pyperfbpf.live.planning.options import Options
from pyperfbpf.live.planning.request import Checker, Request
from pyperfbpf.live.planning.sampler import Conditions, SamplerPlan, plan_sampler, quiet_attr, sample_bits
from pyperfbpf.live.sources.perf_event import PerfEvent
from pyperfbpf.live.sources.source import PREPARED
from pyperfbpf.live.sources.watchpoint import Watchpoint
from pyperfbpf.live.system import probes
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.perf.attr import Attr, Flag
from pyperfbpf.perf.events import parse_event
from pyperfbpf.perf.syscall import sysctl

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

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for sampler in self.samplers for name in sampler.columns))


def check_request(event: str | Watchpoint, subject: Subject, options: Options) -> Request:
    parsed = event if isinstance(event, Watchpoint) else parse_event(event)
    probes.require_kernel()
    if isinstance(parsed, Watchpoint):
        return Checker(parsed._source(subject), subject).request(options)
    return Checker(PerfEvent.probed(parsed, os.uname().machine), subject).request(options)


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
    too_many = subject.crowded and subject.tid is None
    whole_cpus = not subject.whole_machine and (too_many or not request.checker.source.follows_tasks)
    contested = subject.contested and not whole_cpus
    return Conditions(
        os.uname().machine, prepared, whole_cpus, contested, sysctl("max_stack"), subject.whole_machine
    )
