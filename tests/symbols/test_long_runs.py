"""Names stay right, and their cost follows the samples, while processes and libraries come and go."""

import shutil
import time
from pathlib import Path

import pytest

import pyperfbpf as pb
from pyperfbpf.live.runtime import collector
from pyperfbpf.symbols.runtimes import jit_map
from tests.cli.running import run_json
from tests.formats.consumers import pprof, pprof_top
from tests.support import workload
from tests.symbols.places import IN_ARENA, functions, places, plugin, record, run

FAULTS = {"period": 1, "where": IN_ARENA}


@pytest.fixture
def forgetful(monkeypatch):
    """Shortens histories after a few hundred records and a tenth of a second, as a long run does after more."""
    for name, value in {"_WHOLE_HISTORY": 200, "_SHORT_HISTORY": 200, "_LONGEST_DELAY": 10**8}.items():
        monkeypatch.setattr(collector, name, value, raising=name != "_WHOLE_HISTORY")


def children(count):
    return pb.Command([workload("forking.c"), "children", str(count), "1000"])


@pytest.mark.kernel
def test_counts_of_plugins_that_take_turns_at_one_address():
    script = [places(), "10", "plugin", plugin("alpha"), "90", "plugin", plugin("omega")]
    counts = pb.record("page-faults", pb.Command(script), count_by=["stack"], **FAULTS).counts
    assert len({stack[0].address for stack in counts["stack"]}) == 1
    assert functions(counts) == {"omega": 90, "alpha": 10}


def test_polled_counts_keep_the_names_of_the_dead(forgetful):
    with pb.Profiler("page-faults", children(600), count_by=["stack"], **FAULTS) as profiler:
        while not profiler.wait(0.05):
            assert functions(profiler.recording().counts).keys() <= {"touch"}
    assert functions(profiler.recording().counts) == {"touch": 600}


def test_counts_by_name_forget_the_dead(forgetful):
    recording = pb.record("page-faults", children(1000), count_by=["comm"], **FAULTS)
    assert recording.top("comm") == [("forking", 1000)]
    assert len(recording.counts._history) < 2000  # of over 4,000


def test_windows_have_every_name_and_forget_the_dead(forgetful):
    with pb.Profiler("page-faults", children(1000), **FAULTS) as profiler:
        windows = list(profiler.windows(0.2))
    assert sum(functions(window).get("touch", 0) for window in windows) == 1000
    assert {name for window in windows for name in window["comm"].tolist()} == {"forking"}
    assert len(windows[-1]._history) < 1200 + 10 * max(map(len, windows))  # of over 4,000
    # The program was read once.
    used = [window._history.binaries.values() for window in windows]
    assert len({id(b) for binaries in used for b in binaries if b.path.endswith("forking")}) == 1


def test_rotated_files_of_a_forking_server_share_its_mappings(tmp_path):
    server = [workload("forking.c"), "workers", 50, 1000, 4000]
    flags = ["-e", "page-faults", "-c", 1, "--where", IN_ARENA, "-o", tmp_path / "run.data"]
    run_json("record", *flags, "--switch-output", "1s", "--", *server)
    total = 0
    for path in tmp_path.iterdir():
        recording = pb.load(path)
        total += len(recording)
        assert path.stat().st_size < 400_000  # One copy of the mappings is about 200 KB.
        if len(recording):
            assert functions(recording) == {"touch": len(recording)}
            lines = run("perf", "script", "-F", "comm,ip,sym", "-i", path).splitlines()
            assert [line.split()[::2] for line in lines] == [["forking", "touch"]] * len(recording)
    assert total == 200


def test_rotated_files_leave_out_processes_without_samples(tmp_path):
    flags = ["-e", "page-faults", "-c", 1, "-d", "--where", "addr == 1", "-o", tmp_path / "run.data"]
    run_json("record", *flags, "--switch-output", "1s", "--", workload("forking.c"), "children", 500, 0)
    assert max(path.stat().st_size for path in tmp_path.iterdir()) < 20_000


def test_a_program_that_is_run_many_times_has_its_stacks_once(tmp_path):
    recording = record("sh", "-c", f"for i in $(seq 20); do {places()} 3 parse; done", stacks=True)
    assert len(set(recording["ip"].tolist())) > 1
    recording.save(tmp_path / "out.pb.gz")
    assert pprof_top(tmp_path / "out.pb.gz")["parse_header"] == (60, 60)
    assert pprof(tmp_path / "out.pb.gz", "-raw").count("parse_header") == 1


def test_each_line_of_a_jit_map_is_parsed_once(monkeypatch):
    parsed = []
    spaces = jit_map.Spaces
    monkeypatch.setattr(jit_map, "Spaces", lambda lines: parsed.append(len(lines)) or spaces(lines))
    samples = record(places(), 6, "jit", "first")
    path = Path(f"/tmp/perf-{samples['pid'][0]}.map")
    shutil.copystat(path, stamps := shutil.copy(path, f"{path}.stamps"))

    def name_after(text):
        path.write_text(text)
        shutil.copystat(stamps, path)
        return functions(samples)

    try:
        first = path.read_text()
        assert functions(samples) == functions(samples) == {"first": 6}
        samples._history = samples._history.successor(time.monotonic_ns(), [samples._store])
        assert functions(samples) == {"first": 6}
        second = first.replace("first", "second")
        assert name_after(first + "10 10 other\n" + second[:-3]) == {"first": 6}
        assert name_after(first + "10 10 other\n" + second) == {"second": 6}
        assert parsed == [1, 1, 1]
        assert name_after(first.replace("first", "written anew, and at greater length") * 2) == {
            "written anew, and at greater length": 6
        }
    finally:
        path.unlink()
        Path(stamps).unlink()
