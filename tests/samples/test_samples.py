"""Columns, masks, rows and totals."""

import pickle
import re

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.analysis.samples import Samples
from pyperfbpf.errors import FilterError, Notice, UnknownName, UsageError
from pyperfbpf.fields.store import concatenate
from tests.fields.stores import CYCLES, FAULTS, samples_of
from tests.release.contents import FILES


@pytest.fixture
def samples():
    return samples_of(
        {
            "pid": [1, 2, 2, 3],
            "period": [10, 1, 2, 2**60 + 1],
            "addr": [0x1000, 0x1008, 0, 0x2000],
            "misc": [1, 2, 2, 2],
            "comm": [b"a", b"caf\xc3\xa9", b"\xff", b"a"],
            "reg.ax": [0, 1, 2, 2**64 - 1],
            "raw": [b"ab", b"", b"ab", b"\0"],
        }
    )


def test_columns(samples):
    assert len(samples) == 4
    assert samples.columns == ("pid", "period", "addr", "comm", "reg.ax", "raw")
    assert "addr" in samples and "ip" not in samples
    assert samples["PID"].dtype == np.uint32
    assert samples["kernel"].tolist() == [True, False, False, False]
    assert samples["comm"].tolist() == ["a", "caf\u00e9", "\udcff", "a"]
    assert samples["raw"].tolist() == [b"ab", b"", b"ab", b"\0"]
    assert samples["event"].tolist() == ["cycles"] * 4


def test_masks_depend_on_the_event_and_not_on_the_samples(samples):
    assert samples["addr"].tolist() == [0x1000, 0x1008, None, 0x2000]
    assert samples.where("addr")["addr"].mask.tolist() == [False] * 3
    assert type(samples["pid"]) is np.ndarray
    assert type(samples_of({"addr": [0]}, (FAULTS,), absent={"addr": [0]})["addr"]) is np.ndarray
    assert isinstance(samples_of({"value": [0]})["value"], np.ma.MaskedArray)


def test_a_column_cannot_change_the_samples(samples):
    with pytest.raises(ValueError, match="read-only"):
        samples["pid"][0] = 9
    samples["addr"].mask[0] = True
    assert samples["addr"][0] == 0x1000


def test_unknown_columns(samples):
    with pytest.raises(UnknownName, match="Did you mean `addr`"):
        samples["adr"]
    with pytest.raises(KeyError, match=r'fields=\["weight"\]'):
        samples["weight"]
    with pytest.raises(UsageError, match="by its name"):
        samples[0.5]


def test_rows(samples):
    rows = list(samples)
    assert [(row.pid, row.addr, row.raw) for row in rows[1:3]] == [(2, 0x1008, b""), (2, None, b"ab")]
    assert rows[3].reg.ax == rows[3]["reg.ax"] == getattr(rows[3], "reg.ax") == 2**64 - 1
    assert pickle.loads(pickle.dumps(rows)) == rows
    assert repr(rows[0]).startswith("Row(pid=1, period=10, addr=4096, comm='a'")
    with pytest.raises(AttributeError, match="Did you mean `pid`"):
        _ = rows[0].pids
    assert sum(row.ip for row in samples_of({"ip": range(10_000)})) == sum(range(10_000))


def test_a_row_knows_its_columns(samples):
    row = next(iter(samples))
    assert "addr" in row and "ip" not in row
    with pytest.raises(TypeError, match="not iterable"):
        list(row)


def test_ranking_by_an_expression_does_not_make_it_a_column(samples):
    samples.top("addr >> 12")
    with pytest.raises(UnknownName, match="there is no column"):
        samples["addr >> 12"]


def test_branches():
    rows = list(samples_of({"branches": [[(1, 2, 1 | 7 << 4), (3, 4, 2)], [], [(5, 6, 0)]]}))
    assert [row.branches for row in rows] == [
        ((1, 2, True, 7), (3, 4, False, None)),
        (),
        ((5, 6, None, None),),
    ]
    assert rows[0].branches[0]._fields == ("source", "target", "mispredicted", "cycles")


def test_top(samples):
    assert samples.top("pid") == [(3, 2**60 + 1), (1, 10), (2, 3)]
    assert samples.top("pid", 2, weight=None) == [(2, 2), (1, 1)]
    assert samples.top("comm", 1) == [("a", 2**60 + 11)]
    assert samples.top("addr >> 12", weight=None) == [(1, 2), (2, 1), (None, 1)]
    assert samples.top("pid", weight="addr") == [(3, 0x2000), (2, 0x1008), (1, 0x1000)]
    assert samples.top("raw", weight=None) == [(b"ab", 2), (b"", 1), (b"\0", 1)]
    assert samples.top("signed(reg.ax)", 1) == [(-1, 2**60 + 1)]
    assert samples.where("pid > 9").top("comm") == samples.top("pid", 0) == []


def test_top_refuses_nonsense(samples):
    with pytest.raises(UnknownName, match="Did you mean `symbol`"):
        samples.top("symbols")
    with pytest.raises(UsageError, match="not a number"):
        samples.top("pid", weight="comm")
    with pytest.raises(UsageError, match="how many"):
        samples.top("pid", -1)
    with pytest.raises(UnknownName, match="weight=None"):
        samples_of({"pid": [1]}).top("pid")


def test_counts():
    arrays = {"addr >> 12": [1, 2, 0], "count": [5, 9, 1], "period": [50, 9, 1], "overflow": [0, 0, 1]}
    counts = samples_of(arrays, absent={"addr >> 12": [0, 0, 1]})
    assert counts.top("addr >> 12", weight=None) == [(2, 9), (1, 5), (None, 1)]
    assert counts.where("count > 1 and not overflow").top("addr >> 12") == [(1, 50), (2, 9)]


@pytest.mark.parametrize("name", ["tid", "time", "comm"])
def test_counts_by_stack_do_not_pass_off_one_sample_as_all(name):
    arrays = {"pid": [1], "tid": [2], "time": [3], "callchain": [[7]], "count": [5], "overflow": [0]}
    counts = samples_of(arrays, columns=["stack", "count", "overflow"])
    assert counts.top("pid", weight=None) == [(1, 5)]
    with pytest.raises(UnknownName, match=f"`{name}` is not a key"):
        counts.where("pid == 1").top(name, weight=None)
    with pytest.raises(FilterError, match="Add it to count_by"):
        counts.where("comm == 'a'" if name == "comm" else name)
    assert samples_of(arrays, columns=["stack", "tid", "count"]).top("tid", weight=None) == [(2, 5)]


def test_counts_by_address_need_the_process_for_names():
    with pytest.raises(UnknownName, match="`pid` is not a key"):
        samples_of({"ip": [0x1000], "count": [5], "overflow": [0]}).top("symbol", weight=None)
    in_kernel = samples_of({"ip": [2**64 - 2**31], "count": [5], "overflow": [0]})
    assert in_kernel.top("module", weight=None) == [("[kernel.kallsyms]", 5)]


def test_concatenation_marks_what_one_batch_lacks():
    first = samples_of({"ip": [1, 2], "raw": [b"a", b"bc"]}, (CYCLES,)).where("ip == 2")
    second = samples_of({"ip": [3], "raw": [b"def"], "cpu": [0]}, (CYCLES,))
    both = Samples(concatenate([first._store, second._store]), ["ip", "raw", "cpu"], first._history)
    assert [(row.ip, row.raw, row.cpu) for row in both] == [(2, b"bc", None), (3, b"def", 0)]


def test_a_stack_that_was_cut_off_says_so():
    user = 2**64 - 512
    whole, cut = samples_of({"pid": [1, 1], "callchain": [[user, 7, 8], [user, *[7] * 127]]})["stack"]
    assert [(frame.address, frame.symbol) for frame in whole] == [(7, None), (8, None)]
    assert (len(cut), cut[-1].symbol) == (128, "[truncated]")


@pytest.mark.filterwarnings("error")
def test_adding_up_the_periods_of_different_events_warns():
    samples = pb.load(FILES / "events.data")
    totals = dict(samples.top("event"))
    assert sum(count for _, count in samples.top("module", weight=None)) == len(samples)
    with pytest.warns(Notice, match="periods of 2 different events") as caught:
        assert sum(total for _, total in samples.top("module")) == sum(totals.values())
    one = samples.where(re.search(r'where\("(.*)"\)', str(caught[0].message))[1])
    assert sum(total for _, total in one.top("module")) == totals[one["event"][0]]
