"""--switch-output: whole files, no gap, and Stats that add up."""

import json
import subprocess
import time
from dataclasses import asdict
from datetime import datetime, timedelta, timezone
from pathlib import Path

import duckdb
import pyarrow.parquet
import pytest

import pyperfbpf as pb
from pyperfbpf.rotation import Rotation
from tests.cli.running import FAULTS, run_json
from tests.formats.consumers import pprof_top

ROUNDS = 30


@pytest.fixture
def rotate(callers):
    def rotate(suffix):
        flags = ["-g", "-d", "-o", f"run{suffix}", "--switch-output", "200ms"]
        stats = run_json(*FAULTS, *flags, "--", callers, ROUNDS, 30)["stats"]
        files = sorted(Path().iterdir())
        assert len(files) >= 3 and files == sorted(Path().glob(f"run.*T*Z{suffix}"))
        assert stats["delivered"] == 440 * ROUNDS
        return files, stats

    return rotate


def check_shares(shares, whole):
    for share in shares:
        assert share["seen"] == share["kept"] + share["filtered"] + share["gated"] + share["consumed"]
        assert share["kept"] == share["delivered"] + share["lost"]
    assert {name: sum(share[name] or 0 for share in shares) for name in whole} == whole


def test_perf_data(rotate):
    files, stats = rotate(".data")
    recordings = list(map(pb.load, files))
    check_shares([asdict(recording.stats) for recording in recordings], stats)
    for path, recording in zip(files, recordings, strict=True):
        assert len(recording) == recording.stats.delivered
        if len(recording):
            assert recording.top("symbol") == [("touch", len(recording))]
            script = subprocess.check_output(
                ["perf", "script", "-G", "-F", "comm,ip,sym", "-i", path], text=True
            )
            assert [line.split()[::2] for line in script.splitlines()] == [["callers", "touch"]] * len(
                recording
            )


def test_parquet(rotate):
    files, stats = rotate(".parquet")
    metadata = (pyarrow.parquet.read_metadata(path).metadata[b"pyperfbpf"] for path in files)
    check_shares([json.loads(text)["stats"] for text in metadata], stats)
    each = "SELECT symbol, comm, count(*) AS times FROM '*.parquet' GROUP BY symbol, comm, addr"
    assert duckdb.sql(f"SELECT *, count(*) FROM ({each}) GROUP BY ALL").fetchall() == [
        ("touch", "callers", ROUNDS, 440)
    ]


def test_pprof(rotate):
    files, _ = rotate(".pb.gz")
    assert pprof_top(files[0], *files[1:])["left"] == (0, 300 * ROUNDS)


def test_a_file_is_named_for_its_start_however_late_its_samples_come():
    recording = pb.record("page-faults", pb.Command(["true"]), period=1)
    asked = []

    def windows(seconds):
        asked.append(datetime.now(timezone.utc))
        time.sleep(0.05)
        yield recording

    Rotation("run.data", 1).run(windows)
    [path] = Path().iterdir()
    named = datetime.strptime(path.name, "run.%Y%m%dT%H%M%S.%f%z.data")
    assert named <= asked[0] + timedelta(milliseconds=1)  # Two names are at least that far apart.
