"""Working on recordings that perf made, against `perf script`."""

import statistics
import subprocess
import sys

from bench.contestants import STRAY, perf_record
from bench.processes import PROGRAMS, run
from bench.results import Row, expect
from bench.turns import DEPTH, KEPT, PAGES, subjects
from tests.peers import perf

_REPEATS = 3
_LINEAR = 13  # the most that 10 times the samples may multiply the time by


def load(settings):
    """loading and filtering 5 M samples"""
    results = []
    for rounds in _sizes(settings, 5_000_000):
        path, kept = _record(settings, rounds)
        where = f"addr in {kept.start}..{kept.stop}"
        results.append(_ours("where", path, where, samples=rounds * KEPT))
    (tenth, _), (seconds, peak) = results
    script = run([perf(), "script", "-i", path, "-F", "ip,addr"], stdout=subprocess.DEVNULL).seconds
    what = f"loading and filtering {rounds * PAGES / 1e6:.2g} M samples"
    yield Row(what, seconds, "s", script, "perf script -F ip,addr", times_less=20)
    yield Row("its peak memory", peak, "MiB", path.stat().st_size / 2**20, "the file", at_most=2.5)
    yield Row("its growth", seconds, "s", tenth, "a tenth of the samples", at_most=_LINEAR)


def fold(settings):
    """1 M stacks to folded text"""
    results, folded = [], settings.scratch / "stacks.folded"
    for rounds in _sizes(settings, 1_000_000):
        path, _ = _record(settings, rounds, "-g", depth=DEPTH)
        results.append(_ours("fold", path, folded, samples=rounds * PAGES, slack=STRAY)[0])
        lines = [line.rpartition(" ") for line in folded.read_text().splitlines()]
        expect("the folded text", sum(int(n) for stack, _, n in lines if "touch" in stack), rounds * PAGES)
    script = run([perf(), "script", "-i", path], stdout=subprocess.DEVNULL).seconds
    yield Row(
        f"folding {rounds * PAGES / 1e6:.2g} M stacks", results[1], "s", script, "perf script", times_less=10
    )
    yield Row("its growth", results[1], "s", results[0], "a tenth of the stacks", at_most=_LINEAR)


def _sizes(settings, samples):
    """The rounds that make a tenth of the samples, and all of them."""
    tenth = max(round(settings.scaled(samples) / PAGES / 10), 1)
    return tenth, 10 * tenth


def _record(settings, rounds, *flags, depth=1):
    path = settings.scratch / f"{rounds}.data"
    with (
        subjects(1, depth=depth) as (subject,),
        perf_record(subject, "--sample-cpu", *flags, output=path, kept=rounds * PAGES),
    ):
        for _ in range(rounds):
            subject.turn(PAGES)
    return path, subject.kept


def _ours(*arguments, samples, slack=0):
    """(seconds, peak MiB)"""
    runs = [run([sys.executable, PROGRAMS / "on_file.py", *arguments]) for _ in range(_REPEATS)]
    expect("pyperfbpf", int(runs[0].output.split()[0]), samples, slack)
    return statistics.median(float(done.output.split()[1]) for done in runs), max(
        done.peak_mib for done in runs
    )
