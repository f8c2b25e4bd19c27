"""Python's stacks from a precise event, whose samples are taken in an NMI."""

import pytest

import pyperfbpf as pb
from tests.vm.ibs_records import TYPICAL

pytestmark = [pytest.mark.kernel, pytest.mark.needs("replay_pmu")]


def test_the_frames_and_their_names_arrive(replay):
    def caller():
        replay.play([TYPICAL["ibs_op"]["store"]] * 3)

    with pb.Profiler(
        "ibs_op//", pb.Thread(), period=4096, stacks="mixed", where="stack has python('*caller')"
    ) as profiler:
        caller()
    stacks = [[frame for frame in stack if frame.kind == "python"] for stack in profiler.recording()["stack"]]
    assert len(stacks) == 3
    assert {(stack[1].file, stack[1].line) for stack in stacks} == {
        (__file__, caller.__code__.co_firstlineno + 1)
    }
