"""`pyperfbpf diff`"""

from __future__ import annotations

from typing import Any, BinaryIO

import click

from pyperfbpf.analysis.diff import Diff, check_page, key_text
from pyperfbpf.cli.options import check_not_read, filter_options, filter_text
from pyperfbpf.cli.render import ROWS
from pyperfbpf.cli.tables import has_place, plain
from pyperfbpf.cli.terminal import headed, plural, print_json, say
from pyperfbpf.errors import UsageError, printable
from pyperfbpf.filters.lists import split_list
from pyperfbpf.formats.atomic import check_writable, replacing
from pyperfbpf.formats.html import write_diff
from pyperfbpf.formats.profile import by_event
from pyperfbpf.recording import load
from pyperfbpf.samples.table import Table


@click.command()
@click.argument("old")
@click.argument("new")
@filter_options
@click.option("--by", metavar="KEY", multiple=True, help="As for `report`.  [default: function]")
@click.option("--children", is_flag=True, help="Compare total shares instead of each function's own.")
@click.option(
    "-n", "--rows", type=click.IntRange(0), metavar="N", help=f"Rows a table; 0 for all.  [default: {ROWS}]"
)
@click.option("-o", "--output", metavar="FILE", help="Write a differential flame graph, .html, instead.")
@click.option("--json", "as_json", is_flag=True, help="Print all rows as one JSON object.")
def diff(
    old: str,
    new: str,
    where: tuple[str, ...],
    where_file: BinaryIO | None,
    by: tuple[str, ...],
    children: bool,
    rows: int | None,
    output: str | None,
    as_json: bool,
) -> None:
    """Compare two perf.data files, largest change first.

    Each share is of its own file's total period, so runs of different lengths can be compared.
    """
    text, keys = filter_text(where, where_file), split_list(by) or ["function"]
    if output is not None:
        check_page(output, None)
        check_writable(output)
        check_not_read(output, (old, new))
    before, after = (load(file) if text is None else load(file).where(text) for file in (old, new))
    pairs = _pairs(before, after)
    if output is not None:
        if len(pairs) > 1:
            raise UsageError(
                f"""a picture is of one event. Choose it, as in --where "event == '{printable(pairs[0][0])}'"."""
            )
        with replacing(output) as file:
            write_diff(file, *pairs[0][1:])
        say(f"wrote {printable(output)}")
    if output is not None and not (as_json or by):
        return
    tables = []
    for event, one, other in pairs:
        weight = "period" if all("period" in side._store.arrays for side in (one, other)) else None
        changes = Diff(one, other, keys if len(keys) > 1 else keys[0], weight, children and has_place(keys))
        shown = changes[: (rows or None) if as_json or rows is not None else ROWS]
        about = {"event": event, "by": keys, "old_samples": len(one), "new_samples": len(other)}
        tables.append(
            {**about, "rows": [row._asdict() for row in shown], "omitted": len(changes) - len(shown)}
        )
    if as_json:
        for row in (row for table in tables for row in table["rows"]):  # type: ignore[attr-defined]
            row["key"] = list(map(plain, keys, row["key"])) if len(keys) > 1 else plain(keys[0], row["key"])
        print_json({"tables": tables})
    else:
        click.echo("\n\n".join(map(_text, tables)))


def _pairs(old: Table, new: Table) -> list[tuple[str, Table, Table]]:
    """Pairs the events by name. If each file has just one, those are compared whatever their names."""
    before, after = ({event.name: part for event, part in by_event(side) if len(part)} for side in (old, new))
    if not len(before) == len(after) == 1:  # An event that kept no samples in a file is still in that file.
        sampled = {*before, *after}
        for side, parts in ((old, before), (new, after)):
            names = [event.name for event in side._store.events]
            for name in [name for name in names if name in sampled] or names:
                parts.setdefault(name, side._take(slice(0)))
    if len(before) == len(after) == 1:
        return [(" against ".join(after | before), *before.values(), *after.values())]  # type: ignore[list-item]
    if not before.keys() & after.keys():
        raise UsageError(
            "these files have no event in common. Choose one of each with `report --where` first."
        )
    for name in before.keys() ^ after.keys():
        say(f"only one of the files has {printable(name)}")
    return [(name, before[name], part) for name, part in after.items() if name in before]


def _text(table: dict[str, Any]) -> str:
    rows = [
        (f"{row['old']:.2%}", f"{row['new']:.2%}", f"{row['change']:+.2%}", key_text(table["by"], row["key"]))
        for row in table["rows"]
    ]
    lines = [
        f"{printable(table['event'])}: {plural(table['old_samples'], 'sample')} before, {table['new_samples']:,} after",
        headed([("old", "new", "change", printable(" ".join(table["by"]))), *rows], ">>><"),
    ]
    return "\n".join(lines + [f"... and {table['omitted']:,} more; -n 0 shows all"] * bool(table["omitted"]))
