"""Whole stacks of code without frame pointers, against perf on the same code with them."""

import json
import statistics
import subprocess
import sys
import time
from functools import partial

import pyperfbpf as pb
from bench.contestants import RING, STRAY, ours, perf_record
from bench.processes import PROGRAMS, await_ready, run, running
from bench.results import Row, benchmark, expect
from bench.turns import KEPT, PAGES, added_costs, subjects
from tests.peers import perf

_WITH_FRAME_POINTERS = ("-O2", "-DDISTINCT")
_WITHOUT = (*_WITH_FRAME_POINTERS, "-fomit-frame-pointer")
_FRAMES = 40
_NUMPY = "import numpy, sys; print('ready', flush=True); sys.stdin.read()"


@benchmark()
def unwind(settings):
    """stacks of 40 distinct functions without frame pointers

    perf profiles a build with frame pointers. Both write every kept sample to a file. The filter on callers
    names a function that is never on the stack, so it rejects a sample only after a walk to the entry.
    """
    seen, kept, scratch = settings.rounds * PAGES, settings.rounds * KEPT, settings.scratch
    our = partial(ours, seen=seen, fields=["addr"], stacks=True)

    def their(name, **options):
        return lambda subject: perf_record(subject, "-g", output=scratch / name, **options)

    contestants = {
        "all": partial(our, output=scratch / "all.data", kept=seen, slack=STRAY),
        "few": partial(our, output=scratch / "few.data", where="addr in $kept", kept=kept),
        "none": partial(our, where="stack has symbol('write_counter')"),
        "perf": their("perf.data", kept=seen),
        "perf few": their("perf-few.data", kept=kept, filtered=True),
    }
    builds = {name: _WITH_FRAME_POINTERS if "perf" in name else _WITHOUT for name in contestants}
    ns = added_costs(contestants, settings.rounds, builds=builds)
    _expect_whole(pb.load(scratch / "all.data"), seen)
    yield Row("every sample kept", ns["all"], "ns", ns["perf"], "perf record -g", at_most=0.6)
    yield Row("1 in 128 kept", ns["few"], "ns", ns["perf few"], "perf record -g --filter", at_most=0.1)
    yield Row("rejected by `stack has`", ns["none"], "ns", ns["perf"], "perf record -g", at_most=0.5)


def _expect_whole(samples, count):
    whole = samples.where("ip in symbol('touch') and stack has symbol('_start')")
    expect("pyperfbpf (whole stacks)", len(whole), count)
    expect("pyperfbpf (frames)", len(next(iter(whole)).stack), _FRAMES)


@benchmark(runs=3)
def unwound(settings):
    """from the end of recording to folded stacks, without frame pointers

    Both record the same 65,536 faults, under 40 distinct functions. Our time is that of finishing the file,
    loading it and folding its stacks. perf's is that of `perf script --no-inline` alone, on a file from
    `--call-graph dwarf` with its default copy of 8 KiB.
    """
    rounds, scratch = max(settings.scaled(8), 1), settings.scratch
    our_file, their_file, folded = (scratch / name for name in ("ours.data", "dwarf.data", "ours.folded"))
    with subjects(2, builds=[_WITHOUT] * 2) as (first, second):
        options = {"period": 1, "fields": ["addr"], "stacks": True, "buffer_size": RING, "output": our_file}
        with pb.Profiler("page-faults", pb.Process(first.pid), **options):
            first.turn(rounds * PAGES)
            began = time.perf_counter()
        seconds = time.perf_counter() - began
        with perf_record(second, "--call-graph", "dwarf", output=their_file, kept=rounds * PAGES):
            for _ in range(rounds * PAGES // 256):  # perf would lose samples of this size at full speed
                second.turn(256)
                time.sleep(0.02)
    seconds += float(
        run([sys.executable, PROGRAMS / "on_file.py", "fold", our_file, folded]).output.split()[1]
    )
    lines = [line.rpartition(" ") for line in folded.read_text().splitlines()]
    whole = (int(count) for stack, _, count in lines if "_start" in stack and stack.endswith("touch"))
    expect("the folded text", sum(whole), rounds * PAGES)
    script = run([perf(), "script", "--no-inline", "-i", their_file], stdout=subprocess.DEVNULL).seconds
    our_size, their_size = (path.stat().st_size / 2**20 for path in (our_file, their_file))
    yield Row("to folded stacks", seconds, "s", script, "perf script", times_less=50)
    yield Row("the file", our_size, "MiB", their_size, "--call-graph dwarf", at_most=0.1)


@benchmark()
def tables(settings):
    """what unwinding adds to attaching to python3 with numpy loaded

    A fresh process starts a Profiler, with stacks and without, 3 times each in turn. With stacks, every library
    has its table by the time that it has started. Memory is that process's peak, and its BPF maps and programs.
    """
    with running([sys.executable, "-c", _NUMPY]) as target:
        await_ready(target)
        starting = [sys.executable, PROGRAMS / "starting.py", target.pid]
        pairs = [[run([*starting, stacks]) for stacks in ("yes", "no")] for _ in range(3)]
    milliseconds, mebibytes = [], []
    for pair in pairs:
        (seconds, in_kernel), (bare_seconds, bare_in_kernel) = (json.loads(each.output) for each in pair)
        milliseconds.append(1000 * (seconds - bare_seconds))
        mebibytes.append(pair[0].peak_mib - pair[1].peak_mib + (in_kernel - bare_in_kernel) / 2**20)
    yield Row("time added to starting", statistics.median(milliseconds), "ms", at_most=150)
    yield Row("memory added", statistics.median(mebibytes), "MiB", at_most=20)
