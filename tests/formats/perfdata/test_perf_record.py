"""What `perf record` writes here, in each of its forms, for a workload with known faults."""

import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest

from pyperfbpf.errors import Notice
from pyperfbpf.recording import load
from tests import peers
from tests.formats.perfdata.tools import everything, perf_named, perf_record, run, script
from tests.support import ROOT, workload

pytestmark = pytest.mark.filterwarnings("error")
FAULTS = ["-e", "page-faults:u", "-c", "1", "-d"]


def touchers(recording):
    return dict(recording.top("symbol", 2, weight=None))


@pytest.mark.parametrize(
    "options",
    [
        "",
        "-z",
        "--threads",
        "--threads -z",
        "-g --buildid-mmap",
        "-s --sample-identifier --all-cgroups",
        "--data-page-size --code-page-size -W",
    ],
)
def test_forms_of_file(options, tmp_path):
    path = perf_record(tmp_path / "perf.data", *FAULTS, *options.split(), workload("two_touchers.c"), 20)
    recording = load(path)
    assert touchers(recording) == {"touch_many": 6000, "touch_few": 2000}
    assert set(recording["event"]) == {"page-faults:u"}
    assert recording["addr"].tolist() == [
        int(line[0], 16) for line in script(peers.perf(), path, "addr", "-G")
    ]


@pytest.mark.parametrize(
    "form", ["pipe mode", "compressed pipe mode", "a file in a pipe", "a redirected file"]
)
def test_standard_input(form, tmp_path):
    path = perf_record(tmp_path / "perf.data", *FAULTS, workload("two_touchers.c"))
    record = f"{peers.perf()} record -q --no-bpf-event -o - {' '.join(FAULTS)}"
    source = {
        "pipe mode": f"{record} {workload('two_touchers.c')} |",
        "compressed pipe mode": f"{record} -z {workload('two_touchers.c')} |",
        "a file in a pipe": f"cat {path} |",
        "a redirected file": f"<{path}",
    }[form]
    code = "from pyperfbpf.recording import load; r = load('-'); print(r.top('symbol', 2), r['event'][0])"
    output = subprocess.check_output(f'{source} {sys.executable} -W error -c "{code}"', shell=True, cwd=ROOT)
    assert output == b"[('touch_many', 300), ('touch_few', 100)] page-faults:u\n"


def test_events_with_different_fields(tmp_path):
    events = ["-e", "page-faults/period=1,call-graph=fp/u", "-e", "minor-faults/period=3/u"]
    path = perf_record(tmp_path / "perf.data", *events, workload("two_touchers.c"))
    recording = load(path)
    expected = Counter(
        (line[1][:-1], int(line[0])) for line in script(peers.perf(), path, "period,event", "-G")
    )
    assert Counter(zip(recording["event"], recording["period"].tolist(), strict=True)) == expected
    assert len(expected) == 2
    assert recording._store.absent["callchain"].tolist() == ["minor" in name for name in recording["event"]]
    recording.save(tmp_path / "copy.data")
    assert everything(load(tmp_path / "copy.data")) == everything(recording)


@pytest.mark.parametrize("event", ["{page-faults,minor-faults,major-faults,task-clock}:Su", "page-faults:Su"])
def test_counters_read_by_samples(event, tmp_path):
    path = perf_record(
        tmp_path / "perf.data", "-e", event, "-c", 10, "--per-thread", "-T", workload("two_touchers.c")
    )
    recording = load(path)
    assert [[str(s.period), f"{s.event}:"] for s in recording] == script(peers.perf(), path, "period,event")
    assert len(recording) > 40
    recording.save(tmp_path / "copy.data")
    assert everything(load(tmp_path / "copy.data")) == everything(recording)


def test_registers_and_copies_of_the_stack(tmp_path):
    path = perf_record(
        tmp_path / "perf.data", *FAULTS, "-I", "--call-graph", "dwarf,1024", workload("two_touchers.c")
    )
    recording = load(path)
    assert (recording["reg.ip" if os.uname().machine == "x86_64" else "reg.pc"] == recording["ip"]).all()
    recording.save(tmp_path / "copy.data")
    assert everything(load(tmp_path / "copy.data")) == everything(recording)
    assert script(peers.perf(), tmp_path / "copy.data", "ip,sym", "--no-inline") == script(
        peers.perf(), path, "ip,sym", "--no-inline"
    )


def test_samples_that_perfs_filter_dropped(tmp_path):
    command = [workload("two_touchers.c")]
    path = perf_record(tmp_path / "perf.data", *FAULTS, "--filter", "ip == 1", *command)
    dropped = re.search(
        r"LOST_SAMPLES \(BPF\) events: +(\d+)", run(peers.perf(), "report", "--stats", "-i", path)
    )
    recording = load(path)
    assert len(recording) == len(recording["addr"]) == 0
    assert recording.stats.seen == recording.stats.filtered == int(dropped[1]) > 400


def test_losses_are_counted_once(tmp_path):
    """The workload runs while perf is stopped, so the ring overflows."""
    command = f"kill -STOP $PPID; {workload('two_touchers.c')} 10; kill -CONT $PPID; sleep 0.1; /bin/true"
    path = perf_record(tmp_path / "perf.data", *FAULTS, "-m", 1, "sh", "-c", command)
    stats = load(path).stats
    assert stats.lost > 3000
    assert 4000 < stats.kept == stats.delivered + stats.lost < 5500


def test_a_killed_perf_record(tmp_path):
    if os.geteuid():
        pytest.skip("perf record needs root")
    path = tmp_path / "perf.data"
    command = [
        peers.perf(),
        "record",
        "-q",
        "--no-bpf-event",
        "-o",
        path,
        *FAULTS,
        workload("two_touchers.c"),
        "100000",
    ]
    with subprocess.Popen(command, start_new_session=True) as perf:
        while perf.poll() is None and not (path.exists() and path.stat().st_size > 100_000):
            time.sleep(0.01)
        os.killpg(perf.pid, signal.SIGKILL)
    with pytest.warns(Notice, match="never closed"):
        recording = load(path)
    assert len(recording) > 1000
    assert list(touchers(recording)) == ["touch_many", "touch_few"]
    assert set(recording["event"]) == {"page-faults:u"}


@pytest.mark.parametrize("version", ["packaged", "6.12"])
def test_perf_finds_the_same_symbols_in_our_copy(version, tmp_path):
    perf, copy = perf_named(version), tmp_path / "copy.data"
    path = perf_record(
        tmp_path / "perf.data",
        "-e",
        "page-faults",
        "-c",
        1,
        "-g",
        "--sample-cpu",
        workload("two_touchers.c"),
        version="packaged",
    )
    load(path).save(copy)
    fields = "comm,pid,tid,cpu,time,event,ip,sym,dso"
    assert script(perf, copy, fields) == script(perf, path, fields)
    report = run(
        perf,
        "report",
        "-i",
        copy,
        "--stdio",
        "-n",
        "--no-children",
        "-g",
        "none",
        "-C",
        f"0-{os.cpu_count() - 1}",
    )
    assert "of event 'page-faults'" in report
    assert re.search(r"300 +two_touchers +two_touchers +\[\.\] touch_many", report)


def test_a_filtered_recording_is_a_recording(tmp_path):
    whole = load(perf_record(tmp_path / "perf.data", *FAULTS, workload("two_touchers.c")))
    whole.where("ip in symbol('touch_few')").save(tmp_path / "few.data")
    few = load(tmp_path / "few.data")
    assert few.top("symbol") == [("touch_few", 100)]
    assert few.stats.kept == few.stats.delivered == 100
    assert (np.diff(few["addr"]) == os.sysconf("SC_PAGESIZE")).all()


def test_a_child_keeps_its_names_without_timestamps(tmp_path):
    # Without times, only the records of one CPU are in order.
    shell = ["taskset", "-c", min(os.sched_getaffinity(0)), "sh", "-c", f"{workload('two_touchers.c')} 20; :"]
    recording = load(perf_record(tmp_path / "perf.data", *FAULTS, "--no-timestamp", *shell))
    assert "time" not in recording.columns
    recording.save(tmp_path / "copy.data")
    for one in (recording, load(tmp_path / "copy.data")):
        assert touchers(one) == {"touch_many": 6000, "touch_few": 2000}
        assert one.top("comm", 1)[0][0] == "two_touchers"


@pytest.mark.parametrize("flag", ["--per-thread", "--no-timestamp"])
def test_perf_names_the_copy_of_a_file_without_times(tmp_path, flag):
    program = ["taskset", "-c", min(os.sched_getaffinity(0)), workload("two_touchers.c"), 2]
    original = perf_record(tmp_path / "perf.data", *FAULTS, flag, *program)
    load(original).save(tmp_path / "copy.data")
    for path in (original, tmp_path / "copy.data"):
        assert [line[-1] for line in script(perf_named("6.12"), path, "ip,sym")].count("touch_many") == 600
