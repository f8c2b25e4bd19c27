"""count_by, against a full recording of the same run."""

import collections

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.live.runtime import counting
from tests.expected import expected
from tests.faults import BASE, assert_balanced, command, in_pages
from tests.support import workload

pytestmark = pytest.mark.kernel


def counted(pages, *keys):
    return {name: value for name, value in in_pages(0, pages).items() if name != "fields"} | {
        "count_by": keys
    }


def test_counts_equal_numpy_unique():
    recording = pb.record("page-faults", command(4, 600), **counted(2300, "addr >> 21", "comm"))
    full = pb.record("page-faults", command(4, 600), **in_pages(0, 2300))
    keys, counts = np.unique(full["addr"] >> 21, return_counts=True)
    columns = (recording.counts[name] for name in ("addr >> 21", "comm", "count", "period"))
    assert sorted(zip(*columns, strict=True)) == [
        (key, "faults", count, count) for key, count in zip(keys, counts, strict=True)
    ]
    assert (len(recording), recording.stats.consumed, recording.stats.kept) == (0, 2300, 0)
    assert_balanced(recording.stats)


def test_every_distinct_stack_has_its_own_count():
    pages = 20_000 if expected("host") else 300
    target = pb.Command([workload("paths.c", "-O0", "-no-pie"), str(pages)])
    counts = pb.record("page-faults", target, **counted(pages, "stack")).counts
    full = pb.record("page-faults", target, stacks=True, **in_pages(0, pages))

    def own(stack):
        return tuple(frame.address for frame in stack if frame.address < BASE)

    assert len(counts) == pages
    assert dict(zip(map(own, counts["stack"]), counts["count"], strict=True)) == collections.Counter(
        map(own, full["stack"])
    )
    assert counts.top("symbol", weight=None) == [("descend", len(full))]


def test_a_full_table_counts_the_rest_as_overflow(monkeypatch):
    monkeypatch.setattr(counting, "MAX_KEYS", 100)
    counts = pb.record("page-faults", command(1, 250), **counted(250, "addr")).counts
    assert list(counts["overflow"]) == list(counts["addr"].mask) == [False] * 100 + [True]
    assert list(counts["count"]) == [1] * 100 + [150]


@pytest.mark.needs("host")
def test_a_key_that_cannot_be_read_is_missing_not_zero():
    counts = pb.record("page-faults", command(1, 40), **counted(40, key := "6 / ((addr >> 12) % 4)")).counts
    assert dict(zip(counts[key].tolist(), counts["count"], strict=True)) == {None: 10, 6: 10, 3: 10, 2: 10}


@pytest.mark.needs("host")
def test_counts_are_saved_but_not_as_perf_data(tmp_path):
    recording = pb.record("page-faults", command(1, 30), **counted(30, "stack"))
    recording.save(tmp_path / "out.folded")
    assert (tmp_path / "out.folded").read_text().endswith("touch 30\n")
    with pytest.raises(pb.Error, match="parquet"):
        recording.save(tmp_path / "out.data")


def test_a_recording_of_counts_does_not_pass_for_an_empty_one():
    recording = pb.record("page-faults", command(1, 5), **counted(5, "comm"))
    assert recording.top("comm") == [("faults", 5)]
    with pytest.raises(pb.Error, match=r"counts\.where"):
        recording.where("pid > 0")


@pytest.mark.needs("host")
def test_the_overflow_row_has_a_name_of_its_own(monkeypatch):
    monkeypatch.setattr(counting, "MAX_STACKS", 10)
    target = pb.Command([workload("paths.c", "-O0", "-no-pie"), "50"])
    counts = pb.record("page-faults", target, **counted(50, "stack")).counts
    assert dict(counts.top("symbol", weight=None)) == {
        "[overflow]": counts["count"][-1],
        "descend": counts["count"][:10].sum(),
    }
