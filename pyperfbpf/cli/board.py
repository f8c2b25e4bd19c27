"""The figures that `top` shows: running totals for each event, which grow by one Recording at a time."""

from __future__ import annotations

import heapq
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import click

import pyperfbpf as pb
from pyperfbpf.cli.tables import tabulate
from pyperfbpf.cli.terminal import headed, plural
from pyperfbpf.errors import printable
from pyperfbpf.formats.keys import value_text
from pyperfbpf.samples.stats import add_up

#: The columns that the rows can be sorted by.
ORDERS = ("now", "self", "total")
#: Beyond this many rows for one event, the lighter half is forgotten, so that a long run's memory is bounded.
MOST_ROWS = 100_000

_WIDEST_MODULE = 20
_LINES_AROUND_ROWS = 3  # an event's title, its heading, and the blank line after it


@dataclass(slots=True)
class _Row:
    """The weights of one function or key. `now` is the part of `own` that came with the last update."""

    now: int = 0
    own: int = 0
    total: int = 0
    samples: int = 0


@dataclass
class _Totals:
    """One event's rows, by the text of their cells, and the sums that shares are taken of."""

    rows: dict[tuple[str, ...], _Row] = field(default_factory=dict)
    whole: _Row = field(default_factory=_Row)
    has_forgotten: bool = False


class Board:
    """Adds up samples by `keys`, and lays out the heaviest rows. Shares are weighted by period, as in a report."""

    def __init__(self, keys: Sequence[str], order: str, *, has_stacks: bool) -> None:
        self._keys = keys
        self._by_function = [key.lower() for key in keys] in (["function"], ["symbol"])
        #: The orders that have a column. Without stacks, a function's total is its own share.
        self.orders = ORDERS if has_stacks and self._by_function else ORDERS[:2]
        self.order = order
        #: For each event, the account of the whole run. `clear` leaves it as it is.
        self.stats: dict[str, pb.Stats] = {}
        self._totals: dict[str, _Totals] = {}
        self._since = time.monotonic()

    def clear(self) -> None:
        self._totals = {event: _Totals() for event in self._totals}
        self._since = time.monotonic()

    def add(self, recording: pb.Recording) -> None:
        """Takes the samples that have come since the last time."""
        for event in recording.events:
            part, totals = recording.of(event), self._totals.setdefault(event, _Totals())
            self.stats[event] = add_up([self.stats[event], part.stats]) if event in self.stats else part.stats
            for row in (totals.whole, *totals.rows.values()):
                row.now = 0
            if len(part):
                self._add(totals, part)

    def rows_that_fit(self, height: int) -> int:
        """How many rows each event can have, if all share this many lines."""
        return max(height // len(self._totals) - _LINES_AROUND_ROWS, 1)

    def lines(self, most: int, *, final: bool = False) -> list[str]:
        """The table of each event. The `final` one is about the whole run, and so has no column `now`."""
        tables = ([*self._table(event, most, self.orders[final:]), ""] for event in self._totals)
        return [line for table in tables for line in table][:-1]

    def _add(self, totals: _Totals, part: pb.Recording) -> None:
        [table] = tabulate(part, self._keys, None)
        _grow(totals.whole, table.period, table.period, table.samples)
        for found in table.rows:
            if self._by_function:
                cells: tuple[str, ...] = (found["module"], found["key"])
            else:
                values = found["key"] if isinstance(found["key"], list) else [found["key"]] * len(self._keys)
                cells = tuple(map(value_text, self._keys, values))
            total = round(found["total_share" if self._by_function else "share"] * table.period)
            _grow(totals.rows.setdefault(cells, _Row()), found["period"], total, found["samples"])
        if len(totals.rows) > MOST_ROWS:
            heaviest = heapq.nlargest(MOST_ROWS // 2, totals.rows.items(), key=lambda item: item[1].total)
            totals.rows, totals.has_forgotten = dict(heaviest), True

    def _table(self, event: str, most: int, columns: Sequence[str]) -> Iterator[str]:
        totals = self._totals[event]
        yield self._title(event, totals)
        if not totals.rows:
            return
        order = self.order if self.order in columns else "self"
        shown = heapq.nlargest(
            most, totals.rows.items(), key=lambda item: (_weight(item[1], order), item[1].own, item[1].total)
        )
        names = ["module", self._keys[0].lower()] if self._by_function else list(map(printable, self._keys))
        heading = [*(column.upper() if column == order else column for column in columns), "samples", *names]
        rows = [
            [
                *(_share(row, totals.whole, column) for column in columns),
                f"{row.samples:,}",
                *self._shown(cells),
            ]
            for cells, row in shown
        ]
        yield from headed([heading, *rows], ">" * (len(columns) + 1) + "<" * len(names)).split("\n")

    def _shown(self, cells: tuple[str, ...]) -> tuple[str, ...]:
        """A long module's name would push the functions off the screen."""
        if self._by_function and len(cells[0]) > _WIDEST_MODULE:
            return f"{cells[0][: _WIDEST_MODULE - 2]}..", cells[1]
        return cells

    def _title(self, event: str, totals: _Totals) -> str:
        stats = self.stats[event]
        parts = [f"{plural(totals.whole.samples, 'sample')} in {time.monotonic() - self._since:.1f} s"]
        for name in ("lost", "throttled", "filtered", "gated"):
            if count := getattr(stats, name):
                parts.append(click.style(f"{count:,} {name}", bold=name in ("lost", "throttled")))
        if totals.has_forgotten:
            parts.append("the lightest rows were forgotten")
        return f"{printable(event)}: {', '.join(parts)}"


def _grow(row: _Row, own: int, total: int, samples: int) -> None:
    row.now += own
    row.own += own
    row.total += total
    row.samples += samples


def _weight(row: _Row, column: str) -> int:
    return row.now if column == "now" else row.own if column == "self" else row.total


def _share(row: _Row, whole: _Row, column: str) -> str:
    return f"{_weight(row, column) / of:7.2%}" if (of := _weight(whole, column)) else "      -"
