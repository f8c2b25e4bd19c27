"""Stacks that are unwound in the kernel, of code without frame pointers whose calls are known."""

import subprocess

import pytest

import pyperfbpf as pb
from pyperfbpf.errors import Notice
from tests.live.whole_stacks import frames, library, names, tally, up_to_main
from tests.peers import perf
from tests.support import workload
from tests.symbols.places import IN_ARENA, NO_FRAME_POINTERS, places, plugin, record, reloaded, run

#: It is decided only by a walk that reaches the thread's entry in the kernel, with no help from a copy.
WHOLE = f"{IN_ARENA} and not stack has 1..2"


def each_stack(*argv, **options):
    return [names(stack) for stack in record(*argv, stacks=True, **options)["stack"]]


@pytest.mark.kernel
def test_hard_frames():
    steps = ["alloca", "realigned", "huge", "jit", "deep", 600, "altstack", "context"]
    *plain, handled, coroutine = each_stack(frames(), *steps)
    assert list(map(up_to_main, plain)) == [
        ("render", "with_alloca"),
        ("render", "realigned"),
        ("render", "huge"),
        ("render", None, "generate"),
        ("render", *["descend"] * 600),
    ]
    assert handled[:2] == ("render", "handler") and up_to_main(handled)[-1] == "send_signal", handled
    assert coroutine[:2] == ("render", "coroutine") and len(coroutine) == 3, coroutine
    assert len(record(frames(), *steps, where=WHOLE)) == 7


@pytest.mark.kernel
def test_from_the_kernel_the_vdso_and_another_thread():
    steps = [1, "kernel", "vdso", "sort", "wander", plugin("alpha")]
    in_kernel, in_vdso, sorting, in_thread = each_stack(places(*NO_FRAME_POINTERS), *steps)
    assert "vfs_read" in up_to_main(in_kernel)
    assert len(up_to_main(in_vdso)) == 2 and all("clock_getres" in name for name in in_vdso[:2])
    assert up_to_main(sorting)[:2] == ("render", "compare")
    assert in_thread[:4] == ("alpha", "enter", "use_plugin", "wanderer") and "[truncated]" not in in_thread


@pytest.mark.kernel
def test_short_stacks_are_marked_and_decide_nothing():
    steps = ["astray", "deep", 1100, "bare"]
    astray, too_deep, bare = each_stack(frames(), *steps)
    assert astray == ("render", None, "[truncated]")
    assert too_deep == ("render", *["descend"] * 1023, "[truncated]")
    assert bare == ("render", "bare", "[truncated]")
    searched = record(frames(), *steps, where=f"{IN_ARENA} and stack has symbol('descend')")
    assert (len(searched), searched.stats.undecided) == (1, 2)


@pytest.mark.needs("host", "x86_64")
@pytest.mark.parametrize("stacks", [True, "dwarf"])
@pytest.mark.parametrize("linker", ["bfd", "lld", "mold"])
def test_from_every_instruction(tmp_path, linker, stacks):
    """The program single-steps itself through prologues, epilogues, PLT stubs and lazy binding."""
    program = frames(f"-fuse-ld={linker}", "-Wl,-z,lazy")
    with open(tmp_path / "steps", "w") as out:
        command = pb.Command([program, "step"], stdout=out)
        where = WHOLE if stacks is True else IN_ARENA
        samples = pb.record(
            "page-faults", command, period=1, where=where, stacks=stacks, buffer_size=64 << 20
        )
    found = tally(samples)
    assert found.total() == int((tmp_path / "steps").read_text()) > 300
    assert {stack[-1] for stack in found} == {"stepped"}
    in_calls = [stack[3:] for stack in found if len(stack) > 6]
    assert {stack[-3:-1] for stack in in_calls} == {("innermost", "with_alloca"), ("innermost", "realigned")}
    assert any("_dl_fixup" in stack for stack in in_calls)


@pytest.mark.needs("host")
@pytest.mark.parametrize(
    "flags",
    [
        ("-static", "-w", "-Wl,--no-warnings"),
        ("-no-pie",),
        ("-O0",),
        ("-fno-asynchronous-unwind-tables", "-gz"),
    ],
    ids=["static", "fixed addresses", "unoptimised", "debug_frame"],
)
def test_other_ways_to_build(flags):
    found = tally(record(frames(*flags), "alloca", "deep", 3, stacks=True, where=WHOLE))
    assert found == {("render", "with_alloca"): 1, ("render", *["descend"] * 3): 1}


@pytest.mark.kernel
def test_counts_have_whole_stacks_however_deep():
    steps = ["deep", 2, "deep", 300, "deep", 300, "deep", 301, "deep", 700]
    command = pb.Command([frames(), *map(str, steps)])
    counts = pb.record("page-faults", command, period=1, where=IN_ARENA, count_by=["stack"]).counts
    found = {up_to_main(names(row.stack)): row.count for row in counts}
    assert found == {
        ("render", *["descend"] * depth): n for depth, n in {2: 1, 300: 2, 301: 1, 700: 1}.items()
    }


@pytest.mark.needs("host")
def test_a_file_keeps_whole_stacks_for_us_and_for_perf(tmp_path):
    samples = record(frames(), "deep", 600, "altstack", "astray", "plugin", library(64), 1, stacks=True)
    assert list(reloaded(samples, tmp_path)["stack"]) == list(samples["stack"])
    script = run(
        perf(), "script", "-i", tmp_path / "saved.data", "--max-stack=2000", "--no-inline", "-Fip,sym"
    )
    theirs = [
        [line.split()[1] for line in block.splitlines() if line] for block in script.strip().split("\n\n")
    ]
    ours = [[frame.address for frame in stack if frame.address] for stack in samples["stack"]]
    assert theirs[0][:602] == ["render", *["descend"] * 600, "main"]
    assert [stack[-1] for stack in theirs] == ["_start", "_start", "[unknown]", "_start"]
    assert [len(theirs[0]), len(theirs[2])] == [len(ours[0]), 2]


@pytest.mark.kernel
@pytest.mark.needs("x86_64", "guest")  # Not every host runs 32-bit programs.
def test_a_32_bit_process_gets_frame_pointers_and_a_notice():
    program = workload("small.c", "-m32", "-static", "-nostdlib", "-fno-pie", "-O0")
    assert subprocess.run([program]).returncode == 0
    with pytest.warns(Notice, match="32-bit"):
        samples = pb.record(
            "page-faults",
            pb.Command([program]),
            period=1,
            stacks=True,
            where="addr == $at",
            params={"at": 0x2000_0000},
        )
    (stack,) = map(names, samples["stack"])
    assert stack[:3] == ("inner", "outer", "_start") and stack[-1] == "[truncated]"
