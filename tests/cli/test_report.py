import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import pyperfbpf as pb
from tests.cli.running import PROGRAM, run, run_json, started, words
from tests.formats import callers as workload
from tests.release.contents import FILES
from tests.support import data


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "faults.data"
    workload.record(stacks=True, fields=["addr"]).save(path)
    return path


def test_self_and_total_shares(faults):
    lines = words(run("report", faults).stdout)
    first = lines.index("self total samples module symbol") + 1
    assert lines[first] == "100.00% 100.00% 440 callers touch"
    assert {"0.00% 68.18% 0 callers left", "0.00% 9.09% 0 callers down"} <= set(lines)


def test_where_by_and_standard_input(faults):
    with open(faults, "rb") as stdin:
        result = run_json(
            "report", "-", "--where", "stack has symbol('right')", "--by", "comm, Symbol", stdin=stdin
        )
    assert result["samples"] == result["stats"]["kept"] == 100
    assert result["tables"][0]["rows"] == [
        {"key": ["callers", "touch"], "samples": 100, "period": 100, "share": 1}
    ]


def test_by_stack_and_a_limit_on_rows(faults):
    [table] = run_json("report", faults, "--by", "stack", "-n", 2)["tables"]
    assert [(row["key"].split(";")[-2], row["samples"]) for row in table["rows"]] == [
        ("left", 300),
        ("right", 100),
    ]
    assert table["omitted"] == 1


def test_converts_what_a_filter_keeps(faults):
    run("report", faults, "--where", "stack has symbol('left')", "-o", "left.folded")
    assert workload.folded(Path("left.folded")) == {"main;left;touch": 300}
    assert "is being read" in run("report", faults, "-o", faults, status=2).stderr


def test_latency_by_level_agrees_with_perf():
    path = data("pebs_weight_struct.perf.data")
    script = subprocess.check_output(
        ["perf", "script", "-f", "-i", path, "-F", "addr,data_src,weight"], text=True
    )
    rows = run_json("report", path)["tables"][0]["rows"]
    assert {row["key"] for row in rows} == {"l1", "l2", "l3", "lfb"}
    for row in rows:
        weights = [
            int(line.split()[-1]) for line in script.splitlines() if f"LVL {row['key'].upper()}" in line
        ]
        assert row["samples"] == len(weights)
        assert row["latency"] == {
            f"p{p}": np.percentile(weights, p, method="inverted_cdf") for p in (50, 90, 99)
        }
    assert "mem_lvl samples share latency p50 latency p90 latency p99" in words(run("report", path).stdout)


def test_events_are_not_added_together():
    tables = run_json("report", FILES / "events.data", "--by", "event")["tables"]
    assert [[row["share"] for row in table["rows"]] for table in tables] == [[1], [1]]
    assert sum(table["samples"] for table in tables) == 12


def test_hostile_text_stays_text(tmp_path):
    workload.record(workload.hostile_program(tmp_path), stacks=True, where=workload.WHERE + " #\x07").save(
        "perf.data"
    )
    text = run("report").stdout + run("report", "--by", "comm,module,stack").stdout
    assert all(shown in text for shown in workload.SHOWN.values())
    assert text.replace("\n", "").isprintable()


def test_bad_input(faults):
    assert "perf.data" in run("report", status=1).stderr
    assert "Did you mean `symbol`" in run("report", faults, "--by", "symbl", status=1).stderr
    Path("cut.data").write_bytes(faults.read_bytes()[:-5000])
    assert run("report", "cut.data").stderr.startswith("pyperfbpf: cut.data")
    with pytest.warns(UserWarning):
        assert 0 < len(pb.load("cut.data")) < 440


def test_a_reader_that_goes_away_or_a_full_disk(faults):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe, open("/dev/full", "wb") as full:
        for stdout, said in ((pipe, b""), (full, b"pyperfbpf: [Errno 28] No space left on device\n")):
            with started(*PROGRAM, "report", faults, stdout=stdout, stderr=subprocess.PIPE) as process:
                assert (process.communicate()[1], process.returncode) == (said, 1)
