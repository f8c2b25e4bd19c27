"""An event's terms, such as `mem-loads,ldlat=30`, turned into the words of an attribute."""

from __future__ import annotations

import re
from dataclasses import replace

from pyperfbpf.errors import EventError, printable, suggest
from pyperfbpf.perf.attr import Attr, Type
from pyperfbpf.perf.generic import generic_attr
from pyperfbpf.perf.pmus import BitField, Pmu
from pyperfbpf.perf.spelling import Terms, number, split_terms

RAW = re.compile(r"r(?:0x)?([0-9a-f]{1,16})")

_WORDS = {word: BitField(word, tuple(range(64))) for word in ("config", "config1", "config2", "config3")}
_COMMON = ("period", "freq", "name")
_OPTIONS = {  # terms of perf's that are options of ours
    "call-graph": "Ask for stacks with `stacks=` or --call-graph.",
    "stack-size": "Ask for stacks with `stacks=` or --call-graph.",
    "max-stack": "Ask for stacks with `stacks=` or --call-graph.",
    "branch_type": "Ask for the field `branches`.",
    "nr": "Use `limit=` or --limit.",
    "time": "Samples always have their time.",
    "inherit": "The target decides whether children are sampled.",
    "no-inherit": "The target decides whether children are sampled.",
}


def split_common(terms: Terms) -> tuple[dict[str, str], Terms]:
    """Separates the terms that any event takes, such as `period`, from those that are for its PMU."""
    for name, value in terms:
        if name in _OPTIONS:
            raise EventError(f"the term `{name}` is not taken here. {_OPTIONS[name]}")
        if name in _COMMON and value is None:
            raise EventError(f"the term `{name}` needs a value: write {name}=VALUE.")
    common = {name: value.strip("'") for name, value in terms if name in _COMMON and value}
    return common, tuple(term for term in terms if term[0] not in _COMMON)


def encode(pmu: Pmu, terms: Terms) -> Attr:
    """The user's own terms win over those of a named event, wherever they stand."""
    fields = _WORDS | pmu.fields
    attr = Attr(pmu.type)
    named: list[str] = []
    values: dict[str, str | None] = {}
    for name, value in terms:
        if name == "event" and value and value.lower() in pmu.events:
            name, value = value.lower(), None
        if name in fields:
            if name in values:
                raise EventError(f"the term `{name}` is given twice.")
            values[name] = value
        elif value is None:
            named.append(name)
        else:
            raise _unknown_term(pmu, name)
    if len(named) > 1:
        for name in named:
            encode(pmu, ((name, None),))  # a misspelt flag is the likelier fault
        raise EventError(f"`{named[0]}` and `{named[1]}` are both events. A Profiler takes one.")
    for name in named:
        if name in pmu.events:
            values = dict(split_common(split_terms(pmu.events[name]))[1]) | values
        elif raw := RAW.fullmatch(name):
            attr = replace(attr, config=int(raw[1], 16))
        elif pmu.is_core and (generic := generic_attr(name)) and generic.type != Type.SOFTWARE:
            if values:
                raise EventError(f"`{name}` is a generic event, which takes no `{next(iter(values))}`.")
            return on_core(pmu, generic)
        else:
            raise _unknown_term(pmu, name)
    for name in sorted(values, key=lambda name: name not in _WORDS):  # whole words first, then their fields
        if name not in fields:
            raise _unknown_term(pmu, name)
        attr = _set(attr, name, values[name], fields[name])
    return attr


def on_core(pmu: Pmu, generic: Attr) -> Attr:
    """A generic event, for one kind of core.

    Intel's hybrid PMUs are named in the top of the config. Arm's take that only since Linux 6.6, and have no
    need of it: the kernel finds the PMU from the CPU that the event is bound to.
    """
    return (
        replace(generic, config=generic.config | pmu.type << 32) if pmu.name.startswith("cpu_") else generic
    )


def _set(attr: Attr, name: str, text: str | None, field: BitField) -> Attr:
    if text == "?":
        raise EventError(f"this event needs the term `{name}`: add {name}=VALUE between its slashes.")
    value = 1 if text is None else number(text, f"`{name}`")
    if value > field.largest:
        raise EventError(f"{name}={text} is too large: the most is {field.largest} ({field.largest:#x}).")
    if field.word not in _WORDS:
        raise EventError(f"the term `{name}` goes in {field.word}, which pyperfbpf cannot set.")
    word = getattr(attr, field.word) & ~field.spread(field.largest) | field.spread(value)
    return replace(attr, **{field.word: word})


def _unknown_term(pmu: Pmu, name: str) -> EventError:
    near = suggest(name, [*pmu.events, *pmu.fields, *_COMMON])
    terms = ", ".join([*pmu.fields, "config", *_COMMON])
    return EventError(f"{pmu.name} has no event or term `{printable(name)}`.{near} Its terms are: {terms}.")
