"""Users' own programs on the replay PMUs."""

import subprocess
from pathlib import Path

import pytest

import pyperfbpf as pb
from pyperfbpf.build import compile_bpf
from tests.vm.accounts import assert_accounted
from tests.vm.ibs_records import bits, read, variations
from tests.vm.replay import Record

pytestmark = [pytest.mark.kernel, pytest.mark.needs("replay_pmu")]

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture(params=["clang-14", "clang-19"])
def readers(request, tmp_path, monkeypatch):
    monkeypatch.setenv("CLANG", request.param)
    with pb.BpfObject(compile_bpf(PROGRAMS / "readers.bpf.c", tmp_path / "readers.o")) as loaded:
        yield loaded


@pytest.mark.needs("kfunc", refused=True)
def test_an_object_written_against_libbpf_alone(replay, tmp_path):
    path = tmp_path / "plain.o"
    options = ["-target", "bpf", "-O2", "-g", "-I/usr/include/x86_64-linux-gnu"]
    subprocess.run(["clang", *options, "-c", PROGRAMS / "plain_ibs.bpf.c", "-o", path], check=True)
    records = variations("ibs_op", 1000, seed=4)
    with pb.BpfObject(path, constants={"threshold": 5000}) as plain:
        recording = replay.record("ibs_op//", records, program=plain.programs["slow_loads"], fields=["raw"])
    slow = [
        record.raw
        for record in records
        if len(record.present) > 4
        and bits(record, "ibs_op_data3", "ld_op")
        and bits(record, "ibs_op_data3", "dc_miss_lat") > 5000
    ]
    assert len(slow) > 100
    assert [bytes(raw) for raw in recording["raw"]] == slow
    assert_accounted(recording, seen=len(records))


def test_the_header_reads_ibs(replay, readers):
    records = variations("ibs_op", 300, seed=5)
    recording = replay.record("ibs_op//", records, program=readers.programs["note"], fields=["raw"])
    assert recording.stats.consumed == len(records)
    for index, record in enumerate(records):
        got = readers.maps["readings"][index]
        assert (got.raw_size, got.caps) == (len(record.raw), record.caps)
        assert (got.dc_miss_lat if got.has_dc_miss_lat else None) == read(record, "dc_miss_lat")
        assert (got.br_target if got.has_br_target else None) == read(record, "br_target")
        assert (got.addr, got.weight, got.txn, got.branch_count) == (0, 0, 0, 0)  # none was asked for


def test_the_header_reads_pebs_and_lbr(replay, readers):
    stack = [(0x1000 + i, 0x2000 + i, 2) for i in range(32)]
    record = Record(
        "cpu", ip=1, addr=0xABC0, weight=9 << 48 | 8 << 32 | 7, txn=6, data_src=0x842, branches=stack
    )
    fields = ["addr", "weight", "weight2", "weight3", "txn", "data_src", "branches"]
    replay.record("cpu/mem-loads/P", [record], program=readers.programs["note"], fields=fields)
    got = readers.maps["readings"][0]
    assert [getattr(got, name) for name in fields[:-1]] == [0xABC0, 7, 8, 9, 6, 0x842]
    assert (got.branch_count, got.oldest_target) == (32, 0x2000 + 31)
    assert (got.raw_size, got.has_dc_miss_lat) == (0, False)
