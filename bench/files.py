"""Working on recordings that perf made, against `perf script`."""

import os
import statistics
import subprocess
import sys

from bench.contestants import STRAY, perf_record
from bench.processes import PROGRAMS, run
from bench.results import Row, expect
from bench.turns import DEPTH, KEPT, PAGES, subjects
from tests.peers import perf

_REPEATS = 5
_LINEAR = 13  # the most that 10 times the samples may multiply the time by


def load(settings):
    """loading and filtering 5 M samples"""
    results = []
    for rounds in _sizes(settings, 5_000_000):
        path, kept = _record(settings, rounds)
        results.append(_filter(path, kept, rounds))
    (tenth, _, _), (seconds, script, peak) = results
    what = f"loading and filtering {rounds * PAGES / 1e6:.2g} M samples"
    yield Row(what, seconds, "s", script, "perf script -F ip,addr", times_less=20)
    yield Row("its peak memory", peak, "MiB", path.stat().st_size / 2**20, "the file", at_most=2.5)
    yield Row("its growth", seconds, "s", tenth, "a tenth of the samples", at_most=_LINEAR)
    seconds, script, _ = _filter(*_record(settings, rounds, processes=2), rounds)
    yield Row("the same from two CPUs at once", seconds, "s", script, "perf script -F ip,addr", times_less=20)


def fold(settings):
    """1 M stacks to folded text"""
    results, folded = [], settings.scratch / "stacks.folded"
    for rounds in _sizes(settings, 1_000_000):
        path, _ = _record(settings, rounds, "-g", depth=DEPTH)
        results.append(_in_turns(["fold", path, folded], ["-i", path], samples=rounds * PAGES, slack=STRAY))
        lines = [line.rpartition(" ") for line in folded.read_text().splitlines()]
        expect("the folded text", sum(int(n) for stack, _, n in lines if "touch" in stack), rounds * PAGES)
    (tenth, _, _), (seconds, script, _) = results
    yield Row(
        f"folding {rounds * PAGES / 1e6:.2g} M stacks", seconds, "s", script, "perf script", times_less=10
    )
    yield Row("its growth", seconds, "s", tenth, "a tenth of the stacks", at_most=_LINEAR)


def _sizes(settings, samples):
    """The rounds that make a tenth of the samples, and all of them."""
    tenth = max(round(settings.scaled(samples) / PAGES / 10), 1)
    return tenth, 10 * tenth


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
    """(our seconds, the seconds of `perf script`, our peak MiB)"""
    runs, scripts = [], []
    for _ in range(_REPEATS):
        runs.append(run([sys.executable, PROGRAMS / "on_file.py", *ours]))
        expect("pyperfbpf", int(runs[-1].output.split()[0]), samples, slack)
        scripts.append(run([perf(), "script", *theirs], stdout=subprocess.DEVNULL).seconds)
    seconds = statistics.median(float(done.output.split()[1]) for done in runs)
    return seconds, statistics.median(scripts), max(done.peak_mib for done in runs)
