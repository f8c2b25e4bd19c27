"""Real recordings: weighed, labelled, joined, compared, and handed to other libraries."""

import html
import json
import mmap
import pickle
import re
import shutil

import duckdb
import numpy as np
import pandas
import polars
import pytest

import pyperfbpf as pb
from tests.cli.running import run, words
from tests.formats import callers
from tests.formats.consumers import pprof, pprof_top
from tests.formats.perfdata.tools import perf_named, script
from tests.support import workload

HOSTILE = "</script><b>\x1b[2J;\udcff\"'\n"
SHOWN = r"</script><b>\x1b[2J;\xff" + "\"'" + r"\n"


@pytest.fixture(scope="module")
def timed(plain):
    """The 300 faults under `left` take 1 each, the 100 under `right` 6, and the 40 under `down` 10."""
    order = np.arange(len(plain))
    return plain.with_columns(
        latency=np.select([order < 300, order < 400], [1, 6], 10), route=np.where(order < 300, "/a", HOSTILE)
    )


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """Two builds of one program at one path and address. In the second, `left` is called `port`."""
    folder, recordings = tmp_path_factory.mktemp("builds"), []
    for flags in ([], ["-Dleft=port"]):
        (folder / "app").unlink(missing_ok=True)
        shutil.copy(workload("callers.c", "-no-pie", *flags), folder / "app")
        recordings.append(callers.record(str(folder / "app"), stacks=True))
    return recordings


def test_names_are_columns_and_totals_cover_the_stack(plain, counted_stacks):
    assert set(plain["symbol"]) == set(plain["function"]) == {"touch"}
    assert all(line.endswith(("callers.c:33", "callers.c:34")) for line in plain["line"])
    assert len(plain.where("function == 'touch' and symbol != 'main'")) == 440
    for rec in (plain, counted_stacks):
        totals = dict(rec.top("function", total=True))
        assert [totals[name] for name in ("main", "touch", "left", "right", "down")] == [
            440,
            440,
            300,
            100,
            40,
        ]
    by_both = dict(plain.top(["addr >> 12 & 1", "symbol", "module"], total=True))
    assert by_both[1, "down", workload("callers.c")] == 20


def test_go_reads_the_weights_and_labels(timed, tmp_path):
    (path := tmp_path / "x.pb.gz").write_bytes(
        timed.to_bytes("pprof", weight="latency", labels=["route", "cpu"])
    )
    top = pprof_top(path)
    assert [top[name][1] for name in ("main", "left", "right", "down")] == [1300, 300, 600, 400]
    assert pprof_top(path, "-sample_index=samples")["right"] == (0, 100)
    assert pprof_top(path, "-sample_index=latency", "-tagfocus=route=/a")["touch"] == (300, 300)
    tags = pprof(path, "-tags")
    assert SHOWN in tags and "cpu:" in tags


def test_other_weights(timed):
    def weights(rec, weight):
        return sorted(int(line.rpartition(b" ")[2]) for line in rec.to_bytes("folded", weight).splitlines())

    assert weights(timed, None) == [40, 100, 300]
    assert weights(timed, "latency * 2") == [600, 800, 1200]
    with pytest.warns(UserWarning, match="multiplied by 1,000"):
        assert weights(timed.with_columns(seconds=timed["latency"] / 1000), "seconds") == [300, 400, 600]
    with pytest.warns(UserWarning, match="300 of 440 samples have no `gappy`"):
        assert weights(timed.with_columns(gappy=np.ma.masked_equal(timed["latency"], 1)), "gappy") == [
            0,
            400,
            600,
        ]


@pytest.mark.parametrize(
    ("format", "suffix"),
    [("pprof", "pb.gz"), ("folded", "folded"), ("html", "html"), ("parquet", "parquet"), ("data", "data")],
)
def test_bytes_files_and_paths_get_the_same(timed, format, suffix, tmp_path):
    timed.save(tmp_path / f"a.{suffix}")
    timed.save(tmp_path / "unnamed", format.upper())
    with open(tmp_path / f"b.{suffix}", "wb", buffering=0) as file:
        timed.save(file)
        assert not file.closed
    data = [timed.to_bytes(format), *(path.read_bytes() for path in tmp_path.iterdir())]
    assert (
        len(set(map(len, data) if format == "data" else data)) == 1
    )  # a perf.data tells when it was written


def test_batches_are_exported_and_joined(tmp_path):
    options = {"period": 1, "where": callers.WHERE, "stacks": True}
    with pb.Profiler("page-faults", pb.Command([workload("callers.c"), "2", "60"]), **options) as profiler:
        batches = list(profiler)
    lines = b"".join(batch.to_bytes("folded") for batch in batches).splitlines()
    assert sum(int(line.rpartition(b" ")[2]) for line in lines if b";left;" in line) == 600
    batches[0].save(tmp_path / "x.data")
    assert pb.load(tmp_path / "x.data").stats.delivered == len(batches[0])
    assert pb.concat(batches).top("symbol") == [("touch", 880)]


def test_rebuilt_binaries_keep_their_own_names(builds):
    joined = pb.concat(builds)
    totals = dict(joined.top("symbol", total=True))
    assert [totals[name] for name in ("left", "port", "right")] == [300, 300, 200]
    assert len(joined.where("stack has symbol('port')")) == 300
    assert joined.stats.seen == sum(rec.stats.seen for rec in builds)
    assert joined.to_bytes("folded").count(b";port;") == 1
    with pytest.raises(pb.FilterError, match="no symbol"):
        joined.where("ip in symbol('starboard')")


def test_a_joined_file_keeps_them_too_and_perf_opens_it(plain, hostile, tmp_path):
    joined = pb.concat([plain, hostile])
    joined.save(tmp_path / "x.data")
    for again in (pb.load(tmp_path / "x.data"), pickle.loads(pickle.dumps(joined))):
        assert again["stack"].tolist() == joined["stack"].tolist() and again.top("comm") == joined.top("comm")
    assert script(perf_named("packaged"), tmp_path / "x.data", "ip,sym", "-G")[0][1] == "touch"


def test_counts_are_joined_compared_and_pickled(counted_stacks, counted_keys, plain):
    twice = pb.concat([counted_stacks, pickle.loads(pickle.dumps(counted_stacks))])
    assert dict(twice.top("function", total=True))["left"] == 600 and twice.stats.consumed == 880
    assert set(twice.diff(plain, total=True)["change"]) == {0}
    for other, cause in ((plain, "with samples"), (counted_keys, "different keys")):
        with pytest.raises(ValueError, match=cause):
            pb.concat([counted_stacks, other])


def test_diff_agrees_with_pprofs_diff_base(plain, tmp_path):
    old, new = plain[:400], plain[40:]  # left 300 and right 100; left 260, right 100 and down 40
    changes = new.diff(old, total=True)
    assert changes[:2] == [("down", 0, 0.1, 0.1), ("left", 0.75, 0.65, pytest.approx(-0.1))]
    old.save(tmp_path / "old.pb.gz")
    new.save(tmp_path / "new.pb.gz")
    text = pprof(tmp_path / "new.pb.gz", "-top", "-nodefraction=0", f"-diff_base={tmp_path / 'old.pb.gz'}")
    theirs = {
        name: int(cum) for cum, name in re.findall(r"(?m)^ *-?\d+ +\S+% +\S+% +(-?\d+) +\S+%  (.*)$", text)
    }
    assert {row.key: round(400 * row.change) for row in changes if row.change} == {
        k: n for k, n in theirs.items() if n
    }
    assert "+10.00%" in repr(changes)
    changes.save(tmp_path / "diff.html")
    assert b'"down"' in (tmp_path / "diff.html").read_bytes()
    with pytest.raises(ValueError, match=r"\.html"):
        changes.save(tmp_path / "diff.pb.gz")


def test_the_command_line_joins_and_compares(plain, tmp_path):
    old, new = tmp_path / "old.data", tmp_path / "new.data"
    plain[:400].save(old)
    plain[40:].save(new)
    assert json.loads(run("report", old, new, "--json").stdout)["samples"] == 800
    lines = words(
        run("diff", old, new, "--children", "-n", "2", "--by", "function", "-o", tmp_path / "x.html").stdout
    )
    assert (
        lines[2:4] == ["0.00% 10.00% +10.00% down", "75.00% 65.00% -10.00% left"]
        and (tmp_path / "x.html").exists()
    )
    [table] = json.loads(run("diff", old, new, "--json", "--by", "comm,symbol").stdout)["tables"]
    assert table["rows"] == [{"key": ["callers", "touch"], "old": 1, "new": 1, "change": 0}]


def test_data_frames_take_a_recording_as_it_is(timed):
    frame = timed.with_columns(gappy=np.ma.masked_equal(timed["latency"], 1) + 2**60).to_pandas()
    assert list(frame) == [*timed.columns, "gappy"] and frame["route"].iloc[-1] == HOSTILE
    assert frame["gappy"].iloc[-1] == 2**60 + 10 and frame["gappy"].iloc[0] is pandas.NA
    assert len(timed[frame["gappy"] == 2**60 + 6]) == 100
    assert timed.with_columns(back=frame["gappy"])["back"].tolist()[299:301] == [None, 2**60 + 6]
    assert timed.to_pandas(["symbol", "latency"]).groupby("symbol")["latency"].sum().to_dict() == {
        "touch": 1300
    }
    assert dict(polars.DataFrame(timed).group_by("route").len().rows()) == {"/a": 300, SHOWN: 140}
    assert duckdb.sql("SELECT sum(latency) FROM timed WHERE stack[2].symbol = 'right'").fetchall() == [(600,)]


def test_what_a_prompt_and_a_notebook_show(timed, counted_keys, nothing):
    heading, account, names, *rows, more = repr(timed[398:].with_columns(text="\x1b[2J")).split("\n")
    assert heading.startswith("<Recording of 42: ip,") and "kept 42" in account and more == "... and 37 more"
    assert names.split()[0] == "ip" and len(rows) == 5 and all(row.isprintable() for row in rows)
    assert "4 counts" in repr(counted_keys) and "of 0" in repr(nothing)
    frame = re.fullmatch(
        r'<iframe sandbox="allow-scripts" [^<>]*srcdoc="([^"<>]*)"></iframe>', timed._repr_html_()
    )
    assert html.unescape(frame[1]).encode() == timed.to_bytes("html")


def test_an_expression_can_have_a_name(tmp_path):
    fields = ["addr", {"Page": f"(addr - {callers.BASE}) / {mmap.PAGESIZE}", "ahead": "signed(page) - 2"}]
    callers.record(fields=fields, where=f"{callers.WHERE} and ahead < 2", output=tmp_path / "x.data")
    rec = pb.load(tmp_path / "x.data")
    assert rec["Page"].tolist() == [0, 1, 2, 3] and rec.where("ahead < 0")["ahead"].tolist() == [-2, -1]
    counted = callers.record(count_by={"odd": f"addr / {mmap.PAGESIZE} % 2"})
    assert sorted(counted.top("odd")) == [(0, 220), (1, 220)]
    for wrong, cause in (
        ({"ip": "addr"}, "already has a meaning"),
        ({"x": 1}, "or a dict"),
        ("x=ip,x=pid", "another"),
    ):
        with pytest.raises(ValueError, match=cause):
            pb.Profiler("page-faults", fields=wrong)
