"""The events of `record`. `--where`, `-c` and `-F` belong to the `-e` before them, or to all if there is none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import click

import pyperfbpf as pb
from pyperfbpf.cli import options
from pyperfbpf.errors import Error
from pyperfbpf.perf.events import parse_event
from pyperfbpf.perf.spelling import split_events

_POSITIONAL = ("events", "where", "period", "frequency")
_DATA_FIELDS = {"hardware": ["addr", "data_src"], "fault": ["addr"], "breakpoint": ["addr"]}


@dataclass
class Choice:
    """The options that follow one `-e`, or that come before the first."""

    events: list[str] = field(default_factory=list)
    where: list[str] = field(default_factory=list)
    period: list[int] = field(default_factory=list)
    frequency: list[int] = field(default_factory=list)

    def rate(self) -> dict[str, Any]:
        """Of an option that is repeated, the last counts."""
        options.at_most_one({"-c": tuple(self.period), "-F": tuple(self.frequency)})
        return {name: given[-1] for name in ("period", "frequency") if (given := getattr(self, name))}


class InOrder(click.Command):
    """A command that gets those four options as one argument, `choices`. The first is for all events."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        order = [parameter.name for parameter in self.make_parser(ctx).parse_args(list(args))[2]]
        rest = super().parse_args(ctx, args)
        values, choices = {name: iter(ctx.params.pop(name) or ()) for name in _POSITIONAL}, [Choice()]
        for name in (name for name in order if name in values):
            if name == "events":
                choices.append(Choice(split_events(next(values[name]))))
            else:
                getattr(choices[-1], name).append(next(values[name]))
        ctx.params["choices"] = choices
        return rest


def events_of(choices: Sequence[Choice], shared: Mapping[str, Any], *, data: bool) -> list[pb.Event]:
    """An event's own filter adds to the `shared` one. `data` asks for addresses from each event that has them."""
    chosen = [(text, choice) for choice in choices[1:] for text in choice.events] or [("cpu-clock", Choice())]
    extras = [_data_fields(text) if data else [] for text, _ in chosen]
    if data and not any(extras):
        extras[0] = ["addr"]  # The Profiler will say why this event has none.
    return [
        pb.Event(
            text,
            **choice.rate(),
            where=options.filter_text([*filter(None, [shared["where"]]), *choice.where], None),
            fields=[*shared["fields"], *extra],
        )
        for (text, choice), extra in zip(chosen, extras, strict=True)
    ]


def _data_fields(text: str) -> list[str]:
    try:
        return _DATA_FIELDS.get(parse_event(text).kind, [])
    except Error:  # It is no perf event, or the Profiler will say what is wrong with it.
        return []
