"""The manual's recipes that need a memory PMU."""

import inspect
import warnings

import numpy as np
import pytest

import pyperfbpf as pb
from tests.docs import blocks
from tests.support import ROOT
from tests.vm.ibs_records import TYPICAL, has_errata, load
from tests.vm.replay import Record

pytestmark = [pytest.mark.kernel, pytest.mark.needs("replay_pmu")]

HITM, MISS = 0x10 << 19, 0x08 << 19


@pytest.fixture
def recipes():
    namespace = {}
    for _, code in blocks(ROOT / "docs/recipes.md", "python")[-3:]:
        exec(code, namespace)
    return namespace


def test_slow_loads(replay, recipes):
    address = 0xFFFF888012345680  # of the one slow load among the typical records
    target = pb.Command(replay.argv(TYPICAL["ibs_op"].values()))
    recording = recipes["slow_loads"](target, range(address, address + 1))
    assert [total for _, total in recording.top("symbol", weight="ibs.dc_miss_lat")] == [450]


def test_memory_waits(replay, recipes):
    weights, inputs, other = np.zeros((3, 4096))

    def loads(array, *latencies):
        return [load(array.ctypes.data + 8 * n, latency) for n, latency in enumerate(latencies)]

    def work():
        with open("/dev/replay", "wb", buffering=0) as device:
            list(map(device.write, map(bytes, loads(weights, 300, 200) + loads(other, 999))))
            list(map(device.write, map(bytes, loads(weights, 700) + loads(inputs, 40, 50))))
            device.write(bytes(TYPICAL["ibs_op"]["store"]))

    start = inspect.getsourcelines(work)[1]
    found = list(recipes["memory_waits"](work, weights=weights, inputs=inputs))
    assert [(name, line.rpartition("/")[2], cycles) for name, line, cycles in found] == [
        ("weights", f"test_recipes.py:{start + 3}", 700),
        ("weights", f"test_recipes.py:{start + 2}", 500),
        ("inputs", f"test_recipes.py:{start + 3}", 90),
    ]


def test_zen_3_is_told_what_works_instead_of_hitm(replay, recipes):
    """The guest with the errata is the one that claims to be a Zen 3."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert not list(recipes["shared_lines"]("ibs_op//", pb.Command(["true"])))
    assert sum("mem_lvl == any_cache" in str(each.message) for each in said) == has_errata()


def test_shared_lines(replay, recipes):
    def plays(*accesses):
        return " ".join(replay.argv(Record("cpu", addr=addr, data_src=snoop) for addr, snoop in accesses))

    first = plays((0x1000, HITM), (0x2000, HITM), (0x3000, MISS))
    second = plays((0x1008, HITM), (0x1008, HITM), (0x2000, HITM), (0x3008, MISS))
    target = pb.Command(["sh", "-c", f"{first}; {second}"])
    assert list(recipes["shared_lines"]("mem-loads", target)) == [(0x1000, 3, [0, 8])]
