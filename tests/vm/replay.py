"""Records for the replay PMUs (pmu/record.h), and ways to play them."""

import os
import struct
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyperfbpf as pb
from tests.support import workload

_LAYOUT = struct.Struct("<IIQII9Q6Q96Q")
_PMUS = ("ibs_op", "ibs_fetch", "cpu")

MEM_LOADS = "cpu/mem-loads,ldlat=30/P"
MEMORY = ["ip", "addr", "data_src", "weight", "weight2"]


@dataclass(frozen=True)
class Record:
    pmu: str
    in_user: bool = True
    data_src: int = 0
    caps: int = 0
    registers: tuple = ()
    #: How many of the registers are in the raw data, if not all.
    count: int | None = None
    ip: int = 0
    addr: int = 0
    weight: int = 0
    txn: int = 0
    discarded: int = 0
    #: (source, target, flags)
    branches: tuple = ()

    @property
    def present(self):
        return self.registers[: self.count]

    @property
    def raw(self):
        return struct.pack(f"<I{len(self.present)}Q", self.caps, *self.present)

    def __bytes__(self):
        return _LAYOUT.pack(
            *(_PMUS.index(self.pmu), self.in_user, self.data_src, self.caps, len(self.present)),
            *_padded(self.registers, 9),
            *(self.ip, self.addr, self.weight, self.txn, self.discarded, len(self.branches)),
            *_padded([word for branch in self.branches for word in branch], 96),
        )


def branch(source, target, mispredicted, cycles):
    """An entry of a Record's `branches`, with its flags packed as in struct perf_branch_entry."""
    return source, target, (1 if mispredicted else 2) | (cycles or 0) << 4


def branches(samples):
    return [[(b.source, b.target, b.mispredicted, b.cycles) for b in row.branches] for row in samples]


def table(samples, names):
    return [samples[name].tolist() for name in names]


def _padded(words, length):
    return [*words, *[0] * (length - len(words))]


def load_module():
    if not Path("/dev/replay").exists():
        found = subprocess.check_output(
            ["grep", "-E", " (perf_event_overflow|perf_callchain|perf_log_lost_samples)$", "/proc/kallsyms"]
        )
        addresses = [f"{name}=0x{at}" for at, _, name in map(str.split, found.decode().splitlines())]
        subprocess.run(["/boot/busybox", "insmod", "/boot/replay.ko", *addresses], check=True)


@contextmanager
def modelling(**parameters):
    """Has the replay PMUs act as those of another processor. pmu/core.c has the parameters."""
    paths = {Path("/sys/module/replay/parameters", name): value for name, value in parameters.items()}
    before = {path: path.read_text() for path in paths}
    try:
        for path, value in paths.items():
            path.write_text(str(value))
        yield
    finally:
        for path, value in before.items():
            path.write_text(value)


class Player:
    def __init__(self, folder):
        self._folder = folder

    def argv(self, records):
        """A command that plays the records."""
        path = self._folder / f"records-{len(os.listdir(self._folder))}"
        path.write_bytes(b"".join(map(bytes, records)))
        return [workload("replay.c"), str(path)]

    def record(self, event, records, *, period=4096, **options):
        recording = pb.record(event, pb.Command(self.argv(records)), period=period, **options)
        assert recording.returncode == 0
        return recording

    def play(self, records):
        """From the calling thread."""
        with open("/dev/replay", "wb", buffering=0) as device:
            for record in records:
                device.write(bytes(record))

    def each_filter(self, event, records, filters, fields):
        """{filter: (the samples that it kept, how many it left undecided)}, from one Profiler: those are slow to
        start under emulation."""
        packed, results, undecided = list(map(bytes, records)), {}, 0
        with pb.Profiler(event, pb.Thread(), period=4096, where="ip == 0", fields=fields) as profiler:
            for where in filters:
                profiler.set_filter(where)
                self.play(packed)
                profiler.stop()
                results[where] = profiler.recording(), profiler.stats.undecided - undecided
                undecided = profiler.stats.undecided
                profiler.start()
        stats = profiler.stats
        assert stats.seen == stats.kept + stats.filtered == len(packed) * len(filters)
        assert stats.kept == stats.delivered == sum(len(kept) for kept, _ in results.values())
        return results
