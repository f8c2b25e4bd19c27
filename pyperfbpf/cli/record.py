"""`pyperfbpf record`"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import Any, BinaryIO

import click

import pyperfbpf as pb
from pyperfbpf.cli import options
from pyperfbpf.cli.events import Choice, InOrder, events_of
from pyperfbpf.cli.running import TICK, exit_status, interruptible, is_cut_short
from pyperfbpf.cli.terminal import account, plural, print_json, progress, say
from pyperfbpf.errors import UsageError, printable
from pyperfbpf.filters.lists import split_list
from pyperfbpf.formats.atomic import check_writable
from pyperfbpf.formats.export import PERF_DATA, check_suffix, is_export
from pyperfbpf.live.system import interrupts
from pyperfbpf.live.system.child import Child, Launch
from pyperfbpf.perf.cpus import parse_cpus
from pyperfbpf.rotation import Rotation
from pyperfbpf.symbols.runtimes.cpython.binaries import interpreters

_POSITIVE = click.IntRange(1)


@click.command(cls=InOrder, context_settings={"allow_interspersed_args": False})
@click.option(
    "-e",
    "--event",
    "events",
    metavar="EVENT",
    multiple=True,
    help="See `list events`. It can be repeated, each with its own --where, -c or -F after it.  [default: cpu-clock]",
)
@click.option(
    "-c", "--count", "period", type=_POSITIVE, multiple=True, metavar="N", help="Sample every Nth event."
)
@click.option(
    "-F",
    "--freq",
    "frequency",
    type=options.frequency,
    multiple=True,
    metavar="HZ",
    help="Samples a second.  [default: 999]",
)
@options.filter_options
@click.option("-d", "--data", is_flag=True, help="Record data addresses.")
@click.option("--fields", metavar="A,B", multiple=True, help="Record these too. See `list fields`.")
@click.option("-g", "stacks", is_flag=True, help="Record whole stacks. They need no frame pointers.")
@click.option(
    "--call-graph",
    type=click.Choice(["auto", "fp", "dwarf", "python", "mixed"], False),
    help="auto is -g. fp follows frame pointers, and dwarf copies the stack. python and mixed show Python's frames.",
)
@click.option("--inside", metavar="FUNC", help="Sample a thread only while it is in this function.")
@click.option(
    "--count-by", metavar="EXPR", multiple=True, help="Count in the kernel: by this, `comm` or `stack`."
)
@click.option("--program", metavar="OBJ[:NAME]", help="Run your own BPF program on what the filter keeps.")
@click.option("--limit", type=_POSITIVE, metavar="N", help="End after this many kept samples.")
@click.option("--duration", type=options.seconds, metavar="SECONDS", help="End after this long.")
@click.option(
    "-m",
    "--mmap-pages",
    "buffer_size",
    type=options.size,
    metavar="SIZE",
    help="Each CPU's ring: pages, or as in 8M.",
)
@click.option(
    "-o", "--output", metavar="FILE", help=".data, .html, .pb.gz, .folded or .parquet.  [default: perf.data]"
)
@click.option(
    "--switch-output", type=options.interval, metavar="TIME", help="Start a new file this often, as in 60s."
)
@click.option("--json", "as_json", is_flag=True, help="Print the Stats as a last line of JSON.")
@click.option(
    "-p",
    "--pid",
    type=options.ids,
    multiple=True,
    metavar="PID",
    help="Sample running processes, as in 12,34.",
)
@click.option(
    "-t", "--tid", type=options.ids, multiple=True, metavar="TID", help="Sample threads, as in 12,34."
)
@click.option("--children", is_flag=True, help="With -p, also sample the children that are already there.")
@click.option("-a", "--all-cpus", is_flag=True, help="Sample the whole system.")
@click.option("-C", "--cpu", "cpus", metavar="CPUS", help="Sample whatever runs on these CPUs, as in 0-3,8.")
@click.option("-G", "--cgroup", metavar="CGROUP", help="Sample a cgroup.")
@click.option("--name", metavar="GLOB", help="Sample every process with this name, now or later.")
@click.argument("command", nargs=-1)
def record(
    *,
    command: tuple[str, ...],
    duration: float | None,
    output: str | None,
    switch_output: float | None,
    as_json: bool,
    program: str | None,
    pid: tuple[list[int], ...],
    tid: tuple[list[int], ...],
    children: bool,
    all_cpus: bool,
    cpus: str | None,
    cgroup: str | None,
    name: str | None,
    **sampling: Any,
) -> int:
    """Sample a command, a process or the system, and keep what a filter picks.

    With another target, COMMAND only sets how long to sample, as in `record -a -- sleep 5`.

    \b
      pyperfbpf record -e page-faults -c 1 -g --where "addr in mapping('[heap]')" -- ./app
    """
    if children and not pid:
        raise click.UsageError("--children goes with -p. A command's children are always sampled.")
    running: list[pb.Process | pb.Thread] = [
        *(pb.Process(each, children=children) for listed in pid for each in listed),
        *(pb.Thread(each) for listed in tid for each in listed),
    ]
    other = _other_target(running, all_cpus, cpus, cgroup, name)
    if other is None and not command:
        raise click.UsageError(
            "say what to sample: -- COMMAND, -p PID, -t TID, -a, -C CPUS, -G CGROUP or --name GLOB."
        )
    events, settings = _settings(**sampling)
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
            program=None if program is None else _load_program(program, stack),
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
            timer = _start_timer(command, stack) if other and command else None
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
        if (
            sampling["stacks"]
            and not sampling["call_graph"]
            and any(interpreters(recording._history).values())
        ):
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


def _other_target(
    running: list[pb.Process | pb.Thread],
    all_cpus: bool,
    cpus: str | None,
    cgroup: str | None,
    name: str | None,
) -> Any:
    """perf's -a is implied by -C and -G, and is often written beside them."""
    whole = all_cpus and cpus is None and cgroup is None
    flag = "-p" if running and isinstance(running[0], pb.Process) else "-t"
    options.at_most_one({flag: tuple(running), "-a": whole, "-C": cpus, "-G": cgroup, "--name": name})
    if running:
        return running
    if whole or cpus is not None:
        return pb.System(None if cpus is None else parse_cpus(cpus))
    if cgroup is not None:
        return pb.Cgroup(cgroup)
    return None if name is None else pb.Named(name)


def _settings(
    *,
    choices: list[Choice],
    where_file: BinaryIO | None,
    data: bool,
    fields: tuple[str, ...],
    stacks: bool,
    call_graph: str | None,
    inside: str | None,
    count_by: tuple[str, ...],
    **same: Any,
) -> tuple[list[pb.Event], dict[str, Any]]:
    """The events, and the Profiler's options."""
    options.at_most_one({"--count-by": count_by, "--limit": same["limit"]})
    options.at_most_one({"--where": any(choice.where for choice in choices), "--where-file": where_file})
    shared = {"where": options.filter_text(choices[0].where, where_file), "fields": split_list(fields)}
    keys = split_list(count_by)
    if keys and (stacks or call_graph):
        keys, stacks = [*keys, "stack"], False
    return events_of(choices, shared, data=data), {
        **same,
        **choices[0].rate(),
        "stacks": call_graph or stacks,
        "gate": None if inside is None else pb.Gate.inside(inside),
        "count_by": list(dict.fromkeys(keys)) or None,
    }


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


def _load_program(text: str, stack: ExitStack) -> Any:
    path, _, name = (text, "", "") if os.path.exists(text) or ":" not in text else text.rpartition(":")
    programs = stack.enter_context(pb.BpfObject(path)).programs
    if name:
        return programs[name]
    names = [name for name, program in programs.items() if program._is_perf_event]
    if len(names) != 1:
        cure = f"Name one: {', '.join(f'{path}:{name}' for name in names)}" if names else ""
        raise UsageError(
            printable(f'{path} has {plural(len(names), "program")} in SEC("perf_event"). {cure}')
        )
    return programs[names[0]]


@interrupts.held
def _start_timer(command: tuple[str, ...], stack: ExitStack) -> Child:
    """It is started as a Command is, so that it meets the same world and its status is as sure."""
    timer = stack.enter_context(closing(Child(Launch(command, None, None, (None, None, None)))))
    stack.callback(timer.terminate)
    timer.release()
    return timer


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
