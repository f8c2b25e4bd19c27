"""IBS records, built field by field, and a reading of them that owes nothing to pyperfbpf's."""

import functools
import random
import re
from pathlib import Path

from tests.vm.replay import Record

#: The registers in a record's raw data, in order, under the names that perf prints where it has one.
REGISTERS = {
    "ibs_op": (
        *("ibs_op_ctl", "IbsOpRip", "ibs_op_data", "ibs_op_data2", "ibs_op_data3"),
        *("IbsDCLinAd", "IbsDCPhysAd", "branch_target"),
    ),
    "ibs_fetch": ("ibs_fetch_ctl", "IbsFetchLinAd", "IbsFetchPhysAd", "ic_ibs_ext_ctl"),
}
#: The lowest bit and the width of each field that the tests use, as the kernel's asm/amd-ibs.h has them.
_LAYOUT = {
    "ibs_op_ctl": {"opmaxcnt": (0, 16), "op_en": (17, 1), "op_val": (18, 1)},
    "ibs_op_data": {
        "comp_to_ret_ctr": (0, 16),
        "tag_to_ret_ctr": (16, 16),
        "op_brn_taken": (35, 1),
        "op_brn_misp": (36, 1),
        "op_brn_ret": (37, 1),
        "op_rip_invalid": (38, 1),
    },
    "ibs_op_data2": {"data_src_lo": (0, 3)},
    "ibs_op_data3": {
        "ld_op": (0, 1),
        "st_op": (1, 1),
        "dc_l1tlb_hit_1g": (5, 1),
        "dc_miss": (7, 1),
        "dc_uc_mem_acc": (14, 1),
        "dc_miss_no_mab_alloc": (16, 1),
        "dc_lin_addr_valid": (17, 1),
        "dc_phy_addr_valid": (18, 1),
        "l2_miss": (20, 1),
        "sw_pf": (21, 1),
        "op_mem_width": (22, 4),
        "dc_miss_lat": (32, 16),
    },
    "ibs_fetch_ctl": {
        "fetch_maxcnt": (0, 16),
        "fetch_lat": (32, 16),
        "fetch_en": (48, 1),
        "fetch_val": (49, 1),
        "fetch_comp": (50, 1),
        "ic_miss": (51, 1),
        "phy_addr_valid": (52, 1),
        "fetch_oc_miss": (60, 1),
        "fetch_l3_miss": (61, 1),
    },
}
ZEN3, ZEN4 = 0x3FF, 0xBFF
BRANCH_TARGET, RIP_CHECKED, FETCH_EXTD, DATA4, ZEN4_BIT, PAGE_SIZE = (1 << n for n in (5, 7, 9, 10, 11, 19))


@functools.cache
def has_errata():
    return int(re.search(r"(?m)^model\s*: (\d+)", Path("/proc/cpuinfo").read_text())[1]) < 0x10


def _build(pmu, caps, flags, **values):
    """A record whose `flags` are set. `values` are whole registers or fields, and all the rest is 0."""
    values |= dict.fromkeys(flags.split(), 1)
    registers = []
    for register in REGISTERS[pmu]:
        word = values.pop(register, 0)
        for field, (lowest, width) in _LAYOUT.get(register, {}).items():
            value = values.pop(field, 0)
            assert value < 1 << width, field
            word |= value << lowest
        registers.append(word)
    assert not values, values
    return Record(pmu, caps=caps, registers=(*registers,))


def _op(caps, flags, **values):
    return _build("ibs_op", caps, f"op_en op_val {flags}", opmaxcnt=0x100, comp_to_ret_ctr=3, **values)


def _access(caps, flags, address, **values):
    flags += " dc_lin_addr_valid dc_phy_addr_valid"
    return _op(caps, flags, IbsDCLinAd=address, IbsDCPhysAd=address & 0xFFFFFFFF, **values)


def _fetch(caps, flags, **values):
    flags += " fetch_en fetch_val fetch_comp phy_addr_valid"
    return _build("ibs_fetch", caps, flags, fetch_maxcnt=0x100, **values)


def load(address, latency):
    return _access(ZEN4, "ld_op dc_miss", address, IbsOpRip=0x401200, dc_miss_lat=latency)


#: One record of each common kind. An op_mem_width of n means 2 ** (n - 1) bytes.
TYPICAL = {
    "ibs_op": {
        "store": _access(ZEN3, "st_op", 0x7F0012345670, IbsOpRip=0x401100, op_mem_width=3, tag_to_ret_ctr=12),
        "cached_load": _access(
            ZEN4,
            "ld_op dc_miss l2_miss dc_l1tlb_hit_1g",
            0x7F0040000040,
            IbsOpRip=0x401200,
            op_mem_width=4,
            data_src_lo=2,
            dc_miss_lat=90,
            tag_to_ret_ctr=120,
        ),
        "dram_load": _access(
            ZEN4,
            "ld_op dc_miss l2_miss dc_miss_no_mab_alloc",
            0xFFFF888012345680,
            IbsOpRip=0xFFFFFFFF81001300,
            op_mem_width=3,
            data_src_lo=3,
            dc_miss_lat=450,
            tag_to_ret_ctr=1300,
            branch_target=0xFFFFFFFF81001304,  # hardware leaves a value here, although this is no branch
        ),
        "branch": _op(ZEN4, "op_brn_ret op_brn_taken op_brn_misp", IbsOpRip=0x401400, branch_target=0x402000),
    },
    "ibs_fetch": {
        "hit": _fetch(ZEN3, "", fetch_lat=6, IbsFetchLinAd=0x401540, IbsFetchPhysAd=0x12345540),
        "l3_miss": _fetch(
            ZEN4,
            "ic_miss fetch_oc_miss fetch_l3_miss",
            fetch_lat=210,
            IbsFetchLinAd=0x403000,
            IbsFetchPhysAd=0x6000,
        ),
    },
}


def variations(pmu, count, seed):
    """The typical records with other capabilities, flipped bits and fewer registers. No two are alike."""
    rng = random.Random(seed)
    typical = list(TYPICAL[pmu].values())
    records = []
    for serial in range(count):
        base = rng.choice(typical)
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
    lowest, width = _LAYOUT[register][field]
    return record.registers[REGISTERS[record.pmu].index(register)] >> lowest & (1 << width) - 1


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
