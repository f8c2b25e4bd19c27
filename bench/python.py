"""What Python's stacks cost, beside py-spy and beside native stacks."""

import random
import resource
import signal
import statistics
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench.contestants import STRAY, ours, perf_record
from bench.processes import PROGRAMS, await_ready, finish, read_line, running
from bench.results import Invalid, Row, benchmark
from bench.turns import DEPTH, PAGES, added_costs, subjects
from tests.packages import conda

_WORK = 1 << 15  # units a turn, which take some 30 ms
_SECONDS = 10  # of work under each profiler
_COPIES = 4  # two copies of one contestant can differ by as much as the goal allows


@benchmark()
def python_faults(settings):
    """Python stacks 40 deep, for every page fault

    The stack has 40 different functions. To see that they are still the ones that it has named, each sample reads
    one counter from 3.13, every code object in 3.12, and also their names and line tables before that.
    perf takes a native stack of 40 frames.
    """
    seen = settings.rounds * PAGES
    pythons = {version: conda(f"python={version}") / "bin/python" for version in ("3.11", "3.12", "3.14")}
    keeping = partial(ours, fields=["addr"], stacks="python", seen=seen, kept=seen, slack=STRAY)
    contestants = {
        version: partial(keeping, output=settings.scratch / f"{version}.data") for version in pythons
    }
    contestants["perf"] = lambda subject: perf_record(
        subject, "-g", output=settings.scratch / "g.data", kept=seen
    )
    ns = added_costs(contestants, settings.rounds, depth=DEPTH, pythons=pythons)
    for version in pythons:
        yield Row(
            f"40 frames of Python {version}", ns[version], "ns", ns["perf"], "perf record -g", at_most=1
        )


@benchmark()
def python_rejected(settings):
    """a rejected sample, with Python stacks on

    The filter keeps nothing. Each figure is the mean of four copies.
    """
    rejecting = partial(ours, where="addr in 1..2", seen=settings.rounds * PAGES)
    kinds = ("python", "mixed", False)
    contestants = {(kind, copy): partial(rejecting, stacks=kind) for kind in kinds for copy in range(_COPIES)}
    each = added_costs(contestants, settings.rounds, pythons=dict.fromkeys(contestants, sys.executable))
    ns = {kind: statistics.fmean(each[kind, copy] for copy in range(_COPIES)) for kind in kinds}
    for kind in kinds[:2]:
        yield Row(f'rejected, with `stacks="{kind}"`', ns[kind], "ns", ns[False], "no stacks", at_most=1.05)


@benchmark(runs=3)
def python_cpu(settings):
    """Python stacks 40 deep, at 999 Hz

    The cost is the time that the target loses and the profiler's own CPU time together, as a share of 10 s of work.
    A profiled and a bare process take turns of 30 ms. Each tool's start-up is left out, but its naming of frames and
    its writing of folded stacks count. py-spy's CPU time during the bare process's turns is left out, and ours is not.
    """
    folded = settings.scratch / "python.folded"
    for kind, flags in (("python", ()), ("mixed", ("--native",))):
        share = _cost(partial(_ours, kind), folded, settings, idle_counts=True)
        other = _cost(partial(_py_spy, flags), folded, settings, idle_counts=False)
        against = " ".join(("py-spy record", *flags))
        yield Row(f'`stacks="{kind}"` at 999 Hz', share, "%", other, against, times_less=20)


def _cost(tool, folded, settings, *, idle_counts):
    """The cost in percent. A tool is a context manager that gives its process once that samples, and ends it."""
    with subjects(0, "work", pythons=[sys.executable] * 2) as (bare, profiled):
        losses, work, idle = [], 0, 0.0
        with tool(profiled, folded) as process:
            clock = ~process.pid << 3 | 2  # as clock_getcpuclockid() makes it
            before = time.clock_gettime(clock) + _cpu_of_children()
            while work < settings.scale * _SECONDS * 1e9:
                times = {}
                for subject in random.sample([bare, profiled], 2):
                    began = time.clock_gettime(clock)
                    times[subject] = subject.turn(_WORK)["wall"]
                    idle += time.clock_gettime(clock) - began if subject is bare else 0
                losses.append(times[profiled] / times[bare] - 1)
                work += times[bare]
        own = _cpu_of_children() - before - (0 if idle_counts else idle)
    lines = [line.rpartition(" ") for line in folded.read_text().splitlines()]
    deep = sum(int(weight) for stack, _, weight in lines if "left0" in stack and "work" in stack)
    if deep <= sum(int(weight) for _, _, weight in lines) / 2:
        raise Invalid("most of the profile does not have the stack that did the work")
    return 100 * (statistics.median(losses) + own / (work / 1e9))


def _cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@contextmanager
def _ours(kind, subject, folded):
    with running([sys.executable, PROGRAMS / "record_python.py", subject.pid, kind, folded]) as process:
        await_ready(process)
        yield process
        finish(process)


@contextmanager
def _py_spy(flags, subject, folded):
    command = [
        Path(sys.executable).with_name("py-spy"),
        "record",
        "-r",
        999,
        "-f",
        "raw",
        "-o",
        folded,
        *flags,
    ]
    with running([*command, "-p", subject.pid]) as process:
        read_line(process)
        yield process
        process.send_signal(signal.SIGINT)
        finish(process)
