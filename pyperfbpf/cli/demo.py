"""`pyperfbpf demo`"""

from __future__ import annotations

import linecache
import os
import sys
from pathlib import Path

import click

import pyperfbpf as pb
from pyperfbpf.cli.terminal import account, headed
from pyperfbpf.errors import printable
from pyperfbpf.formats.atomic import check_writable
from pyperfbpf.formats.export import check_suffix

_WHERE = "addr in mapping('[heap]')"

_JOB = str(Path(__file__).with_name("demo_job.py"))
_ROWS = 5


@click.command()
@click.option("-o", "--output", metavar="FILE", default="pyperfbpf-demo.html", show_default=True)
def demo(output: str) -> int:
    """Filter a real program's page faults in the kernel."""
    check_suffix(output)
    check_writable(output)
    click.echo("Who makes Python's heap grow? It indexes the words of its own library, under:\n")
    click.secho(
        f'    pb.record("page-faults", pb.Command(["python", ...]), period=1,\n'
        f'              where="{_WHERE}", fields=["addr"], stacks="mixed")\n',
        fg="cyan",
    )
    python = pb.Command([sys.executable, "-I", _JOB])
    recording = pb.record("page-faults", python, period=1, where=_WHERE, fields=["addr"], stacks="mixed")
    if recording.returncode:
        raise pb.Error(f"the demo's Python job failed, with exit status {recording.returncode}.")
    click.echo("The kernel judged every fault, and took a stack only for those that it kept:\n")
    click.echo(account(recording.stats) + "\n")
    click.echo(_lines(recording))
    recording.save(output)
    click.echo(f"\nOpen the flame graph and the heat map: {printable(os.path.abspath(output))}")
    return 0


def _lines(recording: pb.Recording) -> str:
    """The lines of Python that faulted most, each with its source."""
    rows = []
    for place, count in recording.top("line", _ROWS):
        file, _, line = place.rpartition(":")
        source = linecache.getline(file, int(line)).strip() if file else ""
        rows.append(
            (
                f"{count / len(recording):.0%}",
                f"{count:,}",
                printable(os.path.basename(place)),
                printable(source),
            )
        )
    return headed([("share", "pages", "line", ""), *rows], ">><<")
