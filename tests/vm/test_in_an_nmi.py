"""Whole stacks, Python frames, labels and a second event, for samples that a PMU's interrupt makes.

On x86 that is a real NMI, in which BPF may do less than in a page fault.
"""

import time
from dataclasses import replace

import pytest

import pyperfbpf as pb
from tests.vm.accounts import assert_accounted
from tests.vm.ibs_records import load
from tests.vm.replay import MEM_LOADS, Record

pytestmark = pytest.mark.kernel


def outer(work):
    with pb.label(route="/nmi"):
        inner(work)


def inner(work):
    work()


def python_names(stack):
    return [frame.symbol for frame in stack if frame.kind == "python"]


def assert_whole(stack):
    """The interpreter was built without frame pointers."""
    names = python_names(stack)
    assert names[names.index("inner") + 1] == "outer", stack
    assert stack[-1].symbol == "_start", stack[-3:]


@pytest.mark.needs("replay_pmu")
def test_replayed_ibs_and_pebs(replay):
    played = [load(0x1000 * n, n) for n in range(1, 7)] + [Record("cpu", ip=1, weight=n) for n in (8, 9)]
    played.append(replace(played[0], in_user=False))
    events = [
        pb.Event(
            "ibs_op//",
            where="label.route == '/nmi' and stack has python('inner')",
            fields=["weight", "label.route"],
        ),
        pb.Event(MEM_LOADS, name="loads", where="weight == 9"),
    ]
    with pb.Profiler(events, pb.Thread(), period=4096, stacks="mixed", fields=["label.route"]) as profiler:
        replay.play(played[:2])
        outer(lambda: replay.play(played))
    recording = profiler.recording()
    assert recording.of("ibs_op//")["weight"].tolist() == [1, 2, 3, 4, 5, 6, 1]
    assert_accounted(recording.of("ibs_op//"), seen=9)
    assert_accounted(recording.of("loads"), seen=2)
    assert recording.of("loads")["label.route"].tolist() == ["/nmi"]
    for stack in recording["stack"]:
        assert_whole(stack)
        assert python_names(stack)[0].endswith("play")


@pytest.mark.needs("guest", "arm64")
def test_emulated_cycles():
    def spin():
        end = time.thread_time() + 1
        while time.thread_time() < end:
            sum(range(20_000))

    events = [pb.Event("cycles", period=20_000_000), pb.Event("cpu-clock", frequency=50)]
    options = {"where": "label.route == '/nmi'", "stacks": "mixed", "fields": ["label.route"]}
    with pb.Profiler(events, pb.Thread(), **options) as profiler:
        spin()
        outer(spin)
    whole = profiler.recording()
    for recording in map(whole.of, whole.events):
        assert recording.stats.filtered > 10
        assert set(recording["label.route"].tolist()) == {"/nmi"}
        inside = [stack for stack in recording["stack"] if "inner" in python_names(stack)]
        assert len(inside) > 10
        for stack in inside:
            assert_whole(stack)
