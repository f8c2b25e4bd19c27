"""Records tests/workloads/places.c, with us or with perf, and reads the names back."""

import os
import shutil
import subprocess
from collections import Counter
from contextlib import contextmanager

import pytest

import pyperfbpf as pb
from pyperfbpf.symbols.stacks.resolve import resolve_stacks
from tests.support import workload

ARENA = 0x20_0000_0000
IN_ARENA = f"addr in {ARENA}..{ARENA + 2**30}"
PERF_RECORD = ("perf", "record", "--no-buildid-cache", "--no-bpf-event", "-m8M")
NO_FRAME_POINTERS = ("-O2", "-fomit-frame-pointer")


def places(*flags):
    return workload("places.c", *flags)


def plugin(name):
    return workload("places.c", f"-DPLUGIN={name}", "-shared", "-fPIC")


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed: see tests/packages.txt")


def run(name, *arguments, **options):
    command = [tool(name), *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@contextmanager
def waiting(*argv):
    """A process at its `wait` step."""
    with subprocess.Popen(list(map(str, argv)), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(1)
        yield process


def record(*argv, where=IN_ARENA, **options):
    command = pb.Command([str(word) for word in argv])
    recording = pb.record("page-faults", command, period=1, fields=["addr"], where=where, **options)
    assert recording.returncode == 0
    return recording


def record_with_perf(path, *argv, stacks=False, where=IN_ARENA):
    graph = {False: [], True: ["-g"], "fp": ["-g"], "dwarf": ["--call-graph", "dwarf"]}[stacks]
    run(*PERF_RECORD, "-e", "page-faults", "-c1", "-d", *graph, "-o", path, "--", *argv)
    return pb.load(path).where(where) if where else pb.load(path)


def reloaded(recording, folder):
    recording.save(folder / "saved.data")
    return pb.load(folder / "saved.data")


def functions(samples):
    return dict(samples.top("symbol", weight=None))


def stacks(samples):
    """How many samples have each stack of names, leaf first. A truncated one ends with "..."."""
    found = resolve_stacks(samples._store, samples._history)
    names = [
        (*(found.frames[i].symbol for i in found.stacks.row(row)), *["..."] * bool(truncated))
        for row, truncated in enumerate(found.truncated)
    ]
    return Counter(names[row] for row in found.ids)


def only_stack(samples):
    (stack,) = stacks(samples)
    return stack


def go_on(process):
    """Lets a waiting process run to its next `wait` step."""
    os.write(process.stdin.fileno(), b"\n")
    assert process.stdout.read(1)
