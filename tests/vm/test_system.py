"""System and Cgroup targets."""

import subprocess
from pathlib import Path

import pytest

import pyperfbpf as pb
from tests.support import workload
from tests.vm import tour
from tests.vm.accounts import assert_accounted

pytestmark = [pytest.mark.kernel, pytest.mark.needs("guest")]


def run(argv, cgroup=None):
    """The pid that ran `argv`."""
    if cgroup:
        argv = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', cgroup, *argv]
    with subprocess.Popen(argv) as process:
        assert process.wait() == 0
    return process.pid


@pytest.fixture
def cgroups():
    folders = [Path("/sys/fs/cgroup", name) for name in ("app", "app/worker", "other")]
    for folder in folders:
        folder.mkdir()
    yield folders
    for folder in reversed(folders):
        folder.rmdir()


def test_every_process_on_every_cpu():
    first, second = tour.argv(0, 1, 2), tour.argv(2)
    with pb.Profiler("page-faults", pb.System(), stacks=True, **tour.OPTIONS) as profiler:
        pids = run(first), run(second)
    recording = profiler.recording()
    assert tour.faults_in(recording) == tour.faults(0, 1, 2) + tour.faults(2)
    assert recording["pid"].tolist() == [pids[0]] * 3 * tour.PAGES + [pids[1]] * tour.PAGES
    assert recording.top("symbol") == [("touch", 4 * tour.PAGES)]
    assert_accounted(recording)


def test_chosen_cpus():
    argv = tour.argv(0, 1, 2)
    with pb.Profiler("page-faults", pb.System(cpus=[0, 2]), **tour.OPTIONS) as profiler:
        run(argv)
    assert tour.faults_in(profiler.recording()) == [fault for fault in tour.faults(0, 1, 2) if fault[1] != 1]


def test_names_of_a_process_that_was_there_before():
    with subprocess.Popen([workload("burn.c"), "600000"]) as burner:
        try:
            recording = pb.record("cpu-clock:u", pb.System(), where=f"pid == {burner.pid}", limit=50)
        finally:
            burner.kill()
    assert len(recording) == 50
    assert recording.top("symbol")[0][0] == "first"


@pytest.mark.parametrize("where", [None, "ip != 1"])
def test_the_drain_thread_is_never_sampled(where):
    """It sleeps and wakes many times a second, so it could not escape this event by luck."""
    argv = [workload("tour.c"), "2000", "0", "1"]
    with pb.Profiler("context-switches", pb.System(), period=1, where=where, fields=["comm"]) as profiler:
        tasks = Path("/proc/self/task").iterdir()
        [drain] = [int(task.name) for task in tasks if (task / "comm").read_text() == "ppb-drain\n"]
        pid = run(argv)
    recording = profiler.recording()
    assert pid in recording["tid"]
    assert drain not in recording["tid"]


def test_a_cgroup_and_its_descendants(cgroups):
    app, worker, other = cgroups
    argv = tour.argv(0, 2)
    with pb.Profiler("page-faults", pb.Cgroup(app), **tour.OPTIONS) as profiler:
        pids = [run(argv, cgroup) for cgroup in (app, other, worker, None)]
    recording = profiler.recording()
    assert tour.faults_in(recording) == tour.faults(0, 2) * 2
    assert recording["pid"].tolist() == [pids[0]] * 2 * tour.PAGES + [pids[2]] * 2 * tour.PAGES
    assert_accounted(recording)


def test_the_cgroup_field_is_that_one_cgroup(cgroups):
    argv = tour.argv(1)
    where = f"{tour.WHERE}, cgroup == /app"
    with pb.Profiler("page-faults", pb.System(), period=1, where=where, fields=["cgroup"]) as profiler:
        pids = [run(argv, cgroup) for cgroup in cgroups]
    recording = profiler.recording()
    assert recording["pid"].tolist() == [pids[0]] * tour.PAGES
    assert set(recording["cgroup"].tolist()) == {cgroups[0].stat().st_ino}


def test_a_cgroup_that_is_not_there():
    with pytest.raises(pb.TargetError, match="absent"):
        pb.record("page-faults", pb.Cgroup("/sys/fs/cgroup/absent"), duration=0.1)
