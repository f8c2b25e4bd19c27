"""The manual's recipes that need a memory PMU."""

import pytest

import pyperfbpf as pb
from tests.docs import blocks
from tests.support import ROOT
from tests.vm.ibs_records import TYPICAL
from tests.vm.replay import Record

pytestmark = [pytest.mark.kernel, pytest.mark.needs("replay_pmu")]

HITM, MISS = 0x10 << 19, 0x08 << 19


@pytest.fixture
def recipes():
    namespace = {}
    for _, code in blocks(ROOT / "docs/recipes.md", "python")[:2]:
        exec(code, namespace)
    return namespace


def test_slow_loads(replay, recipes):
    address = 0xFFFF888012345680  # of the one slow load among the typical records
    target = pb.Command(replay.argv(TYPICAL["ibs_op"].values()))
    recording = recipes["slow_loads"](target, range(address, address + 1))
    assert [total for _, total in recording.top("symbol", weight="ibs.dc_miss_lat")] == [450]


def test_shared_lines(replay, recipes):
    def plays(*accesses):
        return " ".join(replay.argv(Record("cpu", addr=addr, data_src=snoop) for addr, snoop in accesses))

    first = plays((0x1000, HITM), (0x2000, HITM), (0x3000, MISS))
    second = plays((0x1008, HITM), (0x1008, HITM), (0x2000, HITM), (0x3008, MISS))
    target = pb.Command(["sh", "-c", f"{first}; {second}"])
    assert list(recipes["shared_lines"]("mem-loads", target)) == [(0x1000, 3, [0, 8])]
