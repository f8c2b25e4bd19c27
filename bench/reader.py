"""What the profiling process itself spends: time to start, to read samples and maps, and memory."""

import json
import select
import statistics
import sys
import time
import timeit

import numpy as np

import pyperfbpf as pb
from bench.contestants import RING, STRAY, bcc_command
from bench.processes import PROGRAMS, await_ready, bpf_object, finish, native, run, running
from bench.results import Row, expect
from bench.turns import DEPTH, PAGES, subjects
from pyperfbpf.fields.bits import Sample
from pyperfbpf.perf.attr import Attr, Type
from pyperfbpf.perf.decode_ring import RingDecoder
from tests.faults import fresh_pages, in_memory, touch

_REPEATS = 5
_BURST = 16 * PAGES
_ENTRIES = 100_000  # as in table.bpf.c


def drain(settings):
    """reading fixed-size samples into Python"""
    bursts = max(settings.scaled(25), 1)
    faults = bursts * _BURST
    with subjects(1) as (subject,):
        behind = _read_rate(subject, bursts, eager=False)
        eager = _read_rate(subject, bursts, eager=True)
        pages = subject.pages
        command, env = bcc_command(settings.scratch, "sample", subject.pid, pages.start, pages.stop, 0)
        with running(command, env=env) as process:
            await_ready(process)
            subject.turn(faults)
            read, seconds = map(float, finish(process).split())
            expect("BCC", read, faults // 100, faults)  # it may fall behind; only what it reads is counted
    bcc = read / seconds / 1e6
    for what, rate in (("draining and decoding a backlog", behind), ("the same, as samples come", eager)):
        yield Row(what, rate, "M/s", at_least=20)
        yield Row(what, rate, "M/s", bcc, "BCC", at_least=20)
    yield Row("decoding alone", _decoder_rate(), "M/s", at_least=20)


def _read_rate(subject, bursts, *, eager):
    """Millions of samples for each second of this process's CPU time, the draining thread's included.

    A reader at its limit has a backlog. An eager one gets small batches, and pays Python's cost for each.
    """
    target = pb.Process(subject.pid)
    with pb.Profiler("page-faults", target, period=1, fields=["addr"], buffer_size=RING) as profiler:
        began, read = time.process_time(), 0
        for burst in range(1, bursts + 1):
            subject.begin(_BURST)
            if not eager:
                subject.end()
            while read < burst * _BURST and (batch := profiler.read(timeout=2)):
                read += len(batch["addr"])
            if eager:
                subject.end()
        seconds = time.process_time() - began
    expect("pyperfbpf", read, bursts * _BURST, STRAY)
    return read / seconds / 1e6


def _decoder_rate(count=100_000):
    fields = Sample.IP | Sample.TID | Sample.TIME | Sample.ADDR | Sample.CPU
    records = np.random.default_rng(0).integers(1, 1 << 31, (count, 6), dtype=np.uint64)
    records[:, 0] = 9 | 48 << 48  # PERF_RECORD_SAMPLE, of 48 bytes
    buffer, attr = memoryview(records).cast("B"), Attr(Type.SOFTWARE, 2, period=1, sample_type=fields)
    decoder = RingDecoder(attr, "x86_64")
    expect("the decoder", decoder.decode(buffer).length, count)
    return count / _median_seconds(lambda: decoder.decode(buffer), 50) / 1e6


def start(settings):
    """from starting Python to the first sample"""
    sides = [
        ([sys.executable, PROGRAMS / "first_sample.py"], {}),
        bcc_command(settings.scratch, "first_sample"),
    ]
    runs = [[run(command, env=env, until_first_line=True) for command, env in sides] for _ in range(_REPEATS)]
    for pair in runs:
        expect("pyperfbpf and BCC together", sum(int(done.output) for done in pair), 2)
    ours, bcc = (np.median([done[1:] for done in side], axis=0) for side in zip(*runs, strict=True))
    yield Row("time to the first sample", ours[0] * 1000, "ms", bcc[0] * 1000, "BCC", at_most=1 / 5)
    yield Row("memory at the first sample", ours[1], "MiB", bcc[1], "BCC", at_most=1 / 3)


def memory(settings):
    """the peak memory of `pyperfbpf record` on a longer run"""
    ways = {
        "record": ["-o", settings.scratch / "record.data"],
        "record --switch-output": ["-o", settings.scratch / "run.pb.gz", "--switch-output", "250ms"],
    }
    rounds = max(settings.scaled(128), 1)
    for name, flags in ways.items():
        short, long = (_record_peak(count * PAGES, flags) for count in (rounds, 10 * rounds))
        yield Row(f"peak of `{name}`, 10 times longer", long, "MiB", short, "the short run", at_most=1.1)


def _record_peak(faults, flags):
    record = [sys.executable, "-m", "pyperfbpf", "record", "-e", "page-faults", "-c", 1, "-d", "--json"]
    done = run([*record, *flags, "--", native("subject.c"), "faults", 1], text=f"{faults}\n")
    expect("pyperfbpf record", json.loads(done.output.splitlines()[-1])["stats"]["seen"], faults, 10 * STRAY)
    return done.peak_mib


def flood(settings):
    """how soon we react, and in how much memory, under a flood of samples"""

    def flooded(how, seconds):
        return run(
            [sys.executable, PROGRAMS / "flooded.py", how, seconds, native("subject.c"), "faults", DEPTH]
        )

    for how, what in (("duration", "the end of `duration`"), ("interrupt", "Ctrl-C in a slow consumer")):
        late = statistics.median(float(flooded(how, 1.5).output) for _ in range(3))
        yield Row(f"from {what} until closed", late * 1000, "ms", at_most=200)
    for how, what in (("interrupt", "a slow consumer"), ("dwarf", "unread DWARF stacks")):
        short, long = (flooded(how, seconds).peak_mib for seconds in (4, 12))
        yield Row(f"peak of {what}, 3 times longer", long, "MiB", short, "the short run", at_most=1.25)
    yield Row("a lone sample's way to the reader", _lone_sample_seconds() * 1000, "ms", at_most=100)


def _lone_sample_seconds(count=20):
    """The slowest of several."""
    memory, slowest = fresh_pages(count), 0
    with pb.Profiler("page-faults", **in_memory(memory)) as profiler:
        for page in range(count):
            touch(memory, page, page + 1)
            select.select([profiler], [], [])
            (sampled,) = profiler.read()["time"].tolist()
            slowest = max(slowest, time.monotonic() - sampled / 1e9)
    return slowest


def maps(settings):
    """reading a hash map of 100,000 entries"""
    command, env = bcc_command(settings.scratch, "items", _ENTRIES, _REPEATS)
    reads = [line.split() for line in run(command, env=env).output.splitlines()]
    expect("BCC", min(int(entries) for entries, _ in reads), _ENTRIES)
    bcc = statistics.median(float(seconds) for _, seconds in reads) * 1000
    with pb.BpfObject(bpf_object("table.bpf.c", settings.scratch)) as loaded:
        table = loaded.maps["table"]
        for key in range(_ENTRIES):
            table[key] = key
        ways = {
            "to_numpy()": lambda: len(table.to_numpy()[0]),
            "for key, value in items()": lambda: sum(1 for _key, _value in table.items()),
            "list(items())": lambda: len(list(table.items())),
        }
        for name, read in ways.items():
            expect(name, read(), _ENTRIES)
            ours = _median_seconds(read, _REPEATS) * 1000
            yield Row(f"100,000 map entries by `{name}`", ours, "ms", bcc, "BCC's items()", times_less=10)


class _Empty:
    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        pass


def enter(settings):
    """`with gate:` in Python"""
    gate, loops = pb.Gate(), 20_000
    timers = [
        timeit.Timer("with it: pass", timer=time.thread_time, globals={"it": it}) for it in (gate, _Empty())
    ]
    with pb.Profiler("page-faults", period=1, gate=gate):
        rounds = [[timer.timeit(loops) for timer in timers] for _ in range(settings.rounds)]
    ours, empty = np.median(rounds, axis=0) / loops * 1e9
    yield Row("`with gate:`", ours, "ns", empty, "an empty context manager", at_most=2)


def _median_seconds(work, repeats):
    return statistics.median(timeit.repeat(work, "gc.enable()", time.process_time, repeats, number=1))
