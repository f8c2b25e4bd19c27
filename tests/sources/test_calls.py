"""pb.Call: each entry of a native function."""

import ctypes
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import pyperfbpf as pb
from tests.faults import assert_balanced
from tests.sources.workloads import calls, finish, held, names
from tests.support import workload


@pytest.mark.kernel
def test_every_call_is_counted_in_threads_and_children_with_its_arguments_and_stack():
    recording = pb.record(pb.Call("visited"), calls(50), where="arg0 < 10", stacks=True)
    assert sorted(recording["arg0"].tolist()) == sorted([*range(10)] * 4)
    assert {(r.arg1, r.arg2, r.arg3, r.arg4, r.arg5) for r in recording} == {(2, 3, 4, 5, 2**64 - 6)}
    assert {tuple(names(stack)[:2]) for stack in recording["stack"]} == {("visited", "visit")}
    assert len(set(recording["tid"])) == 4
    assert (recording.stats.seen, recording.stats.missed, recording.events) == (200, 0, ("call:visited",))
    assert_balanced(recording.stats)


def code_of(pid, program):
    """The bytes of a program's code, as a process has them now."""
    (line,) = (
        line
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines()
        if "r-xp" in line and program in line
    )
    start, end = (int(address, 16) for address in line.split()[0].split("-"))
    with open(f"/proc/{pid}/mem", "rb") as memory:
        memory.seek(start)
        return memory.read(end - start)


def test_no_other_process_is_probed(tracefs):
    program = workload("calls.c", "-DONLY_THIS_TEST")
    with held(program, "30", "wait") as target, held(program, "7", "wait") as stranger:
        clean = code_of(target.pid, program)
        with pb.Profiler("call:visited", pb.Process(target.pid)) as profiler:
            assert code_of(stranger.pid, program) == clean != code_of(target.pid, program)
            definitions = set(Path("/sys/kernel/tracing/uprobe_events").read_text().splitlines())
            finish(stranger)
            finish(target)
    assert profiler.stats.seen == len(profiler.recording()) == 120
    assert definitions - set(Path("/sys/kernel/tracing/uprobe_events").read_text().splitlines())


def test_a_child_that_starts_others_stays_probed():
    script = f"for i in 1 2 3 4 5 6 7 8; do ({workload('calls.c')} 10; /bin/true); done"
    recording = pb.record(
        pb.Call("visited", workload("calls.c")), pb.Command(["sh", "-c", script]), count_by="arg1"
    )
    assert recording.top("arg1") == [(2, 8 * 40)]


def test_threads_that_are_preempted_in_the_filter_do_not_mix_their_samples():
    script = f"for i in 1 2 3 4 5 6; do {workload('calls.c')} 3000 & done; wait"
    command = pb.Command(["taskset", "-c", "0", "sh", "-c", script])
    recording = pb.record(pb.Call("visited", workload("calls.c")), command, stacks=True, buffer_size=64 << 20)
    assert len(recording) + recording.stats.missed == 6 * 4 * 3000
    if not recording.stats.missed:
        assert {count for _, count in recording.top("arg0")} == {24}
    assert {tuple(names(stack)[:2]) for stack in set(recording["stack"])} == {("visited", "visit")}


def test_malloc_with_python_stacks_is_an_allocation_profiler(tmp_path):
    script = tmp_path / "allocate.py"
    script.write_text(
        "def big():\n    return bytearray(3 << 20)\n\nfor _ in range(7):\n    big(), bytearray(9999)\n"
    )
    command = pb.Command([sys.executable, script])
    recording = pb.record(pb.Call("malloc", "libc"), command, where="arg0 > 2MiB", stacks="python")
    assert recording.top("line", weight=None) == [(f"{script}:2", 7)]
    assert set(recording["arg0"]) == {(3 << 20) + 1}


def test_one_thread_of_this_process():
    toascii = ctypes.CDLL(None).toascii
    with pb.Profiler(pb.Call("toascii"), pb.Thread()) as profiler:
        other = threading.Thread(target=toascii, args=(1,))
        other.start()
        other.join()
        toascii(2)
        profiler.stop()
        toascii(3)
        profiler.start()
        toascii(4)
    assert profiler.recording()["arg0"].tolist() == [2, 4]


def test_limit_is_exact():
    assert len(pb.record(pb.Call("visited"), calls(100_000), limit=17)) == 17


@pytest.mark.parametrize(
    ("event", "complaint"),
    [
        ("call:visitd", "Did you mean `visited`"),
        ("call:", "name of a function"),
        ("call:memcpy", "indirect function"),
    ],
)
def test_mistakes_are_explained(event, complaint):
    with pytest.raises(pb.Error, match=complaint):
        pb.Profiler(event, calls(1, stdout=subprocess.DEVNULL))
