"""`pyperfbpf record`"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import Any

import click

import pyperfbpf as pb
from pyperfbpf.cli import options, sampling
from pyperfbpf.cli.events import InOrder
from pyperfbpf.cli.running import TICK, exit_status, interruptible, is_cut_short
from pyperfbpf.cli.terminal import account, plural, print_json, progress, say
from pyperfbpf.errors import UsageError, printable
from pyperfbpf.formats.atomic import check_writable
from pyperfbpf.formats.export import PERF_DATA, check_suffix, is_export
from pyperfbpf.rotation import Rotation
from pyperfbpf.symbols.runtimes.cpython.binaries import interpreters


@click.command(cls=InOrder, context_settings={"allow_interspersed_args": False})
@sampling.event_options
@click.option("-d", "--data", is_flag=True, help="Record data addresses.")
@click.option("--fields", metavar="A,B", multiple=True, help="Record these too. See `list fields`.")
@click.option(
    "--count-by", metavar="EXPR", multiple=True, help="Count in the kernel: by this, `comm` or `stack`."
)
@click.option(
    "-o", "--output", metavar="FILE", help=".data, .html, .pb.gz, .folded or .parquet.  [default: perf.data]"
)
@click.option(
    "--switch-output", type=options.interval, metavar="TIME", help="Start a new file this often, as in 60s."
)
@click.option("--json", "as_json", is_flag=True, help="Print the Stats as a last line of JSON.")
@sampling.target_options
def record(
    *,
    command: tuple[str, ...],
    duration: float | None,
    output: str | None,
    switch_output: float | None,
    as_json: bool,
    program: str | None,
    **more: Any,
) -> int:
    """Sample a command, a process or the system, and keep what a filter picks.

    With another target, COMMAND only sets how long to sample, as in `record -a -- sleep 5`.

    \b
      pyperfbpf record -e page-faults -c 1 -g --where "addr in mapping('[heap]')" -- ./app
    """
    other = sampling.take_other_target(more)
    if other is None and not command:
        raise click.UsageError(
            "say what to sample: -- COMMAND, -p PID, -t TID, -a, -C CPUS, -G CGROUP or --name GLOB."
        )
    events, settings = sampling.settings(**more)
    counting = bool(settings["count_by"])
    options.at_most_one({"--count-by": counting, "--switch-output": switch_output})
    output = "perf.data" if output is None and not counting else output
    streamed = output is not None and _is_streamed(output, counting)
    if switch_output and output == os.devnull:
        raise click.UsageError(f"--switch-output names its files after -o, which {os.devnull} cannot do.")
    if switch_output and switch_output < 0.1:
        raise click.UsageError("--switch-output is at least 100ms.")

    with interruptible() as interruption, ExitStack() as stack:
        profiler = pb.Profiler(
            events,
            other or pb.Command(command),
            program=None if program is None else sampling.load_program(program, stack),
            output=output if streamed and not switch_output else None,
            **settings,
        )
        rotation = None
        if output and switch_output:
            rotation = Rotation(output + PERF_DATA if _is_plain(output) else output, switch_output)
        with ThreadPoolExecutor(1, "pyperfbpf-rotate") as worker, closing(profiler):
            profiler.start()
            event = ",".join(profiler.events)
            rotating = worker.submit(rotation.run, profiler.windows) if rotation else None
            timer = sampling.start_timer(command, stack) if other and command else None
            _follow(
                profiler,
                event,
                duration,
                lambda: bool(interruption or (timer and timer.reap()) or (rotating and rotating.done())),
            )
            terminated = not timer.reap() if timer else is_cut_short(profiler, settings["limit"])
        if rotating:
            rotating.result()
        if timer:
            timer.terminate()
        returncode = (timer or profiler).returncode

        recording = profiler.recording()
        each = rotation.stats if rotation else {name: recording.of(name).stats for name in recording.events}
        for name, stats in each.items():
            say(f"{printable(name)}\n{account(stats)}")
        if more["stacks"] and not more["call_graph"] and any(interpreters(recording._history).values()):
            say(
                "These stacks show Python's interpreter. For its functions and lines, use --call-graph mixed."
            )
        if rotation:
            output = rotation.latest
            say(f"wrote {plural(rotation.files, 'file')}, the last being {printable(output)}")
        elif output:
            if not streamed:
                recording.save(output)
            say(f"wrote {printable(output)}")
        tables = [] if recording.counts is None else _report_counts(recording.counts, as_json)
        if as_json:
            if command:
                click.echo()  # the command's last line may have no end
            about = {"event": event, "output": output, "returncode": returncode}
            accounts = {
                "stats": asdict(profiler.stats),
                "events": {n: asdict(stats) for n, stats in each.items()},
            }
            print_json({**about, **accounts, "tables": tables})
    return exit_status(returncode, cut_short=terminated and not interruption)


def _is_streamed(output: str, counting: bool) -> bool:
    """perf.data is written as samples come. The others are written at the end, but checked now."""
    if not _is_plain(output) and check_suffix(output) != PERF_DATA:
        check_writable(output)
        return False
    if counting:
        raise UsageError("perf.data cannot hold counts. Give -o a .html, .pb.gz, .folded or .parquet file.")
    return True


def _is_plain(output: str) -> bool:
    """A name that asks for no format, as people give perf: `run1`, `perf.data.2`, `app.perf`, /dev/null."""
    name = os.path.basename(output).lower()
    return (
        name != "-"
        and not is_export(name)
        and ("." not in name or ".data." in name or name.endswith(".perf"))
    )


def _follow(profiler: pb.Profiler, event: str, duration: float | None, is_over: Callable[[], bool]) -> None:
    deadline = time.monotonic() + (duration or math.inf)
    with progress(printable(event)) as show:
        while not is_over() and (left := deadline - time.monotonic()) > 0:
            if profiler.wait(min(left, TICK)):
                break
            show(lambda: profiler.stats)


def _report_counts(counts: pb.Samples, as_json: bool) -> list[dict[str, Any]]:
    from pyperfbpf.cli.render import print_tables
    from pyperfbpf.cli.tables import tabulate

    tables = tabulate(counts, (), None if as_json else 64)
    if not as_json:
        print_tables(tables, counted=True, more="--json or -o FILE.parquet gives all")
    return [vars(table) for table in tables]
