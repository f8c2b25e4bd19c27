"""`pyperfbpf watch`"""

from __future__ import annotations

import signal
import time
from contextlib import closing
from typing import BinaryIO

import click

import pyperfbpf as pb
from pyperfbpf.cli import options
from pyperfbpf.cli.running import TICK, Interruption, exit_status, interruptible, is_cut_short
from pyperfbpf.cli.terminal import account, say
from pyperfbpf.errors import printable
from pyperfbpf.formats.profile import frame_name, module_name
from pyperfbpf.perf.events import traps_after_store
from pyperfbpf.samples.rows import Row
from pyperfbpf.symbols.stacks.resolve import Frame

_VERBS = {"w": "wrote", "rw": "read or wrote", "x": "executed"}


@click.command()
@click.argument("watched", metavar="SYMBOL_OR_ADDRESS")
@click.option("--size", type=int, default=8, metavar="N", help="Bytes to watch: 1, 2, 4 or 8.  [default: 8]")
@click.option(
    "--access", type=click.Choice(list(_VERBS), False), default="w", help="Writes, reads too, or execution."
)
@options.filter_options
@click.option("--stop", is_flag=True, help="Leave the process stopped at the first match, for a debugger.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="End after this many matches.")
@click.option(
    "--call-graph",
    type=click.Choice(["auto", "fp", "dwarf", "python", "mixed"], False),
    default="auto",
    help="[default: auto]",
)
@click.option("-p", "--pid", type=click.IntRange(1), metavar="PID", help="Watch a running process.")
@click.argument("command", nargs=-1)
def watch(
    watched: str,
    size: int,
    access: str,
    where: tuple[str, ...],
    where_file: BinaryIO | None,
    stop: bool,
    limit: int | None,
    call_graph: str,
    pid: int | None,
    command: tuple[str, ...],
) -> int:
    """Print who writes what to a variable, with stacks.

    \b
      pyperfbpf watch counter --where "value == 77777" --stop -- ./app
    """
    options.at_most_one({"-p": pid, "a command": command})
    options.at_most_one({"--stop": stop, "--limit": limit})
    if not pid and not command:
        raise click.UsageError("say whose memory to watch: -- COMMAND, or -p PID.")
    has_value = access != "x" and traps_after_store()
    profiler = pb.Profiler(
        pb.Watchpoint(watched, size, access),
        pb.Process(pid) if pid else pb.Command(command),
        where=options.filter_text(where, where_file),
        fields=["comm", "value"] if has_value else ["comm"],
        stacks=call_graph,
        signal=signal.SIGSTOP if stop else None,
        limit=1 if stop else limit,
    )
    with interruptible() as interruption, closing(profiler):
        started = time.monotonic_ns()
        profiler.start()
        last = _print_hits(profiler, f"{_VERBS[access]} {printable(watched)}", started, interruption)
        cut_short = is_cut_short(profiler, limit) and not interruption
        profiler.close()
        say(f"watchpoint on {printable(watched)}\n{account(profiler.stats)}")
    if stop and last:
        say(f"Process {last.pid} is stopped right there, in thread {last.tid}.")
        say(f"  debug it:   gdb -p {last.pid}\n  resume it:  kill -CONT {last.pid}")
        return 0
    return exit_status(profiler.returncode, cut_short=cut_short)


def _print_hits(profiler: pb.Profiler, deed: str, started: int, interruption: Interruption) -> Row | None:
    last = None
    while not interruption and (batch := profiler.read(TICK)) is not None:
        for last in sorted(batch, key=lambda row: row.time):
            if interruption:
                break
            who = f"{printable(last.comm or '?')} (pid {last.pid}, tid {last.tid})"
            what = f"{deed}{_value_text(last.value)}" if "value" in batch else deed
            heading = click.style(f"{(last.time - started) / 1e9:.6f}  {who} {what}", bold=True)
            click.echo("\n".join([heading, *map(_frame_text, last.stack or ())]))
    return last


def _value_text(value: int | None) -> str:
    return ", which could not be read" if value is None else f" = {value} ({value:#x})"


def _frame_text(frame: Frame) -> str:
    if not frame.symbol:
        return f"    {frame.address:#x}  {frame_name(frame)}"
    source = f"{printable(frame.file)}:{frame.line or '?'}" if frame.file else module_name(frame)
    return f"    {frame_name(frame)}  {source}"
