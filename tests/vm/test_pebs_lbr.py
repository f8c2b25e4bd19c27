"""Samples that Intel's PEBS and LBR took on real machines, replayed: the kernel filters as numpy does."""

import json

import numpy as np
import pytest

import pyperfbpf as pb
from tests.support import data
from tests.vm.accounts import assert_accounted
from tests.vm.replay import Record

pytestmark = [pytest.mark.kernel, pytest.mark.needs("replay_pmu")]

MEM_LOADS = "cpu/mem-loads,ldlat=30/P"
MEMORY = ["ip", "addr", "data_src", "weight", "weight2"]


def table(samples, names):
    return [samples[name].tolist() for name in names]


FILTERS = [
    "weight > 100",
    "mem_lvl == l1 or mem_lvl == l2",
    "mem_op == load, mem_lvl > l2 || weight < 75",
    "kernel and addr & 0x40",
    "not (mem_op == load and log2(weight) == 6)",
]


def test_load_latency(replay):
    original = pb.load(data("pebs_weight_struct.perf.data"))
    columns = (np.ma.filled(original[name], 0).tolist() for name in MEMORY)
    records = [
        Record("cpu", ip=ip, addr=addr, data_src=source, weight=first | second << 32)
        for ip, addr, source, first, second in zip(*columns, strict=True)
    ]
    for where, (kept, _) in replay.each_filter(MEM_LOADS, records, FILTERS, MEMORY).items():
        wanted = original.where(where)
        assert 0 < len(wanted) < len(original), where
        assert table(kept, MEMORY) == table(wanted, MEMORY), where


def test_data_sources_as_perf_printed_them(replay):
    vectors = json.loads(data("data_src_vectors.json").read_text())
    records = [Record("cpu", ip=i + 1, data_src=int(v["value"], 16)) for i, v in enumerate(vectors)]
    words = {"mem_lock == locked": "LCK Yes", "mem_snoop == hitm": "SNP HitM", "mem_lvl == l2": "LVL L2"}
    for where, (kept, _) in replay.each_filter(MEM_LOADS, records, words, ["data_src"]).items():
        assert kept["ip"].tolist() == [i + 1 for i, v in enumerate(vectors) if words[where] in v["printed"]]


def test_three_weights_and_a_transaction(replay):
    records = [
        Record("cpu", ip=i + 1, weight=i % 2 * 7 | i % 3 << 32 | i % 5 << 48, txn=i) for i in range(30)
    ]
    names = ["weight", "weight2", "weight3", "txn"]
    recording = replay.record(
        MEM_LOADS, records, where="weight2 == 2 or weight3 == 4 and txn < 20", fields=names
    )
    kept = [i for i in range(30) if i % 3 == 2 or (i % 5 == 4 and i < 20)]
    assert table(recording, names) == [
        [i % 2 * 7 or None for i in kept],
        [i % 3 or None for i in kept],
        [i % 5 or None for i in kept],
        kept,
    ]


def branches(samples):
    return [[(b.source, b.target, b.mispredicted, b.cycles) for b in row.branches] for row in samples]


@pytest.mark.parametrize(("name", "side"), [("lbr_skl.perf.data", "from"), ("lbr_amd_spec.perf.data", "to")])
def test_branch_stacks(replay, name, side):
    original = pb.load(data(name))
    stacks = branches(original)
    records = [
        Record(
            "cpu",
            ip=ip,
            branches=[(a, b, (1 if wrong else 2) | (cycles or 0) << 4) for a, b, wrong, cycles in stack],
        )
        for ip, stack in zip(original["ip"].tolist(), stacks, strict=True)
    ]
    # The oldest entry of the deepest stack: finding it takes the whole walk.
    address = max(stacks, key=len)[-1][side == "to"]
    where = f"branch.{side} has {address}..{address + 1}"
    wanted = [stack for stack in stacks if any(branch[side == "to"] == address for branch in stack)]
    recording = replay.record("cycles:pp", records, where=where, fields=["branches"])
    assert branches(recording) == branches(original.where(where)) == wanted
    assert_accounted(recording, seen=len(original))
