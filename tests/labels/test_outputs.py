"""Labels in each file that we write, as other programs read them."""

import re
import sys
from collections import Counter

import pytest

import pyperfbpf as pb
from pyperfbpf.formats.perfdata import typed
from tests.cli.running import run
from tests.formats.consumers import pprof
from tests.formats.perfdata.tools import perf_named, script
from tests.labels.scenes import PAGES, assert_exact, here, lone_module, options
from tests.workloads import labelled

pytestmark = pytest.mark.needs("host")


def tags(path):
    """The samples that pprof finds under each value of each key."""
    blocks = (
        block.split("\n") for block in pprof(path, "-tags", "-sample_index=samples").strip().split("\n\n")
    )
    return {
        head.partition(":")[0].strip(): {
            value: int(count) for count, value in re.findall(r"(\d+)\.0 \(.*?\): (.*)", "\n".join(lines))
        }
        for head, *lines in blocks
    }


def test_pprof_has_each_label_of_the_samples_that_have_it(tmp_path):
    recording, expected = here("nesting", "tasks", stacks="python")
    recording.save(path := tmp_path / "labels.pb.gz")
    found = tags(path)
    assert found.keys() == {"comm", "route", "tenant", "task"}
    for name in ("route", "tenant", "task"):
        assert found[name] == Counter(each[name] for each in expected if name in each)
    assert re.search(
        r"(?m)^ +2 +\S+ +\S+ +2 .* Scenes.fault$",
        pprof(path, "-top", "-nodefraction=0", "-tagfocus=route=/a"),
    )


def test_pprof_has_the_keys_of_counts(tmp_path):
    here("nesting", count_by="label.route")[0].save(path := tmp_path / "counts.pb.gz")
    assert tags(path) == {"route": {"/a": 2, "/b": 1, "[missing]": 2}}


def test_a_label_does_not_take_the_place_of_the_thread_s_name(tmp_path):
    with (
        labelled.Scenes(pb.label) as scenes,
        pb.Profiler("page-faults", **options(fields="label.comm")) as profiler,
    ):
        with pb.label(comm="mine\x1b[2J"):
            scenes.fault()
    profiler.recording().save(path := tmp_path / "comm.pb.gz")
    assert tags(path).keys() == {"comm", "label.comm"}
    assert tags(path)["label.comm"] == {r"mine\x1b[2J": 1}


def test_parquet_has_a_column_of_strings_with_nulls(tmp_path):
    import duckdb  # not at the top, since an emulated CPU cannot load it

    recording, expected = here("nesting", "tasks")
    recording.save(path := tmp_path / "labels.parquet")
    rows = duckdb.sql(f"""SELECT "label.route", "label.task" FROM '{path}' ORDER BY addr""").fetchall()
    assert rows == [(each.get("route"), each.get("task")) for each in expected]


@pytest.mark.parametrize("streamed", [False, True])
def test_perf_data_brings_them_back_and_perf_opens_it(tmp_path, streamed):
    path = tmp_path / "labels.data"
    recording, expected = here(
        "nesting", "texts", "tasks", stacks="python", output=path if streamed else None
    )
    if not streamed:
        recording.save(path)
    assert_exact(pb.load(path), expected)
    assert len(pb.load(path).where("label.task == '7'")) == 8
    assert len(script(perf_named("6.12"), path, "tid,addr", "-G")) == len(expected)


def test_a_stream_that_has_forgotten_a_value_writes_it_again(tmp_path, monkeypatch):
    monkeypatch.setattr(typed, "_MOST_REMEMBERED", 10)
    path = tmp_path / "labels.data"
    with labelled.Scenes(pb.label) as scenes, pb.Profiler("page-faults", **options(output=path)) as profiler:
        for _ in range(3):
            scenes.tasks()
            profiler.recording()
    assert_exact(pb.load(path), scenes.expected)
    assert path.read_bytes().count(b'"49"') >= 3
    assert len(pb.load(path).top("label.task")) == labelled.TASKS + 1


def test_the_command_line_records_filters_and_ranks_them(tmp_path):
    env = ["env", f"PYTHONPATH={lone_module(tmp_path)['PYTHONPATH']}"]
    path, command = (
        tmp_path / "cli.data",
        [*env, sys.executable, labelled.__file__, tmp_path / "report", "nesting"],
    )
    where = f"{PAGES} and label.tenant == 't'"
    run(
        "record",
        "-e",
        "page-faults",
        "-c",
        "1",
        "--where",
        where,
        "--fields",
        "label.route",
        "-o",
        path,
        "--",
        *command,
    )
    assert re.search(r"\n/a +2 .*\n/b +1 ", run("report", path, "--by", "label.route").stdout)
