"""Other people's recordings from real PMUs, against their published counts and `perf script`."""

import re
from ctypes import c_int

import numpy as np
import pytest

from pyperfbpf.formats.perfdata import stream
from pyperfbpf.recording import load
from tests import peers
from tests.formats.perfdata.tools import everything, perf_named, run, script
from tests.support import CREDITS, data

pytestmark = pytest.mark.filterwarnings("error")

NAMES = [
    *("armv7", "callchain", "group_desc", "hybrid", "intel_pt", "lbr_amd_spec", "lbr_skl", "lost_samples"),
    *("pebs_weight_struct", "pipe_6.12", "regs_stack", "throttle", "tracepoint_raw", "zstd2", "zstd_arm64"),
]
UNREADABLE_BY_PERF = {"zstd2"}  # its records are newer than perf 6.12


def printed(perf, path, fields):
    return script(perf, path, fields, "-G")


@pytest.mark.parametrize("name", NAMES)
def test_count_and_order(name):
    counts = dict(re.findall(r"(?m)^\| `(\S+)\.perf\.data` \| (\d+) ", CREDITS.read_text()))
    assert sorted(counts) == NAMES
    recording = load(data(f"{name}.perf.data"))
    assert len(recording) == recording.stats.delivered == int(counts[name])
    assert (np.diff(recording["time"].astype(np.int64)) >= 0).all()
    assert all(len(recording[column]) == len(recording) for column in recording.columns)


@pytest.mark.parametrize("name", NAMES)
def test_the_size_of_a_read_changes_nothing(name, monkeypatch):
    """Small reads cut records, and give runs in which a field happens to be the same."""
    whole = everything(load(data(f"{name}.perf.data")))
    monkeypatch.setattr(stream, "CHUNK", 1000)
    assert everything(load(data(f"{name}.perf.data"))) == whole


@pytest.mark.parametrize("name", sorted(set(NAMES) - UNREADABLE_BY_PERF))
def test_samples_are_those_that_perf_prints(name):
    path = data(f"{name}.perf.data")
    recording = load(path)
    ours = [
        [
            f"{c_int(s.pid).value}/{c_int(s.tid).value}",
            f"{s.time // 10**9}.{s.time % 10**9:09}:",
            str(s.period),
            f"{s.event}:",
            f"{s.ip:x}",
        ]
        for s in recording
    ]
    # Our build of perf 6.12 leaves out hardware traces.
    perf, options = (perf_named("packaged"), ["--no-itrace"]) if name == "intel_pt" else (peers.perf(), [])
    assert sorted(ours) == sorted(script(perf, path, "pid,tid,time,period,event,ip", "-G", *options))


def test_memory_fields_are_those_that_perf_prints():
    path = data("pebs_weight_struct.perf.data")
    recording = load(path)
    for field, column, base in [
        ("addr", "addr", 16),
        ("data_src", "data_src", 16),
        ("weight", "weight", 10),
        ("ins_lat", "weight2", 10),
    ]:
        expected = [int(line[0], base) for line in printed(peers.perf(), path, field)]
        assert np.ma.filled(recording[column], 0).tolist() == expected


@pytest.mark.parametrize("name", ["lbr_skl", "lbr_amd_spec"])
def test_branches_are_those_that_perf_prints(name):
    path = data(f"{name}.perf.data")
    ours = [
        [(b.source, b.target, {True: "M", False: "P", None: "-"}[b.mispredicted], b.cycles or 0) for b in row]
        for row in load(path)["branches"]
    ]
    lines = [
        [word.split("/") for word in line[1:] if word.startswith("0x")]
        for line in printed(peers.perf(), path, "pid,brstack")
    ]
    assert ours == [[(int(b[0], 16), int(b[1], 16), b[2][0], int(b[5])) for b in line] for line in lines]
    assert any(ours)


def test_call_chains_are_those_that_perf_dumps():
    path = data("callchain.perf.data")
    dump = run(peers.perf(), "script", "-f", "-D", "-i", path, "-F", "tid")
    chains = re.findall(r"FP chain: nr:\d+\n((?:\.{5} +\d+: \w+\n)*)", dump)
    expected = [[int(word, 16) for word in re.findall(r": (\w+)", chain)] for chain in chains]
    ours = load(path)._store.ragged("callchain")
    assert sorted(ours.row(i).tolist() for i in range(1768)) == sorted(expected)


def test_losses_and_throttling():
    stats = load(data("lost_samples.perf.data")).stats
    assert (stats.kept, stats.delivered, stats.lost) == (193, 191, 2)
    assert stats.seen is stats.filtered is stats.undecided is stats.missed is None
    assert load(data("throttle.perf.data")).stats.throttled == 1


@pytest.mark.parametrize("name", NAMES)
def test_saved_and_loaded_again(name, tmp_path):
    original = load(data(f"{name}.perf.data"))
    original.save(tmp_path / "copy.data")
    assert everything(load(tmp_path / "copy.data")) == everything(original)
    for version in ("packaged", "6.12"):
        lines = printed(perf_named(version), tmp_path / "copy.data", "event,ip")
        assert sorted(lines) == sorted([f"{s.event}:", f"{s.ip:x}"] for s in original)
