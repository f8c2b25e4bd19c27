"""DWARF unwinding, of code without frame pointers."""

import os
import random
import signal
import sys
from itertools import pairwise

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.symbols.stacks.resolve import resolve_stacks
from tests.support import data
from tests.symbols.places import (
    ARENA,
    IN_ARENA,
    NO_FRAME_POINTERS,
    go_on,
    only_stack,
    places,
    plugin,
    stacks,
    waiting,
)


@pytest.fixture
def program():
    return places(*NO_FRAME_POINTERS)


def test_whole_stacks_reach_the_entry_point(recorder, program):
    stack = only_stack(recorder(program, 3, "deep", 40, stacks="dwarf"))
    assert stack[:42] == ("render", *["descend"] * 40, "main")
    assert stack[-1] == "_start"


@pytest.mark.parametrize(("step", "callback"), [("signal", "handler"), ("sort", "compare")])
def test_through_libc_and_signal_frames(recorder, program, step, callback):
    stack = only_stack(recorder(program, 2, step, stacks="dwarf"))
    assert stack[:2] == ("render", callback) and "main" in stack[3:] and stack[-1] == "_start"


def test_in_a_thread_and_a_library_since_closed(recorder, program):
    stack = only_stack(recorder(program, 2, "wander", plugin("alpha"), stacks="dwarf"))
    assert stack[:4] == ("alpha", "enter", "use_plugin", "wanderer") and "..." not in stack


def test_below_kernel_frames(recorder, program):
    stack = only_stack(recorder(program, 2, "kernel", stacks="dwarf"))
    assert stack.index("vfs_read") < stack.index("main") and stack[-1] == "_start"


def test_out_of_the_vdso(recorder, program):
    stack = only_stack(recorder(program, 2, "vdso", stacks="dwarf"))
    assert "clock_getres" in stack[0] and "main" in stack and stack[-1] == "_start"


@pytest.mark.parametrize("step", [("wide", 40), ("deep", 200)], ids=["beyond the copy", "too many frames"])
def test_truncation_is_marked(recorder, program, step):
    samples = recorder(program, 2, *step, stacks="dwarf")
    stack = only_stack(samples)
    assert (stack[0], set(stack[1:-1]), stack[-1]) == ("render", {"descend"}, "...")
    assert next(iter(samples)).stack[-1].symbol == "[truncated]"
    assert len(samples.where("stack has symbol('descend')")) == 2
    assert len(samples.where("not stack has symbol('main')")) == 0


def test_rules_in_debug_frame(recorder):
    program = places(*NO_FRAME_POINTERS, "-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
    assert only_stack(recorder(program, 1, "deep", 3, stacks="dwarf"))[:5] == (
        "render",
        *["descend"] * 3,
        "main",
    )


#: A small stack cannot fill a dump, so a large environment stands in for it.
ROOMY = ("env", "ROOM=" + "x" * 40_000)
RINGS = pytest.mark.parametrize(("kind", "ring"), [("fp", 4096), ("dwarf", 128 * 1024)], ids=["fp", "dwarf"])
RECORDER = """
import sys, pyperfbpf as pb
pid, where, kind, ring, path = sys.argv[1:]
options = dict(period=1, fields=["addr"], where=where, stacks=kind, buffer_size=int(ring))
with pb.Profiler("page-faults", pb.Process(int(pid)), **options) as profiler:
    print(flush=True)
    sys.stdin.read()
profiler.recording().save(path)
"""


def program_for(kind):
    return places("-O0") if kind == "fp" else places(*NO_FRAME_POINTERS)


@pytest.mark.kernel
@RINGS
def test_no_sample_gets_the_stack_of_another_when_the_ring_overflows(kind, ring, tmp_path):
    count, rounds, path = 500, 4, tmp_path / "perf.data"
    with (
        waiting(*ROOMY, program_for(kind), count, "wait", *["spell", "wait"] * rounds) as process,
        waiting(sys.executable, "-c", RECORDER, process.pid, IN_ARENA, kind, ring, path) as recorder,
    ):
        for number in range(rounds):
            if number % 2 == 0:  # nothing drains the rings in this round
                recorder.send_signal(signal.SIGSTOP)
                os.waitpid(recorder.pid, os.WUNTRACED)
            try:
                go_on(process)
            finally:
                recorder.send_signal(signal.SIGCONT)
    samples = pb.load(path)
    assert samples.stats.kept == count * rounds == len(samples) + samples.stats.lost
    assert samples.stats.lost >= count and len(samples) > 0
    found = resolve_stacks(samples._store, samples._history, lines=False)
    bits = np.array([{"zero": 0, "one": 1}.get(frame.symbol, -1) for frame in found.frames])
    for row, address in zip(found.ids, samples["addr"].tolist(), strict=True):
        spelled = [bit for bit in bits[found.stacks.row(row)].tolist() if bit >= 0]
        page = (address - ARENA) // 4096
        # arm64 keeps a leaf's return address in a register, which a frame-pointer walk does not see.
        assert spelled == [page >> i & 1 for i in range(16)][-max(len(spelled), 15) :]


@pytest.mark.kernel
@RINGS
def test_records_of_many_sizes_wrap_around_a_small_ring(kind, ring):
    """Each round fits the ring and is read before the next, so that nothing may be lost."""
    rng, cpus = random.Random(0), sorted(os.sched_getaffinity(0))[:2]
    # A level of `wide` takes a page of stack, so those of 8 and more fill the dump.
    step, deepest = ("deep", 100) if kind == "fp" else ("wide", 10)
    rounds = [[rng.randint(1, deepest) for _ in range(3)] for _ in range(40)]
    script = [word for depths in rounds for word in (*(w for n in depths for w in (step, n)), "wait")]
    options = {"period": 1, "fields": ["addr"], "where": IN_ARENA, "stacks": kind, "buffer_size": ring}
    rows = []
    with (
        waiting(program_for(kind), 1, "wait", *script) as process,
        pb.Profiler("page-faults", pb.Process(process.pid), **options) as profiler,
    ):
        for number in range(len(rounds)):
            os.sched_setaffinity(process.pid, {cpus[number % len(cpus)]})
            go_on(process)
            while len(rows) < 3 * (number + 1):
                batch = profiler.read(30)
                assert len(batch)
                rows += batch
    assert (profiler.stats.kept, profiler.stats.lost) == (len(rows), 0)
    assert [row.addr for row in rows] == [ARENA + page * 4096 for page in range(3 * len(rounds))]
    assert [row.cpu for row in rows] == [cpus[page // 3 % len(cpus)] for page in range(len(rows))]
    assert all(before.time <= after.time for before, after in pairwise(rows))
    for row, depth in zip(rows, (depth for depths in rounds for depth in depths), strict=True):
        names = [frame.symbol for frame in row.stack]
        if kind == "dwarf" and depth >= 8:
            assert names == ["render", *["descend"] * 8, "[truncated]"]
        else:
            # arm64 keeps a leaf's return address in a register, which a frame-pointer walk does not see.
            hidden = kind == "fp" and os.uname().machine == "aarch64" and names.count("descend") < depth
            assert names[: depth + 2 - hidden] == ["render", *["descend"] * (depth - hidden), "main"]


def test_a_recording_whose_binary_we_lack_keeps_its_leaves():
    samples = pb.load(data("regs_stack.perf.data"))
    assert [row.stack[0].address for row in samples] == samples["ip"].tolist()
    assert all(set(stack) == {None, "..."} for stack in stacks(samples))
