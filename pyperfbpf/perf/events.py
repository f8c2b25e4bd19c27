"""From an event as a user writes it to the attributes that open it on this machine."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from pyperfbpf.errors import EventError, printable, suggest
from pyperfbpf.perf.attr import Attr, Flag, Type
from pyperfbpf.perf.generic import GENERIC, cache_names, generic_attr
from pyperfbpf.perf.pmus import Pmu, core_pmus, find_pmus
from pyperfbpf.perf.spelling import Spelling, Terms, number, take_apart
from pyperfbpf.perf.terms import RAW, encode, on_core, split_common

Kind = Literal["fault", "breakpoint", "clock", "software", "hardware"]
Ibs = Literal["op", "fetch"]

NO_PMU = (
    "This machine has no hardware PMU, as is usual in a virtual machine. Sample time with cpu-clock and "
    "memory with page-faults, or have the hypervisor pass the PMU through."
)
BP_READ, BP_WRITE, BP_EXECUTE = 1, 2, 4

_ACCESS = {"r": BP_READ, "w": BP_WRITE, "rw": BP_READ | BP_WRITE, "wr": BP_READ | BP_WRITE, "x": BP_EXECUTE}
_LEVELS = {"u": Flag.EXCLUDE_USER, "k": Flag.EXCLUDE_KERNEL, "h": Flag.EXCLUDE_HV}
_FAULTS = (2, 5, 6, 7, 8)  # as PPB__FAULT_EVENTS in sample.h
_SOFTWARE_KINDS: dict[int, Kind] = {0: "clock", 1: "clock", **dict.fromkeys(_FAULTS, "fault")}
_IBS: dict[str, Ibs] = {"ibs_op": "op", "ibs_fetch": "fetch"}
_FORWARDED_TO_IBS = {(Type.HARDWARE, 0), (Type.RAW, 0x76), (Type.RAW, 0xC1)}  # cycles, cycles, micro-ops
_PROBES = ("tracepoint", "kprobe", "uprobe")
_TRACERS = ("intel_pt", "intel_bts", "cs_etm", "arm_spe")
_MEMORY_EVENTS = ("mem-loads", "mem-stores")
_EVENT_AND_UMASK = 0xFFFF


@dataclass(frozen=True)
class Variant:
    """The event on one kind of core. `leader` must head its group for it to give data sources."""

    attr: Attr
    cpus: frozenset[int] | None = None  # None: all of them
    leader: Attr | None = None


@dataclass(frozen=True)
class Event:
    """An event as the user named it, resolved for this machine. A hybrid CPU has a variant for each kind of
    core.
    """

    name: str
    pmu: str  # of the first variant
    variants: tuple[Variant, ...]
    most_precise: bool = False  # whoever opens it tries each precision from 3 down
    period: int | None = None
    frequency: int | None = None
    ibs: Ibs | None = None

    @property
    def kind(self) -> Kind:
        attr = self.variants[0].attr
        if attr.type == Type.SOFTWARE:
            return _SOFTWARE_KINDS.get(attr.config, "software")
        return "breakpoint" if attr.type == Type.BREAKPOINT else "hardware"


class KnownEvent(NamedTuple):
    """One line of `pyperfbpf list events`."""

    name: str
    kind: str  # software, breakpoint, hardware, cache, or a PMU's name
    help: str


def parse_event(text: str, sysfs: Path = Path("/sys")) -> Event:
    if not isinstance(text, str):
        raise EventError(f"an event is a string, such as 'cpu-clock', not {type(text).__name__}.")
    text = text.strip()
    spelling = take_apart(text)
    common, terms = split_common(spelling.terms)
    if spelling.is_breakpoint:
        _refuse_terms("a breakpoint", terms)
        size = 4 if spelling.size is None else spelling.size
        event = breakpoint_event(number(spelling.name, "the address"), size, spelling.access)
        event = replace(event, variants=(Variant(_restrict(event.variants[0].attr, spelling.modifiers)),))
    else:
        event = _named_event(spelling, terms, sysfs)
    period, frequency = (_rate(common, name) for name in ("period", "freq"))
    if period and frequency:
        raise EventError(f"`{printable(text)}` has both a period and a frequency. Give one of them.")
    return replace(event, name=common.get("name") or text, period=period, frequency=frequency)


def breakpoint_event(address: int, size: int, access: str) -> Event:
    """Makes a breakpoint event. It refuses what is wrong on every CPU, and `explain` covers the rest."""
    access = access.strip().lower()
    if access not in _ACCESS:
        raise EventError(f"a breakpoint's access is w, rw, r or x, not `{printable(access)}`.")
    if not 0 <= address < 1 << 64:
        raise EventError(f"{address:#x} is not an address.")
    if access == "x":  # the kernel wants this size whatever the instruction's
        size = 4 if os.uname().machine == "aarch64" else 8
    elif not 0 < size < 1 << 32:
        raise EventError(f"a breakpoint watches 1, 2, 4 or 8 bytes, not {size}.")
    attr = Attr(int(Type.BREAKPOINT), bp_type=_ACCESS[access], config1=address, config2=size)
    return Event(breakpoint_name(attr), "breakpoint", (Variant(attr),))


def breakpoint_name(attr: Attr) -> str:
    access = next(letters for letters, bits in _ACCESS.items() if bits == attr.bp_type)
    return f"mem:{attr.config1:#x}/{attr.config2}:{access}"


def traps_after_store() -> bool:
    """Whether a watchpoint fires after the store, so that the watched memory holds the new value."""
    return os.uname().machine == "x86_64"


def known_events(sysfs: Path = Path("/sys")) -> list[KnownEvent]:
    """What this machine may sample. A CPU need not have every generic hardware and cache event."""
    pmus = find_pmus(sysfs)
    cores = core_pmus(pmus)
    known = [KnownEvent(e.names[0], "software", e.help) for e in GENERIC if e.type == Type.SOFTWARE]
    known.append(
        KnownEvent("mem:ADDRESS[/SIZE][:ACCESS]", "breakpoint", "accesses to an address: w, rw or x")
    )
    if cores:
        known += [KnownEvent(e.names[0], "hardware", e.help) for e in GENERIC if e.type == Type.HARDWARE]
        known += [KnownEvent(name, "cache", "") for name in cache_names()]
        known.append(KnownEvent("rNNNN", "hardware", "an event by its number, in hexadecimal"))
    for pmu in cores:
        for name, terms in pmu.events.items():
            if (
                not generic_attr(name)
                and name != "mem-loads-aux"
                and not name.startswith(("topdown-", "slots"))
            ):
                known.append(KnownEvent(f"{pmu.name}/{name}/", pmu.name, terms))
    for name, unit in _IBS.items():
        if name in pmus:
            known.append(
                KnownEvent(f"{name}//", name, f"AMD instruction-based sampling of each tagged {unit}")
            )
    return known


def _named_event(spelling: Spelling, terms: Terms, sysfs: Path) -> Event:
    name, modifiers = spelling.name.lower(), spelling.modifiers
    generic = generic_attr(name)
    if generic:
        _refuse_terms(f"`{name}`", terms)
        if generic.type == Type.SOFTWARE:
            return Event(name, "software", (Variant(_restrict(generic, modifiers)),))
    pmus = find_pmus(sysfs)
    found = _resolve(name, generic, terms, pmus)
    first, attr = found[0]
    if attr.type == Type.SOFTWARE:  # which has no skid, so precision means nothing
        if all((event.type, event.config) != (attr.type, attr.config) for event in GENERIC):
            raise EventError(f"software event {attr.config} gives no samples. See `pyperfbpf list events`.")
        return Event(name, "software", (Variant(_restrict(attr, modifiers)),))
    precise = modifiers.count("p")
    # Memory events measure nothing unless they are precise.
    is_memory = any(word in _MEMORY_EVENTS for word in (name, *(term for term, _ in terms)))
    most_precise = "P" in modifiers or (is_memory and not precise)
    ibs = _IBS.get(first.name) if first else None
    if (precise or most_precise) and "ibs_op" in pmus and (attr.type, attr.config) in _FORWARDED_TO_IBS:
        ibs = "op"
    if ibs and set(modifiers) & set(_LEVELS) == {"h"}:
        raise EventError("IBS samples user and kernel mode, and has no hypervisor mode. Leave out the `h`.")
    variants = tuple(_variant(pmu, attr, modifiers, ibs) for pmu, attr in found)
    return Event(name, first.name if first else "cpu", variants, most_precise, ibs=ibs)


def _resolve(
    name: str, generic: Attr | None, terms: Terms, pmus: dict[str, Pmu]
) -> list[tuple[Pmu | None, Attr]]:
    """Each PMU that the name stands for. With no core PMU in sysfs, a generic event is left to the kernel."""
    cores = core_pmus(pmus)
    if generic:
        return [(pmu, on_core(pmu, generic)) for pmu in cores] or [(None, generic)]
    if name in _PROBES:
        raise EventError(
            f"`{name}` is a kind of event. Write a tracepoint as in sched:sched_switch, and the entry of a "
            "function as in call:malloc."
        )
    if name.startswith(_TRACERS):
        raise EventError(
            f"{name} writes a hardware trace, not samples that BPF could filter. Use perf for it."
        )
    if name == "breakpoint":
        raise EventError("write a breakpoint as mem:ADDRESS[/SIZE][:ACCESS], as in mem:0x1000/8:w.")
    if name in pmus and pmus[name].cpus == frozenset():
        raise EventError(f"no CPU of {name} is online.")
    # On Arm and hybrid machines no PMU is called cpu, and we take that name for all their cores.
    if chosen := [pmus[name]] if name in pmus else cores if name == "cpu" else []:
        if not terms and chosen[0].events:
            example = next(iter(chosen[0].events))
            raise EventError(f"{name} is a PMU. Name one of its events, as in {name}/{example}/.")
        return [(pmu, encode(pmu, terms)) for pmu in chosen]
    named: Terms = ((name, None), *terms)
    if raw := RAW.fullmatch(name):
        return [(pmu, encode(pmu, named)) for pmu in cores] or [(None, Attr(int(Type.RAW), int(raw[1], 16)))]
    owners = [pmu for pmu in cores if name in pmu.events]
    owners = owners or [pmu for pmu in pmus.values() if not pmu.is_core and name in pmu.events][:1]
    if not owners:
        raise _unknown_event(name, pmus)
    return [(pmu, encode(pmu, named)) for pmu in owners]


def _variant(pmu: Pmu | None, attr: Attr, modifiers: str, ibs: Ibs | None) -> Variant:
    attr = _restrict(attr, modifiers)
    if (pmu is None or pmu.is_core) and not ibs:  # as perf does; Apple's PMU insists, and IBS refuses
        attr = replace(attr, flags=int(attr.flags | Flag.EXCLUDE_GUEST))
    leader = None
    if pmu and attr.type == pmu.type and "mem-loads-aux" in pmu.events:
        loads = encode(pmu, (("mem-loads", None),))
        if not (attr.config ^ loads.config) & _EVENT_AND_UMASK:  # the driver's own test
            leader = replace(encode(pmu, (("mem-loads-aux", None),)), flags=attr.flags)
    return Variant(replace(attr, precise=modifiers.count("p")), pmu.cpus if pmu else None, leader)


def _restrict(attr: Attr, modifiers: str) -> Attr:
    """Naming any privilege level excludes those that are not named."""
    excluded = [flag for letter, flag in _LEVELS.items() if letter not in modifiers]
    return attr if len(excluded) == len(_LEVELS) else replace(attr, flags=sum(excluded))


def _rate(common: dict[str, str], name: str) -> int | None:
    if name not in common:
        return None
    value = number(common[name], f"`{name}`")
    if not 0 < value < 1 << 63:
        raise EventError(f"`{name}` must be at least 1 and less than 2**63, not {value}.")
    return value


def _refuse_terms(what: str, terms: Terms) -> None:
    if terms:
        raise EventError(
            f"{what} takes only the terms period, freq and name, not `{printable(terms[0][0])}`."
        )


def _unknown_event(name: str, pmus: dict[str, Pmu]) -> EventError:
    cores = core_pmus(pmus)
    is_hardware = name in (*_IBS, *_MEMORY_EVENTS, "cpu", "cpu_core", "cpu_atom") or "." in name
    if name in ("dummy", "bpf-output", "duration_time", "user_time", "system_time"):
        advice = " It is one of perf's own, and gives no samples of a program. Try cpu-clock."
    elif is_hardware and not cores:
        advice = f" {NO_PMU}"
    elif name in _IBS:
        advice = " IBS needs an AMD CPU, outside a virtual machine. On Intel, sample memory with mem-loads."
    elif name in _MEMORY_EVENTS:
        advice = " It needs Intel's PEBS. Sample memory with ibs_op// on AMD, or with page-faults anywhere."
    elif "." in name:
        advice = (
            f" The vendors' event names are built into perf, not the kernel: `perf list --details {name}` "
            f"prints the terms to write instead, as in {cores[0].name}/event=0xd1,umask=0x20/."
        )
    else:
        names = (
            [n for event in GENERIC for n in event.names] + cache_names() + [*pmus, *_IBS, *_MEMORY_EVENTS]
        )
        names += [event for pmu in cores for event in pmu.events]
        advice = f"{suggest(name, dict.fromkeys(names))} See `pyperfbpf list events`."
    return EventError(f"there is no event `{printable(name)}` here.{advice}")
