"""Offline CPUs. A guest has eight, and boots with the first three online."""

import os
import subprocess
from pathlib import Path

import pytest

import pyperfbpf as pb
from tests.vm import tour
from tests.vm.accounts import assert_accounted

pytestmark = [pytest.mark.kernel, pytest.mark.needs("guest")]


@pytest.fixture
def online():
    """Leaves just these CPUs online."""
    allowed = os.sched_getaffinity(0)

    def switch(*cpus):
        for cpu in range(1, 8):
            Path(f"/sys/devices/system/cpu/cpu{cpu}/online").write_text(str(int(cpu in cpus)))

    yield switch
    switch(0, 1, 2)
    os.sched_setaffinity(0, allowed)


def test_gaps_in_the_online_cpus(online):
    online(0, 2, 7)
    recording = pb.record("page-faults", pb.Command(tour.argv(7, 0, 2)), stacks=True, **tour.OPTIONS)
    assert tour.faults_in(recording) == tour.faults(7, 0, 2)
    assert_accounted(recording)

    with pb.Profiler("page-faults", pb.System(), **tour.OPTIONS) as profiler:
        subprocess.run(tour.argv(7, 0, 2), check=True)
    assert tour.faults_in(profiler.recording()) == tour.faults(7, 0, 2)

    options = tour.OPTIONS | {"fields": (), "count_by": ["cpu"]}
    counts = pb.record("page-faults", pb.Command(tour.argv(7, 0, 7)), **options).counts
    assert dict(zip(counts["cpu"].tolist(), counts["count"].tolist(), strict=True)) == {0: 20, 7: 40}


@pytest.mark.parametrize("cpu", [1, 7, 4096])
def test_asking_for_a_cpu_that_is_not_online(online, cpu):
    online(0, 2)
    with pytest.raises(pb.TargetError, match=str(cpu)):
        pb.record("page-faults", pb.System(cpus=[0, cpu]), duration=0.1)


def test_a_cpu_that_goes_offline_while_we_sample(online):
    before, after = tour.argv(1), tour.argv(2, 0)
    with pb.Profiler("page-faults", pb.System(), **tour.OPTIONS) as profiler:
        subprocess.run(before, check=True)
        online(0, 2)
        subprocess.run(after, check=True)
    recording = profiler.recording()
    assert tour.faults_in(recording) == tour.faults(1) + tour.faults(2, 0)
    assert_accounted(recording)
