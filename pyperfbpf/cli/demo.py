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

_WHERE = "user and addr in mapping('[heap]')"
_RING = 32 << 20  # each sample carries a copy of the stack, and faults come in bursts

_JOB = """
import ast, json, marshal, pathlib, zlib
files = sorted(pathlib.Path(ast.__file__).parent.glob("*.py"))[:50]
sources = [file.read_bytes() for file in files]
trees = [ast.parse(source) for source in sources]
code = [marshal.dumps(compile(tree, "", "exec")) for tree in trees]
words = [json.loads(json.dumps(source.decode("latin-1").split())) for source in sources]
packed = [zlib.compress(part) for part in code]
"""


@click.command()
@click.option("-o", "--output", metavar="FILE", default="pyperfbpf-demo.html", show_default=True)
def demo(output: str) -> int:
    """Filter a real program's page faults in the kernel."""
    check_suffix(output)
    check_writable(output)
    click.echo("Who makes Python's heap grow? It compiles part of its own library, under:\n")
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
