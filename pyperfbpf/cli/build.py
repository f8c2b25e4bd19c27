"""`pyperfbpf build`"""

from __future__ import annotations

import click

from pyperfbpf.build import compile_bpf
from pyperfbpf.errors import printable


@click.command()
@click.argument("source")
@click.option("-o", "--output", metavar="OBJECT", help="Where to write it.  [default: x.bpf.o for x.bpf.c]")
@click.option("-I", "folders", metavar="FOLDER", multiple=True, help="Look for headers here too.")
@click.option("-D", "macros", metavar="NAME[=VALUE]", multiple=True, help="Define a macro.")
def build(source: str, output: str | None, folders: tuple[str, ...], macros: tuple[str, ...]) -> None:
    """Compile a BPF program against pyperfbpf.h.

    The object runs where there is no compiler. CLANG picks the compiler.
    """
    flags = [*(f"-I{folder}" for folder in folders), *(f"-D{macro}" for macro in macros)]
    click.echo(f"wrote {printable(str(compile_bpf(source, output, flags=flags)))}", err=True)
