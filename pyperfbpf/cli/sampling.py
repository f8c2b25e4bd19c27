"""What `record` and `top` share: the options that say what to sample, and how they become a Profiler's."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, BinaryIO

import click

import pyperfbpf as pb
from pyperfbpf.cli import options
from pyperfbpf.cli.events import Choice, events_of
from pyperfbpf.cli.options import Function
from pyperfbpf.cli.terminal import plural
from pyperfbpf.errors import UsageError, printable
from pyperfbpf.filters.lists import split_list
from pyperfbpf.live.system import interrupts
from pyperfbpf.live.system.child import Child, Launch
from pyperfbpf.perf.cpus import parse_cpus

_POSITIVE = click.IntRange(1)
_EVENT_OPTIONS: list[Callable[[Any], Any]] = [
    click.option(
        "-e",
        "--event",
        "events",
        metavar="EVENT",
        multiple=True,
        help="See `list events`. It can repeat, each with its own --where, -c or -F after it.  [default: cpu-clock]",
    ),
    click.option(
        "-c", "--count", "period", type=_POSITIVE, multiple=True, metavar="N", help="Sample every Nth event."
    ),
    click.option(
        "-F",
        "--freq",
        "frequency",
        type=options.frequency,
        multiple=True,
        metavar="HZ",
        help="Samples a second.  [default: 999]",
    ),
    options.filter_options,
    click.option("-g", "stacks", is_flag=True, help="Record whole stacks. They need no frame pointers."),
    click.option(
        "--call-graph",
        type=click.Choice(["auto", "fp", "dwarf", "python", "mixed"], False),
        help="auto is -g. fp follows frame pointers, and dwarf copies the stack. python and mixed show Python frames.",
    ),
    click.option("--inside", metavar="FUNC", help="Sample a thread only while it is in this function."),
    click.option(
        "--program", metavar="OBJ[:NAME]", help="Run your own BPF program on what the filter keeps."
    ),
    click.option("--limit", type=_POSITIVE, metavar="N", help="End after this many kept samples."),
    click.option("--duration", type=options.seconds, metavar="SECONDS", help="End after this long."),
    click.option(
        "-m",
        "--mmap-pages",
        "buffer_size",
        type=options.size,
        metavar="SIZE",
        help="Each CPU's ring: pages, or as in 8M.",
    ),
]
_TARGET_OPTIONS: list[Callable[[Any], Any]] = [
    click.option(
        "-p",
        "--pid",
        type=options.ids,
        multiple=True,
        metavar="PID",
        help="Sample running processes, as in 12,34.",
    ),
    click.option(
        "-t", "--tid", type=options.ids, multiple=True, metavar="TID", help="Sample threads, as in 12,34."
    ),
    click.option(
        "--children", is_flag=True, help="With -p, also sample the children that are already there."
    ),
    click.option("-a", "--all-cpus", is_flag=True, help="Sample the whole system."),
    click.option(
        "-C", "--cpu", "cpus", metavar="CPUS", help="Sample whatever runs on these CPUs, as in 0-3,8."
    ),
    click.option("-G", "--cgroup", metavar="CGROUP", help="Sample a cgroup."),
    click.option("--name", metavar="GLOB", help="Sample every process with this name, now or later."),
    click.argument("command", nargs=-1),
]


def event_options(command: Function) -> Function:
    """Adds the options that choose events and filter them. The command must be of the class InOrder."""
    return _with_options(command, _EVENT_OPTIONS)


def target_options(command: Function) -> Function:
    """Adds the options that choose a target, and the argument `command`."""
    return _with_options(command, _TARGET_OPTIONS)


def _with_options(command: Function, added: list[Callable[[Any], Any]]) -> Function:
    for option in reversed(added):
        option(command)
    return command


def take_other_target(values: dict[str, Any]) -> Any:
    """Takes the target's options out of `values`. The result is None if they name no target."""
    return _other_target(*map(values.pop, ("pid", "tid", "children", "all_cpus", "cpus", "cgroup", "name")))


def _other_target(
    pid: tuple[list[int], ...],
    tid: tuple[list[int], ...],
    children: bool,
    all_cpus: bool,
    cpus: str | None,
    cgroup: str | None,
    name: str | None,
) -> Any:
    """perf's -a is implied by -C and -G, and is often written beside them."""
    if children and not pid:
        raise click.UsageError("--children goes with -p. A command's children are always sampled.")
    running: list[pb.Process | pb.Thread] = [
        *(pb.Process(each, children=children) for listed in pid for each in listed),
        *(pb.Thread(each) for listed in tid for each in listed),
    ]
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


def settings(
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


def load_program(text: str, stack: ExitStack) -> Any:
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
def start_timer(
    command: tuple[str, ...], stack: ExitStack, streams: tuple[Any, Any, Any] = (None, None, None)
) -> Child:
    """It is started as a Command is, so that it meets the same world and its status is as sure."""
    timer = stack.enter_context(closing(Child(Launch(command, None, None, streams))))
    stack.callback(timer.terminate)
    timer.release()
    return timer
