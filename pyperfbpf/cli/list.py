"""`pyperfbpf list`"""

from __future__ import annotations

import click

from pyperfbpf.cli.terminal import headed
from pyperfbpf.errors import Error, printable
from pyperfbpf.fields.data_src import VALUES
from pyperfbpf.fields.table import FIELDS, Field
from pyperfbpf.perf.events import NO_PMU, KnownEvent, known_events
from pyperfbpf.perf.tracefs import tracepoints

_OF_HOOKS = (
    KnownEvent("off-cpu", "scheduler", "each wait of a thread, weighted by its length"),
    KnownEvent("wall-clock", "scheduler", "time, whether a thread runs or waits"),
    KnownEvent("call:FUNCTION[@FILE]", "uprobe", "each entry of a native function"),
)


@click.command("list")
@click.argument("what", type=click.Choice(["events", "fields"], case_sensitive=False), default="events")
def list_(what: str) -> None:
    """List this machine's events, or the fields of filters."""
    if what == "events":
        events = [*known_events(), *_OF_HOOKS]
        try:
            events, unlisted = [*events, *(KnownEvent(name, "tracepoint", "") for name in tracepoints())], ""
        except Error as error:
            unlisted = str(error)
        click.echo(
            headed([("event", "kind", ""), *(tuple(map(printable, event)) for event in events)], "<<<")
        )
        if not any(event.kind == "hardware" for event in events):
            click.echo(f"\n{NO_PMU}")
        if unlisted:
            click.echo(f"\n{unlisted[0].upper()}{unlisted[1:]}")
    else:
        rows = [(f.name, f.dtype if f.numeric else "", _describe(f)) for f in FIELDS.values()]
        rows.append(("label.NAME", "", "a string that pb.label(NAME=...) set [missing: outside its block]"))
        click.echo(headed([("field", "type", ""), *rows], "<<<"))
        click.echo("\nraw.u8(OFFSET) to raw.u64(OFFSET) read the raw data, and mem.u8(ADDRESS) to")
        click.echo("mem.u64(ADDRESS) the sampled process's memory. args.NAME is an argument of a tracepoint.")


def _describe(field: Field) -> str:
    remarks = {
        "values": ", ".join(VALUES.get(field.name, ())),
        "also called": ", ".join(field.aliases),
        "from": ", ".join(f"ibs_{pmu}" for pmu in field.ibs),
        "missing": field.missing,
    }
    return "".join([field.help, *(f" [{name}: {text}]" for name, text in remarks.items() if text)])
