"""IBS fields against registers from real machines, and against the rules in AMD's manuals and the driver."""

import json
import struct

import pytest

from pyperfbpf.errors import FilterError
from tests.fields.printed import PRINTED
from tests.fields.stores import CYCLES, IBS_FETCH, IBS_OP, samples_of
from tests.support import data

ZEN2, ZEN4, ZEN5 = 0x3FF, 0xBFF, 0x81BFF
MILAN, GENOA = "AuthenticAMD,25,1,1", "AuthenticAMD,25,17,1"

OP_REGISTERS = [
    "ibs_op_ctl",
    "IbsOpRip",
    "ibs_op_data",
    "ibs_op_data2",
    "ibs_op_data3",
    "IbsDCLinAd",
    "IbsDCPhysAd",
]
FETCH_REGISTERS = ["ibs_fetch_ctl", "IbsFetchLinAd", "IbsFetchPhysAd", "ic_ibs_ext_ctl"]

#: Printed bits that have no name of their own, as expressions.
THROUGH_RAW = {
    "ibs_op_ctl": {
        "MaxCnt": "(raw.u32(4) & 0x7f00000) | raw.u16(4) << 4",
        "L3MissOnly": "raw.u64(4) >> 16 & 1",
        "En": "raw.u64(4) >> 17 & 1",
        "Val": "raw.u64(4) >> 18 & 1",
        "CntCtl": "raw.u64(4) >> 19 & 1",
        "CurCnt": "raw.u32(8) & 0x7ffffff",
    },
    "ibs_op_data": {"RipInvalid": "raw.u64(20) >> 38 & 1", "BrnFuse": "raw.u64(20) >> 39 & 1"},
    "ibs_op_data2": {"CacheHitSt": "raw.u8(28) >> 5 & 1"},
    "ibs_op_data3": {
        "DcL1TlbHit2M": "ibs.page_size == 2MiB",
        "DcL1TlbHit1G": "ibs.page_size == 1GiB",
        "DcL2TlbHit2M": "raw.u8(36) >> 6 & 1",
        "DcL2TlbHit1G": "raw.u32(36) >> 19 & 1",
        "DcLinAddrValid": "ibs.lin_addr >= 0",
        "DcPhyAddrValid": "ibs.phys_addr >= 0",
    },
    "ibs_fetch_ctl": {
        "MaxCnt": "raw.u16(4) << 4",
        "Cnt": "raw.u16(6) << 4",
        "En": "raw.u8(10) & 1",
        "Val": "ibs.lin_addr >= 0",
        "PhyAddrValid": "ibs.phys_addr >= 0",
        "L1TlbPgSz": "ibs.page_size / 1KiB",
        "RandEn": "raw.u64(4) >> 57 & 1",
        "L3MissOnly": "raw.u64(4) >> 59 & 1",
    },
}


def record(caps, registers):
    return struct.pack(f"<I{len(registers)}Q", caps, *registers)


def read(expression, raw, event=IBS_OP, cpuid=GENOA):
    return samples_of({"raw": [raw]}, (event,), cpuid, columns=[expression])[expression].tolist()[0]


def bits(*positions):
    return sum(1 << position for position in positions)


def test_every_printed_field_of_real_records():
    checked = 0
    for vector in json.loads(data("ibs_vectors.json").read_text())["vectors"]:
        event, order = (IBS_OP, OP_REGISTERS) if vector["pmu"] == "ibs_op" else (IBS_FETCH, FETCH_REGISTERS)
        values = [int(vector["regs"].get(name, {"value": "0"})["value"], 0) for name in order]
        raw = bytes.fromhex(vector.get("raw_hex", "")) or record(ZEN4 if vector["zen4"] else ZEN2, values)
        for register, entry in vector["regs"].items():
            for printed, expected in entry.get("printed_fields", {register: int(entry["value"], 0)}).items():
                if printed in ("DataSrc", "RmtNode") and vector["name"] == "op_store_l1hit":
                    expected = None  # perf prints DATA2 for a store too, though only a load sets it
                expression = THROUGH_RAW.get(register, {}).get(printed) or f"ibs.{PRINTED[printed]}"
                assert read(expression, raw, event) == expected, (vector["name"], printed)
                checked += 1
        if "br_target_slot" in vector:
            assert read("raw.u64(60)", raw) == int(vector["br_target_slot"], 0)
            assert read("ibs.br_target", raw) is None
    assert checked > 140


LOAD, STORE, MISS, UNCACHED, NO_MAB, LINEAR, PHYSICAL, L2_MISS, PREFETCH = (
    1 << bit for bit in (0, 1, 7, 14, 16, 17, 18, 20, 21)
)


@pytest.mark.parametrize(
    ("name", "caps", "cpuid", "data1", "data2", "data3", "expected"),
    [
        ("rip", ZEN4, GENOA, bits(38), 0, 0, None),
        ("rip", ZEN4 & ~bits(7), GENOA, bits(38), 0, 0, 0x401000),
        ("lin_addr", ZEN4, GENOA, 0, 0, LOAD | PHYSICAL, None),
        ("phys_addr", ZEN4, GENOA, 0, 0, LOAD | LINEAR, None),
        ("br_target", ZEN4, GENOA, bits(37), 0, 0, 0x402000),
        ("br_target", ZEN4 & ~bits(5) | bits(10), GENOA, bits(37), 0, 0, None),  # that slot is DATA4
        ("brn_taken", ZEN4, GENOA, bits(35), 0, 0, None),
        ("brn_taken", ZEN4, GENOA, bits(35, 37), 0, 0, True),
        ("brn_misp", ZEN4, GENOA, bits(36, 37), 0, 0, True),
        ("brn_return", ZEN4, GENOA, bits(35, 36, 37), 0, 0, False),
        ("dc_miss", ZEN4, GENOA, 0, 0, LOAD | MISS | UNCACHED, None),
        ("dc_miss_lat", ZEN4, GENOA, 0, 0, LOAD | MISS | UNCACHED | 300 << 32, None),
        ("dc_miss_lat", ZEN4, GENOA, 0, 0, STORE | MISS | 300 << 32, None),
        ("data_src", ZEN4, GENOA, 0, 0x44, LOAD, 12),
        ("data_src", ZEN2, None, 0, 0x44, LOAD, 4),
        ("data_src", ZEN4, GENOA, 0, 0, LOAD, None),
        ("data_src", ZEN4, GENOA, 0, 3, LOAD | UNCACHED, None),
        ("data_src", ZEN4, GENOA, 0, 7, LOAD | UNCACHED, 7),
        ("data_src", ZEN2, MILAN, 0, 3, LOAD, 3),
        ("data_src", ZEN2, MILAN, 0, 3, LOAD | PREFETCH, None),
        ("rmt_node", ZEN2, MILAN, 0, 0x13, LOAD, True),
        ("rmt_node", ZEN2, MILAN, 0, 0x13, LOAD | NO_MAB, None),
        ("l2_miss", ZEN2, MILAN, 0, 0, LOAD | L2_MISS | NO_MAB, None),
        ("l2_miss", ZEN2, "AuthenticAMD,25,33,0", 0, 0, LOAD | L2_MISS | NO_MAB, True),
        ("open_mem_reqs", ZEN2, MILAN, 0, 0, LOAD | PREFETCH | 5 << 26, None),
        ("page_size", ZEN4, GENOA, 0, 0, PHYSICAL | bits(6), 2 << 20),
        ("page_size", ZEN4, GENOA, 0, 0, PHYSICAL | bits(19), 1 << 30),
        ("page_size", ZEN4, GENOA, 0, 0, bits(4), None),
        ("page_size", ZEN5, None, 0, 0, PHYSICAL | bits(6, 19), 4096),
        ("page_size", ZEN5, None, 0, 0, PHYSICAL | bits(5), 1 << 30),
        ("page_size", ZEN5, None, 0, 0, PHYSICAL | bits(4, 5), None),
        ("mem_width", ZEN4, GENOA, 0, 0, 0, None),
        ("dc_l1tlb_miss", ZEN4, GENOA, 0, 0, LINEAR | bits(2), True),
        ("dc_l1tlb_miss", ZEN5, None, 0, 0, LINEAR | bits(2), None),
        ("dc_l2tlb_miss", ZEN5, None, 0, 0, LINEAR | bits(3), None),
        ("dc_l2tlb_miss", ZEN5, None, 0, 0, LINEAR | PHYSICAL | bits(3), True),
        ("tlb_refill_lat", ZEN5, None, 0, 0, LINEAR | 9 << 48, None),
    ],
)
def test_op_validity_errata_and_generations(name, caps, cpuid, data1, data2, data3, expected):
    raw = record(caps, [0, 0x401000, data1, data2, data3, 0x7000, 0x8000, 0x402000])
    assert read(f"ibs.{name}", raw, IBS_OP, cpuid) == expected


@pytest.mark.parametrize(
    ("name", "caps", "cpuid", "control", "expected"),
    [
        ("ic_miss", ZEN2, MILAN, bits(51), None),
        ("page_size", ZEN2, MILAN, bits(52, 53), 16384),
        ("page_size", ZEN2, MILAN, bits(52, 53, 54), 1 << 30),
        ("page_size", ZEN4, GENOA, bits(52, 53), 2 << 20),
        ("page_size", ZEN4, GENOA, bits(52, 53, 54), None),
        ("l2_miss", ZEN4, GENOA, bits(58), None),
        ("l3_miss", ZEN2, None, bits(61), None),
        ("itlb_refill_lat", ZEN2, None, 0, 9),
        ("itlb_refill_lat", ZEN2 & ~bits(9), None, 0, None),
    ],
)
def test_fetch_validity_errata_and_generations(name, caps, cpuid, control, expected):
    assert read(f"ibs.{name}", record(caps, [control, 0x7000, 0x8000, 9]), IBS_FETCH, cpuid) == expected


def test_each_sample_is_decoded_by_its_own_event():
    raw = record(ZEN4, [bits(49), 0x111, 0, 0, LINEAR, 0x222, 0])
    samples = samples_of(
        {"raw": [raw, raw, raw, raw[:40]], "event": [0, 1, 2, 0]}, (IBS_OP, IBS_FETCH, CYCLES)
    )
    assert samples["ibs.lin_addr"].tolist() == [0x222, 0x111, None, None]


def test_a_field_of_the_other_pmu_is_an_error():
    with pytest.raises(FilterError, match=r"(?s)not measured by ibs_fetch//.*ibs_op//"):
        samples_of({"raw": [b""]}, (IBS_FETCH,)).where("ibs.dc_miss")
