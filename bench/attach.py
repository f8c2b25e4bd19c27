"""Attaching to a process that has many threads."""

import gc
import os
import statistics
import time

import pyperfbpf as pb
from bench.results import Row, benchmark, expect
from tests.faults import release, waiting

_THREADS = 2000
_REPEATS = 7


@benchmark()
def attach(settings):
    """attaching to 2,000 threads

    The time is from making a `cpu-clock` Profiler to the return of `start()`, in a Python that has attached before.
    A process of 2,000 sleeping threads and one of a single thread take turns, and each gives the median of 7.
    Descriptors are those that the started Profiler holds, against a process of a quarter as many threads.
    """
    count = settings.scaled(_THREADS)
    # The workload starts half of its workers before it waits.
    with waiting(1, 1) as single, waiting(count // 2, 1) as quarter, waiting(2 * count, 1) as crowd:
        fewer = _attach(quarter)[1]
        turns = [(*_attach(single), *_attach(crowd)) for _ in range(_REPEATS)]
        _check(crowd, 2 * count)
    one, _, many, descriptors = map(statistics.median, zip(*turns, strict=True))
    yield Row(f"attaching to {count:,} threads", many, "ms", one, "one thread", at_most=1.5)
    yield Row("its descriptors", descriptors, "descriptors", fewer, f"{count // 4:,} threads", at_most=1)


def _attach(process):
    """Gives the ms that it took, and the descriptors."""
    gc.collect()  # The last Profiler may still hold files that this one would share.
    before, began = len(os.listdir("/proc/self/fd")), time.perf_counter()
    with pb.Profiler("cpu-clock", pb.Process(process.pid)):
        return 1000 * (time.perf_counter() - began), len(os.listdir("/proc/self/fd")) - before


def _check(process, workers):
    """Each worker takes one fault in `touch`, so this shows that every thread is sampled."""
    where = "ip in symbol('touch')"
    with pb.Profiler("page-faults", pb.Process(process.pid), period=1, where=where) as profiler:
        release(process)
        process.wait()
    expect("pyperfbpf", len(set(profiler.recording()["tid"].tolist())), workers)
