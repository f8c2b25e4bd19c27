"""DWARF unwinding, of code without frame pointers."""

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.symbols.stacks import resolve_stacks
from tests.support import data
from tests.symbols.places import ARENA, NO_FRAME_POINTERS, only_stack, places, plugin, record, stacks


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


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("kind", "ring", "count"), [("fp", 4096, 20_000), ("dwarf", 128 * 1024, 3_000)], ids=["fp", "dwarf"]
)
def test_no_sample_gets_the_stack_of_another_when_the_ring_overflows(kind, ring, count):
    program = places("-O0") if kind == "fp" else places(*NO_FRAME_POINTERS)
    # The stack below `spell` is too small to fill a dump, so a large environment stands in for it.
    samples = record("env", "ROOM=" + "x" * 40_000, program, count, "spell", stacks=kind, buffer_size=ring)
    assert samples.stats.kept == count == len(samples) + samples.stats.lost
    assert len(samples) > 8  # more than the ring holds, so records have wrapped around its end
    found = resolve_stacks(samples._store, samples._history, lines=False)
    bits = np.array([{"zero": 0, "one": 1}.get(frame.symbol, -1) for frame in found.frames])
    for row, address in zip(found.ids, samples["addr"].tolist(), strict=True):
        spelled = [bit for bit in bits[found.stacks.row(row)].tolist() if bit >= 0]
        page = (address - ARENA) // 4096
        # arm64 keeps a leaf's return address in a register, which a frame-pointer walk does not see.
        assert spelled == [page >> i & 1 for i in range(16)][-max(len(spelled), 15) :]


def test_a_recording_whose_binary_we_lack_keeps_its_leaves():
    samples = pb.load(data("regs_stack.perf.data"))
    assert [row.stack[0].address for row in samples] == samples["ip"].tolist()
    assert all(set(stack) == {None, "..."} for stack in stacks(samples))
