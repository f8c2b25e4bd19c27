"""Offline CPUs. On x86-64, guests also have eight times as many possible CPUs as present ones."""

import os
import subprocess
from pathlib import Path

import pytest

import pyperfbpf as pb
from tests.vm import tour
from tests.vm.accounts import assert_accounted

pytestmark = [pytest.mark.kernel, pytest.mark.needs("guest")]


@pytest.fixture
def cpu1():
    allowed = os.sched_getaffinity(0)
    switch = Path("/sys/devices/system/cpu/cpu1/online")
    yield lambda online: switch.write_text(str(int(online)))
    switch.write_text("1")
    os.sched_setaffinity(0, allowed)


def test_a_gap_in_the_online_cpus(cpu1):
    cpu1(online=False)
    recording = pb.record("page-faults", pb.Command(tour.argv(2, 0)), stacks=True, **tour.OPTIONS)
    assert tour.faults_in(recording) == tour.faults(2, 0)
    assert_accounted(recording)

    with pb.Profiler("page-faults", pb.System(), **tour.OPTIONS) as profiler:
        subprocess.run(tour.argv(2, 0), check=True)
    assert tour.faults_in(profiler.recording()) == tour.faults(2, 0)

    options = tour.OPTIONS | {"fields": (), "count_by": ["cpu"]}
    counts = pb.record("page-faults", pb.Command(tour.argv(2, 0, 2)), **options).counts
    assert dict(zip(counts["cpu"].tolist(), counts["count"].tolist(), strict=True)) == {0: 20, 2: 40}


@pytest.mark.parametrize("cpu", [1, 23, 4096])
def test_asking_for_a_cpu_that_is_not_online(cpu1, cpu):
    cpu1(online=False)
    with pytest.raises(pb.TargetError, match=str(cpu)):
        pb.record("page-faults", pb.System(cpus=[0, cpu]), duration=0.1)


def test_a_cpu_that_goes_offline_while_we_sample(cpu1):
    before, after = tour.argv(1), tour.argv(2, 0)
    with pb.Profiler("page-faults", pb.System(), **tour.OPTIONS) as profiler:
        subprocess.run(before, check=True)
        cpu1(online=False)
        subprocess.run(after, check=True)
    recording = profiler.recording()
    assert tour.faults_in(recording) == tour.faults(1) + tour.faults(2, 0)
    assert_accounted(recording)
