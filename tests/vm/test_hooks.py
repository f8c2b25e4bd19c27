"""Hooks under the targets that cover the whole machine, and hardware events that take turns."""

import subprocess
import time

import pytest

import pyperfbpf as pb
from tests.sources.workloads import CLOSE, NEGATIVE, held
from tests.support import workload
from tests.vm.test_system import cgroups, run  # noqa: F401

pytestmark = [pytest.mark.kernel, pytest.mark.needs("guest")]


def test_a_cgroup_and_those_below_it(tracefs, cgroups):  # noqa: F811
    app, worker, other = cgroups
    program = workload("calls.c")
    events = [pb.Event(CLOSE, where=NEGATIVE), pb.Call("visited", program)]
    with pb.Profiler(events, pb.Cgroup(app)) as profiler:
        for rounds, cgroup in ((1, app), (2, worker), (4, other)):
            run([program, str(rounds)], cgroup)
    assert dict(profiler.recording().top("event")) == {CLOSE: 12, "call:visited": 12}


def test_chosen_cpus(tracefs):
    with pb.Profiler(CLOSE, pb.System([1]), where=NEGATIVE) as profiler:
        for cpu, rounds in ((0, 1), (1, 2)):
            subprocess.run(["taskset", "-c", str(cpu), workload("calls.c"), str(rounds)], check=True)
    assert profiler.recording()["cpu"].tolist() == [1] * 8


def test_waits_on_the_whole_system():
    with held(workload("waits.c"), "stuck") as process:
        with pb.Profiler("off-cpu", pb.System(), where="comm == 'stuck'") as profiler:
            time.sleep(0.05)
    assert profiler.recording()["pid"].tolist() == [process.pid] * 2


@pytest.mark.needs("arm64")
def test_events_that_take_turns_say_for_how_long_each_ran():
    """The emulated PMU has seven counters."""
    command = pb.Command([workload("burn.c"), "500"])
    events = [pb.Event("cycles", name=f"cycles{number}") for number in range(10)]
    with pytest.warns(UserWarning, match=r"took turns.*cycles0 for [4-9]\d%.*cycles9 for [4-9]\d%"):
        pb.record(events, command, period=50_000_000)
