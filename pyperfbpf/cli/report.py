"""`pyperfbpf report`"""

from __future__ import annotations

from dataclasses import asdict
from typing import BinaryIO

import click

from pyperfbpf.cli.options import check_not_read, filter_options, filter_text
from pyperfbpf.cli.render import ROWS, print_tables
from pyperfbpf.cli.tables import tabulate
from pyperfbpf.cli.terminal import account, plural, print_json, say
from pyperfbpf.errors import printable
from pyperfbpf.filters.lists import split_list
from pyperfbpf.formats.atomic import check_writable
from pyperfbpf.formats.export import check_suffix
from pyperfbpf.joining import concat
from pyperfbpf.recording import load

_MOST_SHOWN = 400  # characters of a filter


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@filter_options
@click.option(
    "--by",
    metavar="KEY",
    multiple=True,
    help="symbol, module, function, line, a field or an expression; or several.",
)
@click.option(
    "--children", is_flag=True, help="Order places in the code by total share instead of their own."
)
@click.option(
    "-n", "--rows", type=click.IntRange(0), metavar="N", help=f"Rows a table; 0 for all.  [default: {ROWS}]"
)
@click.option(
    "-o", "--output", metavar="FILE", help="Write .html, .pb.gz, .folded, .parquet or .data instead."
)
@click.option("--json", "as_json", is_flag=True, help="Print the Stats and all rows as one JSON object.")
def report(
    files: tuple[str, ...],
    where: tuple[str, ...],
    where_file: BinaryIO | None,
    by: tuple[str, ...],
    children: bool,
    rows: int | None,
    output: str | None,
    as_json: bool,
) -> None:
    """Add up, filter or convert a perf.data, or several as one.

    FILE may be ours or perf's, and `-` is standard input. Shares are weighted by period.
    """
    files = files or ("perf.data",)
    text, keys = filter_text(where, where_file), split_list(by)
    if output is not None:
        check_suffix(output)
        check_writable(output)
        check_not_read(output, files)
    recording = concat(map(load, files)) if len(files) > 1 else load(files[0])
    if text is not None:
        recording = recording.where(text)
    if output is not None:
        recording.save(output)
        say(f"wrote {printable(output)}: {plural(len(recording), 'sample')}")
    if as_json:
        tables = tabulate(recording, keys, rows or None, children=children)
        about = {"samples": len(recording), "where": recording._where, "stats": asdict(recording.stats)}
        print_json({**about, "tables": [vars(table) for table in tables]})
    elif output is None or keys:
        tables = tabulate(recording, keys, ROWS if rows is None else rows or None, children=children)
        if recording._where:
            click.echo(f"where {_abridged(recording._where)}")
        if recording.stats.lost or recording.stats.filtered:
            click.echo(account(recording.stats) + "\n")
        print_tables(tables, counted=False, more="-n 0 shows all")


def _abridged(where: str) -> str:
    """Lines stay apart, since a comment ends with its line."""
    lines = where.strip()[:_MOST_SHOWN].expandtabs(4).splitlines()
    return "\n      ".join(map(printable, lines)) + " ..." * (len(where.strip()) > _MOST_SHOWN)
