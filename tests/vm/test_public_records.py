"""IBS, PEBS and LBR records that real machines took, replayed. Only these guest tests need the public files."""

import json

import numpy as np
import pytest

import pyperfbpf as pb
from tests.support import data
from tests.vm.accounts import assert_accounted
from tests.vm.ibs_records import REGISTERS, ZEN3, ZEN4
from tests.vm.replay import MEM_LOADS, MEMORY, Record, branch, branches, table

pytestmark = [pytest.mark.kernel, pytest.mark.needs("replay_pmu")]

KEPT = {
    "ibs_op": {
        "ibs.dc_miss and ibs.dc_miss_lat > 200": ["op_load_dram_genoa_full_record"],
        "ibs.st_op and ibs.mem_width == 4 and ibs.lin_addr == 0x7f133c319ce0": ["op_store_l1hit"],
        "ibs.page_size == 1GiB and ibs.tag_to_ret_ctr == 113": ["op_load_near_ccx"],
        "ibs.br_target": [],  # one record has a target, but no branch
    },
    "ibs_fetch": {
        "ibs.fetch_lat == 199 and ibs.l3_miss and ibs.oc_miss": ["fetch_l3miss"],
        "ibs.phys_addr == 0x115cedfd40 and ibs.page_size == 4KiB": ["fetch_hit"],
    },
}


def ibs_record(vector):
    """A register that the source did not print is 0."""
    words = {name: register["value"] for name, register in vector["regs"].items()}
    words["branch_target"] = vector.get("br_target_slot", "0")
    registers = tuple(int(words.get(name, "0"), 16) for name in REGISTERS[vector["pmu"]])
    return Record(vector["pmu"], caps=ZEN4 if vector["zen4"] else ZEN3, registers=registers)


@pytest.mark.parametrize("pmu", KEPT)
def test_ibs(replay, pmu):
    vectors = json.loads(data("ibs_vectors.json").read_text())["vectors"]
    records = {vector["name"]: ibs_record(vector) for vector in vectors if vector["pmu"] == pmu}
    for where, (kept, _) in replay.each_filter(f"{pmu}//", records.values(), KEPT[pmu], ["raw"]).items():
        assert kept["raw"].tolist() == [records[name].raw for name in KEPT[pmu][where]], where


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


@pytest.mark.parametrize(("name", "side"), [("lbr_skl.perf.data", "from"), ("lbr_amd_spec.perf.data", "to")])
def test_branch_stacks(replay, name, side):
    original = pb.load(data(name))
    stacks = branches(original)
    records = [
        Record("cpu", ip=ip, branches=[branch(*entry) for entry in stack])
        for ip, stack in zip(original["ip"].tolist(), stacks, strict=True)
    ]
    # The oldest entry of the deepest stack: finding it takes the whole walk.
    address = max(stacks, key=len)[-1][side == "to"]
    where = f"branch.{side} has {address}..{address + 1}"
    wanted = [stack for stack in stacks if any(branch[side == "to"] == address for branch in stack)]
    recording = replay.record("cycles:pp", records, where=where, fields=["branches"])
    assert branches(recording) == branches(original.where(where)) == wanted
    assert_accounted(recording, seen=len(original))
