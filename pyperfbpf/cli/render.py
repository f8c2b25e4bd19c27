"""A report's tables as text."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from typing import Any

import click

from pyperfbpf.cli.tables import PERCENTILES, Row, Tally
from pyperfbpf.cli.terminal import headed, plural
from pyperfbpf.errors import printable
from pyperfbpf.fields.table import find_field
from pyperfbpf.formats.keys import value_text

ROWS = 30  # of a table, unless more are asked for

_BAR = 30
_LOG2 = re.compile(r"log2\s*\(([^()]*)\)", re.IGNORECASE)


def print_tables(tables: Sequence[Tally], *, counted: bool, more: str) -> None:
    """`more` says how to see the rows that were left out."""
    for number, table in enumerate(tables):
        weighted = (
            "" if table.period == table.samples else f"; shares are of a total period of {table.period:,}"
        )
        lines = [""] * bool(number) + [
            f"{printable(table.event)}: {plural(table.samples, 'sample')}{weighted}"
        ]
        if table.rows:
            lines.append(_symbols(table) if "total_share" in table.rows[0] else _keys(table, counted))
        if table.omitted:
            lines.append(f"... and {table.omitted:,} more; {more}")
        click.echo("\n".join(lines))


def _symbols(table: Tally) -> str:
    has_module = "module" in table.rows[0]
    names = ["module", table.by[0].lower()] if has_module else list(map(printable, table.by))
    rows = [
        (
            f"{row['share']:.2%}",
            f"{row['total_share']:.2%}",
            f"{row['samples']:,}",
            *((row["module"], row["key"]) if has_module else map(value_text, table.by, _values(table, row))),
        )
        for row in table.rows
    ]
    return headed([("self", "total", "samples", *names), *rows], ">>>" + "<" * len(names))


def _keys(table: Tally, counted: bool) -> str:
    rows = table.rows
    numeric = [any(type(_values(table, row)[at]) is int for row in rows) for at in range(len(table.by))]
    if any(n and (counted or not find_field(key)) for key, n in zip(table.by, numeric, strict=True)):
        rows = _as_histogram(table)
    percentiles = [f"p{p}" for p in PERCENTILES] if any(row.get("latency") for row in rows) else []
    largest = max(row["period"] for row in rows) or 1
    block = "█" if "utf" in sys.stdout.encoding.lower() else "#"
    lines = [
        (
            *(_key_text(key, value) for key, value in zip(table.by, _values(table, row), strict=True)),
            f"{row['samples']:,}",
            f"{row['share']:.2%}",
            *(f"{row['latency'][p]:,}" if row.get("latency") else "-" for p in percentiles),
            block * -(-_BAR * row["period"] // largest),
        )
        for row in rows
    ]
    heading = (*map(printable, table.by), "samples", "share", *(f"latency {p}" for p in percentiles), "")
    sides = "".join(">" if n else "<" for n in numeric) + ">>" + ">" * len(percentiles) + "<"
    return headed([heading, *lines], sides)


def _as_histogram(table: Tally) -> list[Row]:
    """In order of key. Empty buckets between powers of two are shown, since they are part of the shape."""
    rows = list(table.rows)
    if len(table.by) == 1 and _LOG2.fullmatch(table.by[0]) and not table.omitted:
        present = {row["key"] for row in rows if isinstance(row["key"], int)}
        empty = set(range(min(present), max(present))) - present
        rows += ({"key": key, "samples": 0, "period": 0, "share": 0} for key in empty)
    return sorted(
        rows,
        key=lambda row: [(0, v) if isinstance(v, int) else (1, str(v or "~")) for v in _values(table, row)],
    )


def _values(table: Tally, row: Row) -> list[Any]:
    return row["key"] if isinstance(row["key"], list) else [row["key"]] * len(table.by)


def _key_text(key: str, value: object) -> str:
    if isinstance(value, int) and _LOG2.fullmatch(key):
        return f"({_power(value)}..{_power(value + 1)}) {value:2}"
    return value_text(key, value)


def _power(exponent: int) -> str:
    return f"{1 << exponent % 10}{' KMGTPE'[exponent // 10]}".strip()
