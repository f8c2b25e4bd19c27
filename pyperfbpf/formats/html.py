"""One self-contained page, of a recording or of the difference between two."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, BinaryIO

from pyperfbpf.errors import printable
from pyperfbpf.formats.keys import are_counts
from pyperfbpf.formats.page.comparison import describe_comparison
from pyperfbpf.formats.page.document import document
from pyperfbpf.formats.page.event import describe_event, span_of
from pyperfbpf.formats.profile import by_event
from pyperfbpf.samples.accounts import Accounts
from pyperfbpf.samples.stats import Stats, narrowed
from pyperfbpf.samples.table import Table


def write(file: BinaryIO, samples: Table, stats: Stats, where: str | None, accounts: Accounts) -> None:
    """`stats` and `where` are those of all the events together, and `accounts` has each one's own, if known."""
    events = {event.name: (event, part) for event, part in by_event(samples)}
    for event in samples._store.events:
        if event.name in accounts:  # its Stats are worth reading even if it has no samples
            events.setdefault(event.name, (event, samples._take(slice(0, 0))))
    span, profiles = span_of(samples), []
    for name, (event, part) in events.items():
        own = accounts.get(name)
        if own and len(events) > 1:
            # Rows that were selected away since count as filtered. Counts, and samples in a file, have no rows.
            has_rows = len(samples) == stats.delivered and not are_counts(samples)
            account = _account(
                [name], narrowed(own.stats, len(part)) if has_rows else own.stats, own.where, own.gate
            )
        else:
            account = _account(list(events), stats, where, own.gate if own else None)
        share = max(len(part), 1) / max(len(samples), 1)
        profiles.append({**describe_event(event, part, span, share), "account": account})
    file.write(document({"machine": _machine(samples), "profiles": profiles}))


def write_diff(file: BinaryIO, old: Table, new: Table) -> None:
    """Writes a differential flame graph. Each side has the samples of one event."""
    [before], [after] = by_event(old), by_event(new)
    file.write(document({"machine": [], "profiles": [describe_comparison(before, after)]}))


def _account(events: list[str], stats: Stats, where: str | None, gate: str | None) -> dict[str, Any]:
    return {
        "events": list(map(printable, events)),
        "stats": asdict(stats),
        "where": where and "\n".join(map(printable, where.strip("\ufeff\r\n").expandtabs(4).splitlines())),
        "gate": gate and printable(gate),
    }


def _machine(samples: Table) -> list[str]:
    machine = samples._store.machine
    return [printable(fact) for fact in (machine.host, machine.arch, machine.release) if fact]
