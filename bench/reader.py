"""What the profiling process itself spends: time to read samples and maps, and memory."""

import json
import random
import select
import statistics
import sys
import time
import timeit
from contextlib import ExitStack

import numpy as np

import pyperfbpf as pb
from bench.contestants import STRAY, bcc_command, checkouts, ours_from
from bench.processes import PROGRAMS, await_ready, bpf_object, finish, native, read_line, run, running
from bench.results import Row, benchmark, expect
from bench.turns import DEPTH, PAGES, subjects
from pyperfbpf.fields.bits import Sample
from pyperfbpf.perf.attr import Attr, Type
from pyperfbpf.perf.decode_ring import RingDecoder
from tests.faults import fresh_pages, in_memory, touch

_REPEATS = 5
_BURST = 16 * PAGES
_ENTRIES = 100_000  # as in table.bpf.c


@benchmark(beside=True)
def drain(settings):
    """reading fixed-size samples into Python

    Samples read for each second of the reading process's CPU time, in all its threads, while a subject takes
    1 M faults. With a backlog, we read 131,072 samples at a time, as a reader at its limit would. As samples
    come, batches are small and Python's cost for each dominates. BCC's callback decodes each sample and keeps
    its address. "Decoding alone" is the decoder on 48-byte records in memory.
    """
    bursts = max(settings.scaled(8), 1)
    ways = {
        "draining and decoding a backlog": _read_rates(settings, bursts, eager=False),
        "the same, as samples come": _read_rates(settings, bursts, eager=True),
    }
    bcc = _bcc_read_rate(settings, bursts * _BURST)
    for what, rates in ways.items():
        yield Row(what, rates["ours"], "M/s", at_least=20)
        yield Row(what, rates["ours"], "M/s", bcc, "BCC", at_least=20)
        if settings.beside:
            yield Row(what, rates["ours"], "M/s", rates["beside"], str(settings.beside))
    yield Row("decoding alone", _decoder_rate(), "M/s", at_least=20)


def _read_rates(settings, bursts, *, eager):
    """For each checkout, millions of samples a second of CPU time. They take turns, a burst at a time."""
    faults, sources = bursts * _BURST, checkouts(settings)
    seconds = dict.fromkeys(sources, 0.0)
    with subjects(len(sources)) as started, ExitStack() as stack:
        turns = []
        for (name, checkout), subject in zip(sources.items(), started, strict=True):
            attach = ours_from(checkout, subject, fields=["addr"], seen=faults, kept=faults, slack=STRAY)
            turns.append((name, subject, stack.enter_context(attach)))
        for burst in range(1, bursts + 1):
            random.shuffle(turns)
            for name, subject, reader in turns:
                seconds[name] -= _read_until(reader, 0)
                subject.begin(_BURST)
                if not eager:
                    subject.end()
                seconds[name] += _read_until(reader, burst * _BURST)
                if eager:
                    subject.end()
    return {name: faults / spent / 1e6 for name, spent in seconds.items()}


def _read_until(reader, wanted):
    """The reader's CPU time so far, once it has read that many samples in all."""
    print(wanted, file=reader.stdin, flush=True)
    read, seconds = read_line(reader).split()
    expect("pyperfbpf", min(int(read), wanted), wanted)
    return float(seconds)


def _bcc_read_rate(settings, faults):
    with subjects(1) as (subject,):
        pages = subject.pages
        command, env = bcc_command(settings.scratch, "sample", subject.pid, pages.start, pages.stop, 0)
        with running(command, env=env) as process:
            await_ready(process)
            subject.turn(faults)
            read, seconds = map(float, finish(process).split())
            expect("BCC", read, faults // 100, faults)  # it may fall behind; only what it reads is counted
    return read / seconds / 1e6


def _decoder_rate(count=100_000):
    fields = Sample.IP | Sample.TID | Sample.TIME | Sample.ADDR | Sample.CPU
    records = np.random.default_rng(0).integers(1, 1 << 31, (count, 6), dtype=np.uint64)
    records[:, 0] = 9 | 48 << 48  # PERF_RECORD_SAMPLE, of 48 bytes
    buffer, attr = memoryview(records).cast("B"), Attr(Type.SOFTWARE, 2, period=1, sample_type=fields)
    decoder = RingDecoder(attr, "x86_64")
    expect("the decoder", decoder.decode(buffer).length, count)
    return count / _median_seconds(lambda: decoder.decode(buffer), 50) / 1e6


@benchmark(runs=2)
def memory(settings):
    """the peak memory of `pyperfbpf record` on a longer run

    Peak resident memory of `pyperfbpf record` over 1 M and 10 M faults, to one perf.data and to a pprof file
    every 250 ms. Within 10% counts as the same.
    """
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


@benchmark(runs=2)
def flood(settings):
    """how soon we react, and in how much memory, under a flood of samples

    A subject takes faults, 40 frames deep, as fast as it can. A delay is measured twice a run, after 1.5 s,
    until the call has returned or raised. Memory is compared after 4 s and 12 s, and within 25% counts as the
    same. The slow consumer reads three times in all. DWARF stacks are taken at 999 Hz. The lone sample is
    the slowest of 20.
    """

    def flooded(how, seconds):
        return run(
            [sys.executable, PROGRAMS / "flooded.py", how, seconds, native("subject.c"), "faults", DEPTH]
        )

    for how, what in (("duration", "the end of `duration`"), ("interrupt", "Ctrl-C in a slow consumer")):
        for _ in range(2):
            yield Row(f"from {what} until closed", float(flooded(how, 1.5).output) * 1000, "ms", at_most=200)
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


@benchmark()
def maps(settings):
    """reading a hash map of 100,000 entries

    CPU time to go through every entry of a hash map from u64 to u64. A run takes the median of 5 readings.
    """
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
        }
        for name, read in ways.items():
            expect(name, read(), _ENTRIES)
            ours = _median_seconds(read, _REPEATS) * 1000
            yield Row(
                f"100,000 map entries by `{name}`",
                ours,
                "ms",
                bcc,
                "BCC's items_lookup_batch()",
                at_most=0.1,
            )


def _median_seconds(work, repeats):
    return statistics.median(timeit.repeat(work, "gc.enable()", time.process_time, repeats, number=1))
