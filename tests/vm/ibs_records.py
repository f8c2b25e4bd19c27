"""IBS records, real and varied, and a reading of them that owes nothing to pyperfbpf's."""

import functools
import json
import random
import re
from pathlib import Path

from tests.support import data
from tests.vm.replay import Record

_NAMES = {
    "ibs_op": (
        *("ibs_op_ctl", "IbsOpRip", "ibs_op_data", "ibs_op_data2", "ibs_op_data3"),
        *("IbsDCLinAd", "IbsDCPhysAd"),
    ),
    "ibs_fetch": ("ibs_fetch_ctl", "IbsFetchLinAd", "IbsFetchPhysAd", "ic_ibs_ext_ctl"),
}
ZEN3, ZEN4 = 0x3FF, 0xBFF
BRANCH_TARGET, RIP_CHECKED, FETCH_EXTD, DATA4, ZEN4_BIT, PAGE_SIZE = (1 << n for n in (5, 7, 9, 10, 11, 19))


@functools.cache
def _source():
    return json.loads(data("ibs_vectors.json").read_text())


@functools.cache
def has_errata():
    return int(re.search(r"(?m)^model\s*: (\d+)", Path("/proc/cpuinfo").read_text())[1]) < 0x10


def vectors(pmu):
    """{name: record} from real machines. A register that the source did not print is 0."""
    records = {}
    for vector in _source()["vectors"]:
        if vector["pmu"] == pmu:
            registers = [int(vector["regs"].get(name, {"value": "0"})["value"], 16) for name in _NAMES[pmu]]
            if pmu == "ibs_op":
                registers.append(int(vector.get("br_target_slot", "0"), 16))
            records[vector["name"]] = Record(
                pmu, caps=ZEN4 if vector["zen4"] else ZEN3, registers=(*registers,)
            )
    return records


def variations(pmu, count, seed):
    """The real records with other capabilities, flipped bits and fewer registers. No two are alike."""
    rng = random.Random(seed)
    real = list(vectors(pmu).values())
    records = []
    for serial in range(count):
        base = rng.choice(real)
        caps = base.caps ^ rng.getrandbits(20) & (BRANCH_TARGET | RIP_CHECKED | FETCH_EXTD | DATA4)
        caps ^= rng.choice((0, 0, ZEN4_BIT, PAGE_SIZE))
        registers = [word ^ rng.getrandbits(64) & rng.getrandbits(64) for word in (*base.registers, 0)]
        registers[0] = registers[0] & ~0xFFFF | serial
        always, optional = (7, BRANCH_TARGET | DATA4) if pmu == "ibs_op" else (3, FETCH_EXTD)
        whole = always + (caps & optional).bit_count()
        present = whole if rng.random() < 0.9 else rng.randrange(1, whole)
        records.append(Record(pmu, rng.random() < 0.5, caps=caps, registers=(*registers,), count=present))
    return records


def bits(record, register, field):
    lowest, width = _source()["layout"][register][field]
    return record.registers[_NAMES[record.pmu].index(register)] >> lowest & (1 << width) - 1


def read(record, name):
    """One of several ibs.* fields, or None where AMD says that it means nothing."""
    if len(record.present) < (7 if record.pmu == "ibs_op" else 3):
        return None
    value, valid = (_read_op if record.pmu == "ibs_op" else _read_fetch)(record, name)
    return value if valid else None


def _read_op(record, name):
    def data(field):
        return bits(record, "ibs_op_data", field)

    def data3(field):
        return bits(record, "ibs_op_data3", field)

    match name:
        case "ld_op":
            return data3(name), True
        case "dc_miss":
            return data3(name), not data3("dc_uc_mem_acc")
        case "dc_miss_lat":
            return data3(name), not data3("dc_uc_mem_acc") and (data3("ld_op") or not data3("dc_miss"))
        case "l2_miss":
            spoiled = has_errata() and (data3("sw_pf") or data3("dc_miss_no_mab_alloc"))
            return data3(name), not data3("dc_uc_mem_acc") and not spoiled
        case "lin_addr":
            return record.registers[5], data3("dc_lin_addr_valid")
        case "phys_addr":
            return record.registers[6], data3("dc_phy_addr_valid")
        case "rip":
            return record.registers[1], not (record.caps & RIP_CHECKED and data("op_rip_invalid"))
        case "brn_misp":
            return data("op_brn_misp"), data("op_brn_ret")
        case "br_target":
            there = record.caps & BRANCH_TARGET and len(record.present) > 7
            return record.registers[7], there and data("op_brn_ret")


def _read_fetch(record, name):
    def control(field):
        return bits(record, "ibs_fetch_ctl", field)

    match name:
        case "fetch_lat":
            return control(name), True
        case "ic_miss":
            return control(name), not has_errata()
        case "l3_miss":
            return control("fetch_l3_miss"), record.caps & ZEN4_BIT
        case "phys_addr":
            return record.registers[2], control("phy_addr_valid")
        case "itlb_refill_lat":
            return record.registers[3] & 0xFFFF, record.caps & FETCH_EXTD and len(record.present) > 3
