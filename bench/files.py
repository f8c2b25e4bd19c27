"""Working on recordings that perf made, against `perf script`."""

import os
import subprocess
import sys
from functools import cache
from typing import NamedTuple

from bench.contestants import STRAY, perf_record
from bench.processes import PROGRAMS, run
from bench.results import Row, benchmark, expect
from bench.turns import DEPTH, KEPT, PAGES, subjects
from tests.peers import perf

_LINEAR = 13  # the most that 10 times the samples may multiply the time by


class _Times(NamedTuple):
    process: float  # our whole process, with Python's start and the imports
    calls: float
    script: float  # the whole process of `perf script`
    peak_mib: float


@benchmark(runs=3)
def load(settings):
    """loading and filtering 5 M samples

    `pb.load(path).where("addr in A..B")`, on 5 M page faults of one thread, of which 1 in 128 match. Then the
    same on the faults of two processes that run at once, which have to be put in time order.
    """
    results = []
    for rounds in _sizes(settings, 5_000_000):
        path, kept = _record(settings, rounds)
        results.append(_filter(path, kept, rounds))
    tenth, whole = results
    what, peer = f"loading and filtering {rounds * PAGES / 1e6:.2g} M samples", "perf script -F ip,addr"
    yield Row(what, whole.process, "s", whole.script, peer)
    yield Row("its peak memory", whole.peak_mib, "MiB", path.stat().st_size / 2**20, "the file", at_most=2.5)
    yield Row("its growth", whole.calls, "s", tenth.calls, "a tenth of the samples", at_most=_LINEAR)
    mixed = _filter(*_record(settings, rounds, processes=2), rounds)
    yield Row("the same from two CPUs at once", mixed.process, "s", mixed.script, peer)


@benchmark(runs=3)
def fold(settings):
    """1 M stacks to folded text

    `pb.load(path).save("stacks.folded")`, on 1 M stacks of 40 frames, of which 1,024 are distinct.
    """
    results, folded = [], settings.scratch / "stacks.folded"
    for rounds in _sizes(settings, 1_000_000):
        path, _ = _record(settings, rounds, "-g", depth=DEPTH)
        results.append(_in_turns(["fold", path, folded], ["-i", path], samples=rounds * PAGES, slack=STRAY))
        lines = [line.rpartition(" ") for line in folded.read_text().splitlines()]
        expect("the folded text", sum(int(n) for stack, _, n in lines if "touch" in stack), rounds * PAGES)
    tenth, whole = results
    what = f"folding {rounds * PAGES / 1e6:.2g} M stacks"
    yield Row(what, whole.process, "s", whole.script, "perf script", times_less=10)
    yield Row("its growth", whole.calls, "s", tenth.calls, "a tenth of the stacks", at_most=_LINEAR)


def _sizes(settings, samples):
    """The rounds that make a tenth of the samples, and all of them."""
    tenth = max(round(settings.scaled(samples) / PAGES / 10), 1)
    return tenth, 10 * tenth


@cache  # every run reads the same files
def _record(settings, rounds, *flags, depth=1, processes=1):
    """The processes share the rounds and run at once, each on a CPU of its own."""
    path, cpus = settings.scratch / f"{rounds}-{processes}.data", sorted(os.sched_getaffinity(0))
    with (
        subjects(processes, depth=depth) as (first, *others),
        perf_record(first, "--sample-cpu", *flags, output=path, kept=rounds * PAGES, others=others),
    ):
        for other, cpu in zip(others, cpus, strict=False):
            os.sched_setaffinity(other.pid, {cpu})
        for _ in range(rounds // processes):
            for other in others:
                other.begin(PAGES)
            first.turn(PAGES)
            for other in others:
                other.end()
    return path, [subject.kept for subject in (first, *others)]


def _filter(path, kept, rounds):
    where = " or ".join(f"addr in {span.start}..{span.stop}" for span in kept)
    return _in_turns(["where", path, where], ["-i", path, "-F", "ip,addr"], samples=rounds * KEPT)


def _in_turns(ours, theirs, *, samples, slack=0):
    done = run([sys.executable, PROGRAMS / "on_file.py", *ours])
    count, calls = done.output.split()
    expect("pyperfbpf", int(count), samples, slack)
    script = run([perf(), "script", *theirs], stdout=subprocess.DEVNULL)
    return _Times(done.seconds, float(calls), script.seconds, done.peak_mib)
