"""Our profiles, as Go's pprof reads them."""

import re
import subprocess

import pytest

import pyperfbpf as pb
from tests.formats import callers
from tests.formats.consumers import pprof, pprof_top
from tests.release.contents import FILES
from tests.support import ROOT
from tests.symbols.places import places, record

TOP = {"touch": (440, 440), "main": (0, 440), "left": (0, 300), "right": (0, 100), "down": (0, 40)}


def saved(recording, folder):
    recording.save(folder / "profile.pb.gz")
    return folder / "profile.pb.gz"


def test_totals_lines_labels_and_comments(plain, tmp_path):
    path = saved(plain, tmp_path)
    assert pprof_top(path).items() >= TOP.items()
    source = (ROOT / "tests/workloads/callers.c").read_text().splitlines()
    line = source.index("\ttouch(300);") + 1
    assert re.search(rf"300 +\S+  left \S*callers.c:{line}\n", pprof(path, "-top", "-lines"))
    assert re.search(r"comm: Total 440.0\s+440.0 \( +100%\): callers", pprof(path, "-tags"))
    assert f"filter: {callers.WHERE}\n" in pprof(path, "-comments")
    assert pprof(path, "-top").startswith("File: callers\n")


def test_inlined_functions_are_lines_of_one_location(tmp_path):
    path = saved(record(places(), 3, "inline", 2, "render", stacks=True), tmp_path)
    top = {"innermost (inline)": (3, 3), "middle (inline)": (0, 3), "outer": (0, 3), "render": (2, 2)}
    assert pprof_top(path).items() >= top.items()
    assert pprof_top(path, "-noinlines")["outer"] == (3, 3)


def test_periods_weigh_and_samples_count(tmp_path):
    recording = callers.record(period=10)
    path = saved(recording, tmp_path)
    assert len(recording) == 44
    assert pprof_top(path) == {"touch": (440, 440)}
    assert pprof_top(path, "-sample_index=samples") == {"touch": (44, 44)}


def test_hostile_text_stays_text(hostile, tmp_path):
    top = pprof_top(saved(hostile, tmp_path))
    assert {name: top[shown] for name, shown in callers.SHOWN.items()}.items() <= TOP.items()


def test_counts(counted_stacks, counted_keys, tmp_path):
    assert pprof_top(saved(counted_stacks, tmp_path)).items() >= TOP.items()
    assert pprof_top(saved(counted_keys, tmp_path))["addr / 4096 % 4 = 0x2"] == (0, 110)


def test_no_samples(nothing, tmp_path):
    assert "samples/count page-faults/count" in pprof(saved(nothing, tmp_path), "-raw")


def test_each_event_has_its_own_values_and_they_are_perfs(tmp_path):
    source = FILES / "events.data"
    path = saved(pb.load(source), tmp_path)
    script = subprocess.run(
        ["perf", "script", "-f", "-i", source, "-F", "period,event"], capture_output=True, text=True
    )
    rows = [line.split() for line in script.stdout.splitlines()]
    assert len(rows) == 12
    for event in {event for _, event in rows}:
        top = pprof_top(path, f"-sample_index={event.removesuffix(':')}")
        assert sum(flat for flat, _ in top.values()) == sum(int(n) for n, name in rows if name == event)


@pytest.mark.parametrize(
    ("event", "options", "period"),
    [
        ("page-faults", {"period": 3}, "page-faults count\nPeriod: 3\n"),
        ("cpu-clock", {"frequency": 100}, "cpu-clock nanoseconds\nPeriod: 10000000\n"),
    ],
)
def test_the_period_and_its_type(tmp_path, event, options, period):
    pb.record(event, pb.Command(["true"]), **options).save(tmp_path / "out.pb.gz")
    assert f"PeriodType: {period}" in pprof(tmp_path / "out.pb.gz", "-raw")
