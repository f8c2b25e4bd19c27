"""Computing with a Recording, and shipping it."""

import gzip
import math
import time
from functools import cache

import numpy as np

import pyperfbpf as pb
from bench.processes import native
from bench.results import Row, benchmark, expect

_LINEAR = 13  # the most that 10 times the samples may multiply the time by
_STACKS = 10_000
_REPEATS = 3


@benchmark()
def ship(settings):
    """a window to pprof bytes

    `window.to_bytes("pprof")` on a window of 10,000 page faults, each with a stack of its own that is 20 frames
    deep, among 256 functions with line tables. It is a running Profiler's second window, so the binary has been
    read, but none of this window's stacks has been named.
    """
    command = pb.Command([native("many_stacks.c"), str(_STACKS)])
    options = {"period": 1, "stacks": True, "where": "ip in symbol('touch')", "buffer_size": 16 << 20}
    with pb.Profiler("page-faults", command, **options) as profiler:
        times = []
        for window in profiler.windows(0.5):
            start = time.perf_counter()
            data = window.to_bytes("pprof")
            seconds = time.perf_counter() - start
            if len(window) == _STACKS:
                times.append(seconds)
                expect("the window's stacks", len(set(window["stack"])), _STACKS)
                expect("the profile's leaf", gzip.decompress(data).count(b"\x05touch"), 1)
            if len(times) == 2:
                profiler.close()
                break
    expect("whole windows", len(times), 2)
    yield Row(f"{_STACKS:,} distinct stacks to pprof bytes", 1e3 * times[1], "ms", at_most=20)


@benchmark(runs=3)
def compute(settings):
    """mask, `top` and `concat` on 5 M samples

    Page faults of one thread, in seven columns, beside a DataFrame of the same columns. The mask keeps a random
    half. `top` adds up the periods of 1,024 pages, against `groupby().sum().sort_values()`. `concat` joins the
    ten consecutive tenths. Each figure is the best of three turns.
    """
    whole = _faults(settings.scaled(5_000_000))
    tenth, full = _measure(whole[: len(whole) // 10]), _measure(whole)
    for name, (ours, theirs) in full.items():
        yield Row(f"{name} on {len(whole) / 1e6:.2g} M samples", ours, "s", theirs, "pandas", at_most=2)
        yield Row(
            f"the growth of {name}", ours, "s", tenth[name][0], "a tenth of the samples", at_most=_LINEAR
        )


@cache
def _faults(count):
    command = pb.Command([native("many_stacks.c"), str(count), "flat"])
    options = {"period": 1, "fields": ["addr"], "where": "ip in symbol('touch')", "buffer_size": 64 << 20}
    rec = pb.record("page-faults", command, **options)
    expect("the recording", len(rec), count)
    return rec


def _measure(rec):
    import pandas

    frame, mask = rec.to_pandas(), np.random.default_rng(0).random(len(rec)) < 0.5
    cuts = [slice(len(rec) * n // 10, len(rec) * (n + 1) // 10) for n in range(10)]
    parts, frames = [rec[cut] for cut in cuts], [frame.iloc[cut] for cut in cuts]
    jobs = {
        "a mask": (lambda: rec[mask], lambda: frame[mask]),
        "`top`": (lambda: rec.top("addr"), lambda: frame.groupby("addr")["period"].sum().sort_values()),
        "`concat`": (lambda: pb.concat(parts), lambda: pandas.concat(frames, ignore_index=True)),
    }
    return {name: _best(name, pair) for name, pair in jobs.items()}


def _best(name, pair):
    best, sizes = [math.inf, math.inf], [0, 0]
    for _ in range(_REPEATS):
        for side, job in enumerate(pair):
            start = time.perf_counter()
            sizes[side] = len(job())
            best[side] = min(best[side], time.perf_counter() - start)
    expect(name, *sizes)
    return best
