"""What drivers refuse, discard or leave unset, and what the user is then told."""

import ctypes
import subprocess
import sys
from pathlib import Path

import pytest

import pyperfbpf as pb
from pyperfbpf.fields import machine
from pyperfbpf.perf.attr import Attr
from tests.expected import VERSION, expected
from tests.vm.replay import MEM_LOADS, Record, branch, branches, modelling, table

pytestmark = [pytest.mark.kernel, pytest.mark.needs("replay_pmu")]

NO_BRANCHES, BRS = 1, 2


def precision(recording):
    return Attr.unpack(recording._store.events[0].attr).precise


@pytest.mark.parametrize(("period", "most"), [(127, 2), (128, 3)])
def test_the_most_precision_depends_on_the_period(replay, period, most):
    recording = replay.record("instructions:P", [Record("cpu", ip=1)], period=period)
    assert (len(recording), precision(recording)) == (1, most)


def test_the_most_precision_leaves_room_for_branch_stacks(replay):
    """IBS, which takes AMD's precise cycles, has none."""
    with modelling(amd="Y"):
        played = [Record("cpu", branches=[branch(1, 2, True, 3)])]
        recording = replay.record("cycles:P", played, fields=["branches"])
    assert (branches(recording), precision(recording)) == ([[(1, 2, True, 3)]], 0)


@pytest.mark.parametrize(
    ("model", "event", "options", "cause"),
    [
        ({"branches": NO_BRANCHES}, "cycles", {}, "cannot give branch stacks, which need LBR"),
        ({"branches": BRS}, "cycles", {"period": 100_000}, "BRS.*event=0xc4"),
        ({"branches": BRS}, "cpu/event=0xc4/", {}, "BRS.*not a frequency"),
        ({"amd": "Y"}, "cycles:pp", {}, "either precise or has branch stacks"),
        ({}, "ibs_op//", {}, "cannot give branch stacks. `cycles` can"),
        ({}, "instructions:ppp", {"period": 100, "fields": []}, "period of 128 or more"),
    ],
)
def test_a_refusal_names_its_cause(replay, model, event, options, cause):
    with modelling(**model), pytest.raises(pb.Error, match=cause):
        pb.Profiler(event, pb.Thread(), **{"fields": ["branches"]} | options).start()


def test_ibs_on_a_cgroup(replay):
    profiler = pb.Profiler("ibs_op//", pb.Cgroup("/sys/fs/cgroup"))
    if expected("ibs_per_task"):
        with profiler:
            assert profiler.stats.seen == 0
    else:
        with pytest.raises(pb.UnsupportedError, match=r"only whole CPUs.*Linux 6\.2.*cgroup =="):
            profiler.start()


@pytest.mark.parametrize("where", [None, "ip == 1"])
def test_what_pebs_discards_is_missed(replay, where):
    played = [Record("cpu", ip=1), *(Record("cpu", discarded=count) for count in (2, 2, 3))]
    stats = replay.record(MEM_LOADS, played, where=where).stats
    assert (stats.seen, stats.delivered, stats.lost, stats.missed) == (1, 1, 0, 7)


@pytest.mark.parametrize(
    ("model", "weights"),
    [(0x6A, 1), (0x8F, 2), (0xAD, 3 if VERSION >= (6, 3) else 2)],
    ids=["Ice Lake", "Sapphire Rapids", "Granite Rapids"],
)
def test_weights_that_the_driver_leaves_unset_are_missing(replay, monkeypatch, model, weights):
    """Guests emulate AMD's processors, so only what /proc/cpuinfo says of them is changed."""
    for key, value in {"vendor_id": "GenuineIntel", "cpu family": "6", "model": str(model)}.items():
        monkeypatch.setitem(machine.first_cpu(), key, value)
    names, played = ["weight", "weight2", "weight3"], [Record("cpu", ip=1, weight=5 | 6 << 32 | 7 << 48)]
    wanted = [[5], [6], [7]][:weights] + [[None]] * (3 - weights)
    with modelling(one_weight="Y" if weights == 1 else "N"):
        for where in (None, "weight > 0"):  # The event writes the first sample, and our program the second.
            assert table(replay.record(MEM_LOADS, played, fields=names, where=where), names) == wanted
        assert table(replay.record(MEM_LOADS, played, count_by=names).counts, names) == wanted


@pytest.mark.locks_down
def test_lockdown_is_named(tmp_path):
    assert not ctypes.CDLL(None).mount(b"none", b"/sys/kernel/security", b"securityfs", 0, None)
    Path("/sys/kernel/security/lockdown").write_text("confidentiality")
    said = subprocess.run(
        [sys.executable, "-m", "pyperfbpf", "record", "-g", "-o", tmp_path / "out.data", "true"],
        capture_output=True,
        text=True,
    )
    assert said.returncode and "lockdown=confidentiality" in said.stderr, said.stderr
    assert "verifier" not in said.stderr
