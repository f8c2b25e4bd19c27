"""`pyperfbpf demo`"""

from __future__ import annotations

import os
import sys

import click

import pyperfbpf as pb
from pyperfbpf.cli.render import print_tables
from pyperfbpf.cli.tables import tabulate
from pyperfbpf.cli.terminal import account
from pyperfbpf.errors import printable
from pyperfbpf.formats.atomic import check_writable
from pyperfbpf.formats.export import check_suffix

_WHERE = "addr in mapping('[heap]')"
_RING = 32 << 20  # each sample carries a copy of the stack, and faults come in bursts

_JOB = r"""
import json, pathlib, pickle, re, zlib
sources = [file.read_bytes() for file in sorted(pathlib.Path(json.__file__).parents[1].glob("*.py"))[:40]]
words = [re.findall(r"\w+", source.decode("latin-1")) for source in sources]
index = [dict.fromkeys(zip(part, part[1:])) for part in words]
stored = [(json.dumps(part), pickle.dumps(part)) for part in words]
packed = [zlib.compress(source) for source in sources]
"""


@click.command()
@click.option("-o", "--output", metavar="FILE", default="pyperfbpf-demo.html", show_default=True)
def demo(output: str) -> int:
    """Filter a real program's page faults in the kernel."""
    check_suffix(output)
    check_writable(output)
    click.echo("Who makes Python's heap grow? It indexes the words of its own library, under:\n")
    click.secho(
        f'    pb.record("page-faults", pb.Command(["python", ...]), period=1,\n'
        f'              where="{_WHERE}", fields=["addr"], stacks="dwarf")\n',
        fg="cyan",
    )
    python = pb.Command([sys.executable, "-I", "-c", _JOB])
    recording = pb.record(
        "page-faults", python, period=1, where=_WHERE, fields=["addr"], stacks="dwarf", buffer_size=_RING
    )
    if recording.returncode:
        raise pb.Error(f"the demo's Python job failed, with exit status {recording.returncode}.")
    click.echo("The kernel judged every fault, and took a stack only for those that it kept:\n")
    click.echo(account(recording.stats) + "\n")
    print_tables(tabulate(recording, ["symbol"], 8), counted=False, more="the page has them all")
    recording.save(output)
    click.echo(f"\nOpen the flame graph and the heat map: {printable(os.path.abspath(output))}")
    return 0
