"""AMD IBS records, replayed through the kernel and filtered there."""

import dataclasses
import subprocess

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.fields.ibs import IBS_FIELDS
from tests.vm.ibs_records import TYPICAL, bits, read, variations

pytestmark = [pytest.mark.kernel, pytest.mark.needs("replay_pmu")]


def raws(samples):
    return [bytes(raw) for raw in samples["raw"]]


KEPT_OF_THE_TYPICAL = {
    "ibs_op": {
        "ibs.dc_miss and ibs.dc_miss_lat > 200": ["dram_load"],
        "ibs.st_op and ibs.mem_width == 4 and ibs.lin_addr == 0x7f0012345670": ["store"],
        "ibs.page_size == 1GiB and ibs.tag_to_ret_ctr == 120": ["cached_load"],
        "ibs.br_target": ["branch"],  # dram_load has a target too, but no branch
    },
    "ibs_fetch": {
        "ibs.fetch_lat == 210 and ibs.l3_miss and ibs.oc_miss": ["l3_miss"],
        "ibs.phys_addr == 0x12345540 and ibs.page_size == 4KiB": ["hit"],
    },
}


@pytest.mark.parametrize("pmu", KEPT_OF_THE_TYPICAL)
def test_typical_records(replay, pmu):
    records = TYPICAL[pmu]
    results = replay.each_filter(f"{pmu}//", records.values(), KEPT_OF_THE_TYPICAL[pmu], ["raw"])
    for where, names in KEPT_OF_THE_TYPICAL[pmu].items():
        assert raws(results[where][0]) == [records[name].raw for name in names], where


def both(a, b):
    return False if a is False or b is False else a and b


def holds(record, name, test=bool):
    value = read(record, name)
    return None if value is None else bool(test(value))


def negated(truth):
    return None if truth is None else not truth


CONDITIONS = {
    "ibs_op": {
        "ibs.dc_miss and ibs.dc_miss_lat > 20000": lambda r: both(
            holds(r, "dc_miss"), holds(r, "dc_miss_lat", lambda v: v > 20000)
        ),
        "ibs.ld_op and not ibs.l2_miss": lambda r: both(holds(r, "ld_op"), negated(holds(r, "l2_miss"))),
        "ibs.lin_addr & 64 and ibs.phys_addr & 128": lambda r: both(
            holds(r, "lin_addr", lambda v: v & 64), holds(r, "phys_addr", lambda v: v & 128)
        ),
        "ibs.br_target & 8 and not ibs.brn_misp": lambda r: both(
            holds(r, "br_target", lambda v: v & 8), negated(holds(r, "brn_misp"))
        ),
        "ibs.rip < 1 << 63": lambda r: holds(r, "rip", lambda v: v < 1 << 63),
        "raw.size > 60 and raw.u8(60) & 1": lambda r: len(r.raw) > 60 and bool(r.raw[60] & 1),
    },
    "ibs_fetch": {
        "ibs.l3_miss and ibs.fetch_lat > 1000": lambda r: both(
            holds(r, "l3_miss"), holds(r, "fetch_lat", lambda v: v > 1000)
        ),
        "ibs.itlb_refill_lat & 1 or ibs.ic_miss": lambda r: negated(
            both(negated(holds(r, "itlb_refill_lat", lambda v: v & 1)), negated(holds(r, "ic_miss")))
        ),
        "ibs.phys_addr & 4096": lambda r: holds(r, "phys_addr", lambda v: v & 4096),
    },
}


@pytest.mark.parametrize("pmu", CONDITIONS)
def test_thousands_of_variations_arrive_exactly_as_expected(replay, pmu):
    records = variations(pmu, 2000 if pmu == "ibs_op" else 1000, seed=1)
    results = replay.each_filter(f"{pmu}//", records, CONDITIONS[pmu], ["raw"])
    for where, condition in CONDITIONS[pmu].items():
        samples, undecided = results[where]
        verdicts = list(map(condition, records))
        assert 20 < verdicts.count(True) < len(records), where
        assert raws(samples) == [r.raw for r, kept in zip(records, verdicts, strict=True) if kept], where
        assert undecided == verdicts.count(None), where


@pytest.mark.parametrize("unit", ["op", "fetch"])
def test_the_kernel_reads_every_field_as_numpy_does(replay, unit):
    names = [f"ibs.{name}" for name, field in IBS_FIELDS.items() if unit in field.decoders]
    records = variations(f"ibs_{unit}", 150, seed=2)
    everything = replay.record(f"ibs_{unit}//", records, fields=["raw", *names])
    assert raws(everything) == [record.raw for record in records]
    # One filter a field: it keeps a record only if the kernel finds the very value that numpy found in it.
    serials = np.arange(len(records), dtype=np.uint64)
    with pb.Profiler(f"ibs_{unit}//", pb.Thread(), period=4096, where="ip == 0", fields=["raw"]) as profiler:
        expected, packed = [], list(map(bytes, records))
        for name in names:
            column = np.ma.array(everything[name]).astype(np.uint64)
            pairs = set((column * np.uint64(65537) + serials).compressed().tolist())
            where = f"{name} * 65537 + raw.u16(4) in $pairs"
            profiler.set_filter(where, {"pairs": pairs or {0}})
            replay.play(packed)
            expected += [records[i].raw for i in np.flatnonzero(~np.ma.getmaskarray(column))]
    recording = profiler.recording()
    assert raws(recording) == expected
    assert recording.stats.undecided == recording.stats.filtered == len(names) * len(records) - len(expected)


def test_the_drivers_own_fields_are_missing_where_it_gave_none(replay):
    l3_hit = 0x10668100842
    records = [dataclasses.replace(r, data_src=l3_hit) for r in variations("ibs_op", 400, seed=3)]

    def access(record, field):
        return bits(record, "ibs_op_data3", field)

    def weight(record):
        return access(record, "ld_op") and access(record, "dc_miss") and access(record, "dc_miss_lat")

    def addr(record):
        memory = access(record, "ld_op") or access(record, "st_op")
        return memory and access(record, "dc_lin_addr_valid") and record.registers[5]

    unfiltered = replay.record("ibs_op//", records, fields=["weight", "addr"])
    for name, value in {"weight": weight, "addr": addr}.items():
        recording = replay.record("ibs_op//", records, where=f"{name} > 0", fields=[name])
        assert recording[name].tolist() == [value(r) for r in records if value(r)]
        assert recording.stats.undecided == len(records) - len(recording)
        assert unfiltered[name].tolist() == [value(r) or None for r in records]

    recording = replay.record("ibs_op//", records, where="mem_lvl == l3", fields=["raw"])
    assert raws(recording) == [r.raw for r in records if access(r, "ld_op") or access(r, "st_op")]


@pytest.mark.parametrize("where", [None, "ibs.ld_op"])
def test_the_third_weight_is_not_made_up(replay, where):
    """IBS measures two weights. The driver leaves the third as it was on the stack."""
    load = TYPICAL["ibs_op"]["dram_load"]
    recording = replay.record("ibs_op//", [load], where=where, fields=["weight", "weight2"])
    assert (recording["weight"].tolist(), recording["weight2"].tolist()) == ([450], [1300])
    try:
        recording = replay.record("ibs_op//", [load], where=where, fields=["weight3"])
    except pb.Error as error:
        assert "weight3" in str(error)
    else:
        assert recording["weight3"].tolist() == [None]


def test_perf_decodes_the_registers_in_our_file(replay, tmp_path):
    path = tmp_path / "ibs.data"
    records = TYPICAL["ibs_op"]
    replay.record("ibs_op//", records.values(), where="ibs.dc_miss_lat > 200", fields=["raw"]).save(path)
    dump = subprocess.check_output(["perf", "report", "-D", "-i", path], text=True, errors="replace")
    words = " ".join(dump.split())
    assert words.count("ibs_op_data3:") == 1
    for printed in (
        "IbsOpRip: ffffffff81001300",
        "DcMissLat 450",
        "TagToRetCtr 1300",
        "IbsDCLinAd: ffff888012345680",
    ):
        assert printed in words
    assert pb.load(path)["ibs.dc_miss_lat"].tolist() == [450]
