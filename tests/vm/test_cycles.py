"""Overflows of a hardware counter, from the PMU that QEMU emulates on arm64."""

import pytest

import pyperfbpf as pb
from tests.support import workload
from tests.vm.accounts import assert_accounted

pytestmark = [pytest.mark.kernel, pytest.mark.needs("guest", "arm64")]


def test_cycles_are_filtered_by_function():
    command = pb.Command([workload("burn.c"), "2000"])
    where = "user and ip in symbol('second')"
    recording = pb.record("cycles", command, period=5_000_000, where=where, stacks=True, fields=["reg.pc"])
    assert len(recording) > 20
    assert recording.stats.filtered > 20  # first() took as long
    assert {tuple(frame.symbol for frame in row.stack[:2]) for row in recording} == {("second", "main")}
    assert recording["reg.pc"].tolist() == recording["ip"].tolist()
    assert set(recording["period"].tolist()) == {5_000_000}
    assert_accounted(recording)
