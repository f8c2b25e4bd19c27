"""Stacks of precise events, which their drivers take from the interrupt and not from the sampled op."""

import dataclasses

import pytest

from tests.vm.accounts import assert_accounted
from tests.vm.ibs_records import TYPICAL
from tests.vm.replay import Record

pytestmark = [
    pytest.mark.kernel,
    pytest.mark.needs("replay_pmu"),
    pytest.mark.parametrize("event", ["ibs_op//", "instructions:pp"]),
]


def records(event, count):
    """Sample i is at address 0x1000 + i, in the kernel's half for every third."""
    for i in range(count):
        in_user = i % 3 != 0
        ip = 0x1000 + i + (0 if in_user else 0xFFFFFFFF81000000)
        if event == "ibs_op//":
            store = TYPICAL["ibs_op"]["store"]
            yield dataclasses.replace(store, in_user=in_user, registers=(0, ip, *store.registers[2:]))
        else:
            yield Record("cpu", in_user, ip=ip)


@pytest.mark.parametrize(
    ("stacks", "where", "kept"),
    [
        (True, None, range(12)),
        (True, "stack has symbol('right')", range(1, 12, 2)),
        # A user sample's address is made up, so a walk that started from it would find nothing.
        ("dwarf", None, range(12)),
    ],
)
def test_each_sample_has_its_own_stack(replay, event, stacks, where, kept):
    recording = replay.record(event, records(event, 12), where=where, stacks=stacks)
    assert (recording["ip"] & 0xFFF).tolist() == list(kept)
    assert_accounted(recording, seen=12)
    for i, row in zip(kept, recording, strict=True):
        names = [frame.symbol for frame in row.stack]
        assert ("replay_write" in names) == (i % 3 == 0), names
        assert "main" in names, names
        assert names[names.index("main") - 1] == ("right" if i % 2 else "left"), names


def test_a_filter_on_stacks_that_are_not_recorded(replay, event):
    recording = replay.record(event, records(event, 12), where="stack has symbol('left')")
    assert (recording["ip"] & 0xFFF).tolist() == list(range(0, 12, 2))


@pytest.mark.parametrize("stacks", [True, "fp"])
def test_the_leaf_is_the_measured_instruction(replay, event, stacks):
    """Each address is made up, so it can be on a stack only as its ip. Half of the interrupts land on the other
    side of the kernel's border."""
    played = [
        dataclasses.replace(one, in_user=one.in_user != (i >= 3)) for i, one in enumerate(records(event, 12))
    ]
    expected = [one.ip or one.registers[1] for one in played[:6]]
    made_up = "stack has 0x1000..0x1006 or stack has 0xFFFFFFFF81001000..0xFFFFFFFF81001006"
    recording = replay.record(event, played, where=made_up, stacks=stacks)
    counts = replay.record(
        event, played[:6], count_by=["stack"], **({} if stacks is True else {"stacks": stacks})
    ).counts
    assert [stack[0].address for stack in recording["stack"]] == expected
    assert sorted(stack[0].address for stack in counts["stack"]) == sorted(expected)
    for stack in (*recording["stack"], *counts["stack"]):
        assert stack[0].address >> 63 or stack[1].symbol in ("left", "right"), stack
