"""What waits, tracepoints, calls and further events add to the target."""

import os
import random
import re
import signal
import statistics
from contextlib import contextmanager
from functools import partial

import pyperfbpf as pb
from bench.contestants import RING, STRAY
from bench.processes import await_ready, finish, native, read_line, run, running
from bench.results import Invalid, Row, benchmark, expect
from bench.turns import PAGES, added_costs
from tests.peers import perf
from tests.support import mount_tracefs

_TURNS = 15  # of some 10 ms, while one contestant is attached
_ROUNDS_FOR_A_BLOCK = 20


def _costs(contestants, settings, job, events):
    """The ns that each contestant adds to one event.

    These tools hook the whole machine, so they cannot be attached side by side. Instead they take turns at one
    process, and each is set against that process's time just before it attached and just after it left.
    """
    theirs = max(os.sched_getaffinity(0))
    with running(["taskset", "-c", theirs, native("busy.c"), job]) as process:

        def measure():
            def turn():
                print(events, file=process.stdin, flush=True)
                return int(read_line(process)) / events

            return statistics.median(turn() for _ in range(_TURNS))

        added, order, before = {name: [] for name in contestants}, list(contestants), measure()
        for _ in range(max(settings.rounds // _ROUNDS_FOR_A_BLOCK, 1)):
            random.shuffle(order)
            for name in order:
                with contestants[name](process.pid, _TURNS * events):
                    attached = measure()
                after = measure()
                added[name].append(attached - (before + after) / 2)
                before = after
    return {name: statistics.median(costs) for name, costs in added.items()}


@contextmanager
def _ours(event, pid, count, *, rejects=True, **options):
    with pb.Profiler(event, pb.Process(pid), buffer_size=RING, **options) as profiler:
        yield
    stats = profiler.stats
    expect("pyperfbpf (lost)", stats.lost, 0)
    if rejects:
        expect("pyperfbpf (filtered)", stats.filtered, count * 9 // 10, count)
    elif not stats.kept:
        raise Invalid("pyperfbpf took no samples")


@contextmanager
def _perf(scratch, flags, pid, count):
    output = scratch / "hooks.data"
    command = [perf(), "record", "-B", "-N", "--no-bpf-event", *flags, "-m", "64M", "-o", output, "-p", pid]
    with running([*command, "-D", -1, "--control", "fd:0,1"]) as process:
        print("enable", file=process.stdin, flush=True)
        read_line(process)
        yield
        print("stop", file=process.stdin, flush=True)
        process.wait()
        finish(process)
    samples = re.search(r"SAMPLE events: +(\d+)", run([perf(), "report", "--stats", "-i", output]).output)
    # perf adds up the waits in the kernel, and writes one sample for each stack.
    expect("perf", int(samples[1]) if samples else 0, 1 if "--off-cpu" in flags else count * 9 // 10, count)


@contextmanager
def _bpftrace(probe, condition, pid, count):
    """It says that it is ready from a timer, which it attaches with the probe."""
    script = f'{probe} /pid == {pid} && {condition}/ {{ @kept = count(); }} interval:ms:200 {{ printf("ready\\n"); }}'
    with running(["bpftrace", "-q", "-B", "line", "-e", script]) as process:
        await_ready(process)
        await_ready(process)
        yield
        process.send_signal(signal.SIGINT)
        if "@kept: " in finish(process).replace("@kept: 0", ""):
            raise Invalid("bpftrace kept a hit that its condition rejects")


@benchmark(runs=3)
def waits(settings):
    """two threads that switch as fast as they can, 40 frames deep

    They pass a byte to and fro on one CPU. The tools hook the whole machine, so they take turns at that one process,
    and each is set against its time just before and after. Ours takes whole stacks, and `off-cpu` keeps only waits
    of over 100 ms.
    """
    contestants = {
        "off-cpu": partial(_ours, "off-cpu", where="wait > 100ms", stacks=True),
        "wall-clock": partial(_ours, "wall-clock", rejects=False, frequency=99, stacks=True),
        "perf": partial(_perf, settings.scratch, ["--off-cpu", "-e", "dummy"]),
        "cs": partial(_perf, settings.scratch, ["-e", "cs", "-c", 1, "-g"]),
    }
    ns = _costs(contestants, settings, "switches", 4000)
    what = "a switch whose wait is rejected"
    yield Row(what, ns["off-cpu"], "ns", ns["perf"], "perf record --off-cpu", at_most=1 / 3)
    yield Row(what, ns["off-cpu"], "ns", ns["cs"], "perf record -e cs -c 1 -g", at_most=0.1)
    what = "a switch under `wall-clock` at 99 Hz"
    yield Row(what, ns["wall-clock"], "ns", ns["perf"], "perf record --off-cpu", at_most=1 / 3)


@benchmark(runs=3)
def hits(settings):
    """a tracepoint and a call, rejected by an argument

    Both tools pick out the one process and test the same argument. They take turns as in `waits`.
    """
    mount_tracefs()
    contestants = {
        "ours": partial(_ours, "syscalls:sys_enter_close", where="args.fd == 77777"),
        "bpftrace": partial(_bpftrace, "tracepoint:syscalls:sys_enter_close", "args->fd == 77777"),
    }
    ns = _costs(contestants, settings, "closes", 40_000)
    yield Row("a rejected tracepoint hit", ns["ours"], "ns", ns["bpftrace"], "bpftrace", at_most=1)
    contestants = {
        "ours": partial(_ours, "call:probed", where="arg0 == 77777"),
        "bpftrace": partial(_bpftrace, f"uprobe:{native('busy.c')}:probed", "arg0 == 77777"),
    }
    ns = _costs(contestants, settings, "calls", 4000)
    yield Row("a rejected call", ns["ours"], "ns", ns["bpftrace"], "bpftrace", at_most=1)


@contextmanager
def _rejecting(others, seen, subject):
    faults = pb.Event("page-faults", period=1, where="addr == 1")
    with pb.Profiler([faults, *others], pb.Process(subject.pid)) as profiler:
        yield
    expect("pyperfbpf", profiler.recording().of("page-faults").stats.filtered, seen, STRAY)


@benchmark(runs=3)
def events(settings):
    """a rejected page fault, while other events are open

    The others are `cpu-clock` at 99 Hz and `call:malloc`. Each cost is the mean of three copies of its contestant.
    """
    others, seen = [pb.Event("cpu-clock", frequency=99), pb.Call("malloc", "libc")], settings.rounds * PAGES
    contestants = {
        (count, copy): partial(_rejecting, others[:count], seen) for count in (0, 2) for copy in range(3)
    }
    ns = added_costs(contestants, settings.rounds)
    one, three = (statistics.mean(ns[count, copy] for copy in range(3)) for count in (0, 2))
    yield Row("a rejected sample with three events open", three, "ns", one, "with one", at_most=1.05)
