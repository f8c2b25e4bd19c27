"""Text that is valid but means something else than was intended, and filters on recorded expressions."""

import array
import mmap

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.filters.lists import split_list
from tests.fields.stores import samples_of

SAMPLES = samples_of(
    {
        "cpu": [0, 1, 2, 3],
        "pid": [1, 2, 3, 100],
        "period": [5, 999, 1000, 2000],
        "addr": [0, 4096, 8192, 8193],
    }
)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("period < 1,000", "thousands"),
        ("1,000 > period", "thousands"),
        ("period < 1,500 and cpu", "thousands"),
        ("period < 1,000,000 * 2", "thousands"),
        ("period in {1,000, 2,000}", "thousands"),
        ("period in 1,000..2,000", "thousands"),
        ("pid == 1,2", "stands alone"),
        ("pid == 2, 1", "stands alone"),
        ("pid == 1 or 2", "stands alone"),
        ("cpu == 1 || 0", "stands alone"),
        ("pid != 1 and 2", "stands alone"),
        ("pid == (1, 2)", "stands alone"),
        ("period > 1,5 and cpu", "stands alone"),
        ("cpu in {0-1}", r"x in 0\.\.2"),
        ("cpu not in {8, 0 - 3}", r"x in 0\.\.4"),
        ("cpu == 0-3", "subtraction"),
        ("addr in {0x1000-0x1fff}", r"0x1000\.\.0x2000"),
        ("period > 2^10", "exclusive or"),
        ("period > 10^3", "exclusive or"),
        ("comm == 'work*'", "whole names"),
    ],
)
def test_a_slip_is_refused_with_its_cause(text, cause):
    with pytest.raises(pb.FilterError, match=cause):
        samples_of({**SAMPLES._store.arrays, "comm": [b"a"] * 4}).where(text)


@pytest.mark.parametrize(
    ("text", "cpus"),
    [
        ("1", [0, 1, 2, 3]),
        ("1 and cpu == 1 and 1", [1]),
        ("0 or cpu == 1", [1]),
        ("cpu == 1\n, 1", [1]),
        ("pid in {1,100}", [0, 3]),
        ("cpu == 3, 100 <= pid", [3]),
        ("period == 1000-1", [1]),
        ("cpu == 0x2^1", [3]),
        ("signed(cpu) > 0-1", [0, 1, 2, 3]),
    ],
)
def test_what_only_looks_like_one_is_not(text, cpus):
    assert SAMPLES.where(text)["cpu"].tolist() == cpus


def test_a_list_is_not_one_key():
    with pytest.raises(pb.FilterError, match="is a list"):
        SAMPLES.top("pid,cpu")
    with pytest.raises(ValueError, match="not 1,000"):
        split_list(["addr / 1,000"])


@pytest.mark.parametrize(
    ("text", "numbers", "cpus"),
    [
        ("cpu in $x", np.array([1, 3]), [1, 3]),
        ("cpu not in $x", np.array([[0], [1]], np.uint8), [2, 3]),
        ("cpu in $x", np.ma.array([1, 3], mask=[True, False]), [3]),
        ("period in $x", array.array("I", [999]), [1]),
        ("addr >> 12 in $x", np.array([2]), [2, 3]),
        ("addr & 0xfff in $x", np.array([1]), [3]),
    ],
)
def test_beside_what_is_no_address_an_array_is_its_numbers(text, numbers, cpus):
    assert SAMPLES.where(text, {"x": numbers})["cpu"].tolist() == cpus


@pytest.mark.parametrize(("value", "cause"), [(mmap.mmap(-1, 8), "no address"), (np.ones(2), "float64")])
def test_other_buffers_are_refused_there(value, cause):
    with pytest.raises(pb.FilterError, match=cause):
        SAMPLES.where("cpu in $x", {"x": value})


@pytest.mark.parametrize(
    ("text", "cpus"),
    [
        ("mem.u64(reg.sp) == 7", [1]),
        ("MEM.U64( reg.rsp ) + 1 > 6", [1]),
        ("not mem.u64(reg.sp) == 7", [0]),
        ("signed(mem.u8(ip)) < 0", [2]),
        ("addr % $n in {1, 2}", [0, 1]),
        ("uid > 5 and cpu", [2]),
        ("(period) == 9", [0]),
        ("period == 9", [1]),
    ],
)
def test_every_recorded_column_can_be_filtered_on(text, cpus):
    columns = {
        "cpu": [0, 1, 2],
        "period": [1, 9, 1],
        "(period)": [9, 1, 1],
        "mem.u64(reg.sp)": [5, 7, 0],
        "mem.u8(ip)": [1, 127, 128],
        "addr % $n": [1, 2, 3],
        "uid > 5": [1, 0, 1],
    }
    samples = samples_of(columns, absent={"mem.u64(reg.sp)": [0, 0, 1]})
    assert samples.where(text)["cpu"].tolist() == cpus


def test_a_parameter_that_is_given_again_is_used():
    samples = samples_of({"addr": [10, 11], "addr % $n": [0, 1]})
    assert samples.where("addr % $n == 0", {"n": 11})["addr"].tolist() == [11]


@pytest.mark.needs("host")
@pytest.mark.kernel
def test_the_kernels_own_column_after_saving(tmp_path):
    fields = np.array(["mem.u64(reg.sp)", "addr"])
    pb.record("page-faults:u", pb.Command(["true"]), period=1, fields=fields).save(tmp_path / "x.data")
    rec = pb.load(tmp_path / "x.data")
    values = np.ma.compressed(rec["mem.u64(reg.sp)"])  # In some runs, no sample lacks it.
    assert 0 < len(rec.where("mem.u64(reg.sp) > 4096")) == (values > 4096).sum() < len(rec)
