"""How to sample one event: its attributes, its route and its payload. Nothing here touches the kernel."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from pyperfbpf._native import lib
from pyperfbpf.bpf.programs import Program
from pyperfbpf.errors import UnsupportedError, UsageError, printable
from pyperfbpf.fields.bits import Sample
from pyperfbpf.fields.table import FIELDS, REGISTERS
from pyperfbpf.filters import tree
from pyperfbpf.filters.kernel.program import LENT_STACKS, Action, Route
from pyperfbpf.live.gates.gate import Gate
from pyperfbpf.live.planning.options import Options
from pyperfbpf.live.planning.request import DEFAULT_COLUMNS, Checker, Filter, Request, mapping_globs
from pyperfbpf.live.sources.source import PREPARED, Source
from pyperfbpf.perf.attr import BPF_OUTPUT, DUMMY, LEVELS, Attr, Flag, Type
from pyperfbpf.perf.events import Event, Variant
from pyperfbpf.perf.syscall import FORMAT_LOST, FORMAT_TIMES

_SECTIONS = ("raw", "branches", "callchain")
_WITH_PYTHON = ("python", "mixed")
_OF_THE_OUTPUT_EVENT = ("ip", "pid", "tid", "cpu", "misc")
_MAX_SLOTS = 64
_STACK_COPY = 32 << 10
_DEEPEST = (1 << 16) - 1  # that an attr can state
_ANY_BRANCH = 1 << 3
_GATE_OF_OTHERS = (
    "wall-clock asks the gate about a wait only as that ends or is read, so it misses what other threads did to the "
    "gate meanwhile. To time a phase of all threads exactly, call the Profiler's start() and stop() instead."
)
_IBS_BY_FRAME_POINTER = (
    "before Linux 6.3, stacks of IBS with `phys_addr` or a page size follow frame pointers. For whole stacks, ask "
    "for `ibs.phys_addr` or `ibs.page_size` instead."
)


@dataclass(frozen=True)
class Conditions:
    """What the kernel, the machine and the target impose on one event's plan."""

    arch: str
    #: The kernel prepares a sample before the program runs.
    prepared: bool = True
    #: Events on whole CPUs stand in for events on the target's threads.
    whole_cpus: bool = False
    #: Threads are being born as we attach, so one may get the event twice.
    contested: bool = False
    #: The kernel's limit on the frames of a call chain.
    max_stack: int = lib.PPB_MAX_FRAMES
    #: The target is all that runs on some CPUs, or in a cgroup.
    whole_machine: bool = False


@dataclass(frozen=True)
class SamplerPlan:
    """All that a Sampler needs to know. The runtime reads this, and never the user's options."""

    checker: Checker
    conditions: Conditions
    #: The sampling event. Each variant's attr lacks only the target's flags.
    event: Event
    #: The event as a recording tells it, however its samples travelled.
    described: Attr
    #: The event whose records the ring holds.
    carrier: Attr
    where: Filter
    action: Action
    #: The columns of the samples, and those of the counts.
    columns: tuple[str, ...]
    count_columns: tuple[str, ...]
    #: The named expressions among them that are signed.
    signed: frozenset[str]
    program: Program | None
    gate: Gate | None
    #: How many samples to keep at most, or 0 for all.
    limit: int
    #: The privilege levels that the dispatcher excludes, since the PMU cannot.
    excluded: int
    #: The globs of each `mapping()` in the columns and keys.
    mappings: frozenset[str]
    #: Whether naming its values takes the mappings of data, as well as those of code.
    needs_data_mappings: bool
    notices: tuple[str, ...]

    @property
    def source(self) -> Source:
        return self.checker.source

    @property
    def picks_members(self) -> bool:
        """Whether its program runs for more threads than the target's, and so must pick those out."""
        return self.conditions.whole_cpus or (self.source.is_hook and not self.conditions.whole_machine)

    @property
    def copies_stacks(self) -> bool:
        return bool(self.carrier.sample_type & Sample.STACK_USER)

    @property
    def sends_python_names(self) -> bool:
        return "python_stack" in self.action.sections

    def later_filter(self, text: str | None, params: Mapping[str, object] | None) -> Filter:
        """Checks a filter that is to replace the first, and so must make do with the event as it was opened."""
        own, attr = self.source.own_fields, self.event.variants[0].attr
        asked = self.carrier.sample_type if self.action.route is Route.PLAIN else 0
        late = (Sample.CALLCHAIN | Sample.TIME) & asked & ~own
        return self.checker.filter(text, params, own & ~attr.sample_type, late)


def quiet_attr(config: int = DUMMY, sample_type: int = 0, flags: int = 0) -> Attr:
    """A software event on our clock."""
    return Attr(
        Type.SOFTWARE,
        config,
        1,
        sample_type,
        FORMAT_LOST,
        flags | Flag.USE_CLOCKID,
        clockid=time.CLOCK_MONOTONIC,
    )


def plan_sampler(request: Request, conditions: Conditions) -> SamplerPlan:
    source, options = request.checker.source, request.options
    if source.is_exact and options.stacks == "dwarf":
        # The kernel would pair the measured ip with the later interrupt's other registers. Our own unwinder takes
        # them all from the interrupt, and copies the stack wherever it lacks a rule.
        options = replace(options, stacks="auto")
        request = replace(request, options=options)
    event, own = source.event, source.own_fields
    stored = {} if request.keys else _stored(request.columns, source)
    trees = [request.where.tree, *request.keys.values(), *request.columns.values()]
    needed = sample_bits([*request.columns, *request.keys, *(n for t in trees for n in fields_read(t))])
    lends_stack = options.program is not None and LENT_STACKS in options.program._object.maps
    needed |= Sample.CALLCHAIN if lends_stack else 0
    route = _route(request, conditions, stored)
    walks = options.stacks != "fp"
    sends_walk = walks and options.stacks != "dwarf" and "callchain" in stored
    number, is_frequency, notices = source.rate(options.period, options.frequency)
    notices += tuple(source.remarks(request.where.tree))
    if source.reports_as_it_goes and options.gate and options.gate._scope in ("all", "cpu"):
        notices += (_GATE_OF_OTHERS,)
    if sends_walk and route is Route.PLAIN:
        # There is no payload to send it in, so the stack is copied instead. IBS has no registers to go with that.
        options, sends_walk = replace(options, stacks="fp" if event.ibs else "dwarf"), False
        walks, notices = not event.ibs, notices + ((_IBS_BY_FRAME_POINTER,) if event.ibs else ())
    rate = replace(quiet_attr(flags=Flag.FREQ if is_frequency else 0), period=number)

    described = _with_columns(rate, stored, options, conditions.arch)
    if route is Route.PLAIN:
        sampling = replace(described, sample_type=described.sample_type | needed & own)
    else:
        # Asking for the period of an event with a fixed one makes a software event overflow every time.
        for_program = (
            sample_bits(request.columns) & ~(Sample.PERIOD | Sample.CALLCHAIN) if options.program else 0
        )
        sampling = replace(rate, sample_type=needed & own | for_program)
    registers = _register_mask([*request.columns, *(n for t in trees for n in fields_read(t))])
    if sampling.sample_type & Sample.REGS_INTR:
        sampling = replace(sampling, sample_regs_intr=registers)
    if event.ibs and sampling.sample_type & Sample.DATA_PAGE_SIZE:
        # The kernel finds the page by the address, which this driver gives only when asked for it by name.
        sampling = replace(sampling, sample_type=sampling.sample_type | Sample.ADDR)
    if source.is_exact and not event.ibs:
        sampling = _for_pebs(sampling, described)
    if walks and sampling.sample_type & Sample.CALLCHAIN and not options.program:
        sampling = replace(sampling, flags=sampling.flags | Flag.EXCLUDE_CALLCHAIN_USER)
    if sampling.sample_type & Sample.BRANCH_STACK:
        sampling = replace(sampling, branch_sample_type=_ANY_BRANCH)
        described = replace(described, branch_sample_type=_ANY_BRANCH)

    action = Action(
        route,
        program=bool(options.program),
        limit=bool(options.limit),
        signal=options.signal,
        walks=walks,
        lends_stack=lends_stack,
    )
    late = not own & Sample.CALLCHAIN and not sends_walk
    carrier = sampling if route is Route.PLAIN else _output_attr(described, late=late)
    if source.sees_waits:
        carrier = replace(carrier, sample_type=Sample.RAW)
    if route is Route.COUNT:
        action = _counting(action, request.keys)
    elif route is Route.OUTPUT:
        action = _delivering(action, stored, carrier)
    if sends_walk:
        action = replace(action, sections=(*action.sections, "stack_copy"))
    if options.stacks in _WITH_PYTHON:
        action = replace(action, sections=(*action.sections, "python_stack"), mixed=options.stacks == "mixed")

    if len(action.labels) > lib.PPB_LABEL_COLUMNS:
        raise UsageError(f"a sample can carry {lib.PPB_LABEL_COLUMNS} labels, not {len(action.labels)}.")
    action = replace(action, task_gate=options.gate._task_id if options.gate else 0)

    # Readers tell a truncated stack by its depth. One that passes through the program has its limit too.
    depth = min(conditions.max_stack, lib.PPB_MAX_FRAMES if "callchain" in action.sections else _DEEPEST)
    if sends_walk or (walks and "stack" in request.keys):
        depth = lib.PPB_STACK_WORDS  # No stack of ours is this deep: a marker says that one is truncated.
    if depth != lib.PPB_MAX_FRAMES:
        described = replace(described, sample_max_stack=depth)

    first = event.variants[0].attr
    variants = tuple(_variant(variant, sampling, event) for variant in event.variants)
    no_addresses = {*action.labels, *(source.columns if source.sees_waits else ())}
    columns, keys = (names.keys() - no_addresses for names in (request.columns, request.keys))
    plain = columns <= {*DEFAULT_COLUMNS, "stack"} and keys <= {"comm", "stack"}
    return SamplerPlan(
        checker=request.checker,
        conditions=conditions,
        event=replace(event, variants=variants),
        described=_combine(first, described),
        carrier=carrier,
        where=request.where,
        action=action,
        columns=DEFAULT_COLUMNS if request.keys else tuple(request.columns),
        count_columns=(*request.keys, "count", "period", "overflow"),
        signed=request.signed,
        program=options.program,
        gate=options.gate,
        limit=options.limit or 0,
        excluded=first.flags & LEVELS if event.ibs else 0,
        mappings=mapping_globs(trees[1:]),
        needs_data_mappings=bool(mapping_globs(trees)) or not plain,
        notices=notices,
    )


def fields_read(node: tree.Node | None) -> Iterator[str]:
    for part in tree.walk(node) if node else ():
        if isinstance(part, tree.Read):
            yield part.name
        elif isinstance(part, tree.Load):
            yield part.space
        elif isinstance(part, tree.Has):
            yield "stack" if part.sequence == "stack" else "branches"
        elif isinstance(part, tree.CommIn):
            yield "comm"


def sample_bits(names: Iterable[str]) -> Sample:
    bits = Sample(0)
    for name in names:
        bits |= FIELDS[name].sample if name in FIELDS else 0
    return bits


def _stored(columns: Mapping[str, tree.Value | None], source: Source) -> dict[str, tree.Value]:
    """The arrays that the columns come from, and how the kernel would read each."""
    stored: dict[str, tree.Value] = {}
    for name, value in columns.items():
        arrays = ("raw",) if name in source.arguments else () if value else FIELDS[name].stored
        stored |= (
            {array: tree.Read(array) for array in arrays} if arrays else {name: value or tree.Read(name)}
        )
    if source.sees_waits:  # An iterator has no output event to supply this.
        stored["misc"] = tree.Read("misc")
    if len(stored) > _MAX_SLOTS:
        raise UsageError(f"a sample can carry {_MAX_SLOTS} values, and these fields need {len(stored)}.")
    return stored


def _route(request: Request, conditions: Conditions, stored: Mapping[str, tree.Value]) -> Route:
    event, options = request.checker.source.event, request.options
    if request.keys:
        return Route.COUNT
    only_ours = [n for n in stored if n not in ("misc", "callchain") and not sample_bits([n])]
    if sample_bits(stored) & PREPARED and not conditions.prepared:
        # These columns can only come in the sampling event's own record.
        late = {"time", "stack"} & {*fields_read(request.where.tree)} & request.columns.keys()
        clashes = [*only_ours, *late, *(["program"] if options.program else [])]
        clashes += [f'stacks="{options.stacks}"'] if options.stacks in _WITH_PYTHON else []
        if clashes or conditions.contested:
            other = f"`{printable(clashes[0])}`" if clashes else "a target that keeps starting threads"
            raise UnsupportedError(f"`phys_addr` or a page size together with {other} needs Linux 6.3.")
        return Route.PLAIN
    stand_in = conditions.whole_cpus or (event.ibs and event.variants[0].attr.flags & LEVELS)
    rejects = (
        request.checker.source.is_hook
        or request.where.tree
        or options.gate
        or options.program
        or stand_in
        or conditions.contested
    )
    sends_walk = "callchain" in stored and options.stacks not in ("fp", "dwarf")
    return Route.OUTPUT if rejects or only_ours or sends_walk else Route.PLAIN


def _with_columns(attr: Attr, stored: Mapping[str, tree.Value], options: Options, arch: str) -> Attr:
    bits = sample_bits(stored) & ~Sample.PERIOD | (Sample.PERIOD if attr.flags & Flag.FREQ else 0)
    attr = replace(
        attr,
        sample_type=bits | (Sample.CALLCHAIN if "callchain" in stored else 0),
        sample_regs_intr=_register_mask(stored),
    )
    if options.stacks != "dwarf":
        return attr
    return replace(
        attr,
        sample_type=attr.sample_type | Sample.REGS_USER | Sample.STACK_USER,
        flags=attr.flags | Flag.EXCLUDE_CALLCHAIN_USER,
        sample_regs_user=sum(
            1 << i for i, name in REGISTERS[arch].items() if name not in ("flags", "cs", "ss")
        ),
        sample_stack_user=_STACK_COPY,
    )


def _for_pebs(sampling: Attr, described: Attr) -> Attr:
    """Undoes two savings that Intel's driver makes for an event that asks for as little as ours."""
    # With a fixed period it would buffer records, and run the program for only the last of each batch. It
    # cannot if each needs a time on our clock (intel_pmu_large_pebs_flags).
    bits = 0 if sampling.flags & Flag.FREQ else Sample.TIME
    # It would pair the instruction's address with the registers of the later interrupt, which do not unwind.
    registers = sampling.sample_regs_intr | described.sample_regs_user
    bits |= Sample.REGS_INTR if registers else 0
    return replace(sampling, sample_type=sampling.sample_type | bits, sample_regs_intr=registers)


def _register_mask(names: Iterable[str]) -> int:
    return sum(
        {1 << FIELDS[name].argument for name in names if name in FIELDS and FIELDS[name].reader == "reg"}
    )


def _output_attr(described: Attr, *, late: bool) -> Attr:
    """`late` says that the call chain can wait for the verdict."""
    stacks = Sample.REGS_USER | Sample.STACK_USER | (Sample.CALLCHAIN if late else 0)
    bits = Sample.IP | Sample.TID | Sample.CPU | Sample.RAW | described.sample_type & stacks
    return replace(
        quiet_attr(BPF_OUTPUT, bits, described.flags & Flag.EXCLUDE_CALLCHAIN_USER),
        sample_regs_user=described.sample_regs_user,
        sample_stack_user=described.sample_stack_user,
    )


def _delivering(action: Action, stored: Mapping[str, tree.Value], carrier: Attr) -> Action:
    carried = {"callchain"} if carrier.sample_type & Sample.CALLCHAIN else set()
    carried.update(_OF_THE_OUTPUT_EVENT if carrier.sample_type & Sample.IP else ())
    return replace(
        action,
        slots={name: value for name, value in stored.items() if name not in {*carried, *_SECTIONS}},
        sections=tuple(name for name in _SECTIONS if name in stored and name not in carried),
    )


def _counting(action: Action, keys: Mapping[str, tree.Value | None]) -> Action:
    slots = {name: value or tree.Read(name) for name, value in keys.items() if name != "stack"}
    if "stack" not in keys:
        return replace(action, slots=slots)
    # The same addresses are another stack in another process, or after an exec. The word for the exec
    # also gets a hash of the files that the addresses are in.
    owner = {"pid": tree.Read("pid"), "exec_id": tree.Read("exec_id")}
    return replace(action, slots=slots | owner, sections=("callchain",))


def _combine(what: Attr, how: Attr) -> Attr:
    return replace(
        how,
        **{
            name: getattr(what, name)
            for name in ("type", "config", "config1", "config2", "config3", "bp_type")
        },
        precise=what.precise,
        flags=what.flags | how.flags,
    )


def _variant(variant: Variant, sampling: Attr, event: Event) -> Variant:
    attr = _combine(variant.attr, sampling)
    if event.kind == "hardware":  # It may have to take turns with others.
        attr = replace(attr, read_format=attr.read_format | FORMAT_TIMES)
    if event.ibs:
        attr = replace(attr, flags=attr.flags & ~LEVELS)
    leader = variant.leader if attr.sample_type & Sample.DATA_SRC else None
    if leader:
        leader = replace(leader, flags=leader.flags | Flag.USE_CLOCKID, clockid=attr.clockid)
    return Variant(attr, variant.cpus, leader)
