"""A thread that keeps starting others keeps its own half-spent period."""

import subprocess

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.live.system import probes
from tests.expected import expected
from tests.faults import release
from tests.support import workload

ROUNDS, FAULTS, PERIOD = 60, 50, 101
HOST = pytest.mark.needs("host")


def spawner(*words):
    return [workload("spawner.c"), str(ROUNDS), *words]


def assert_whole(recording):
    """The spawner's faults are those of its pages, and after a fork a few more, as it copies what it writes."""
    assert recording.top("tid", 1, weight=None)[0][1] >= ROUNDS * FAULTS // PERIOD - 1


@pytest.mark.kernel
@pytest.mark.parametrize(
    "words",
    [
        ["threads"],
        ["threads", "later"],
        pytest.param(["forks"], marks=HOST),
        pytest.param(["forks", "later"], marks=HOST),
    ],
    ids=" ".join,
)
def test_in_a_command(words):
    assert_whole(pb.record("page-faults", pb.Command(spawner(*words)), period=PERIOD))


@HOST
@pytest.mark.parametrize("guards", [False, True], ids=["as this kernel can", "as before 6.12"])
@pytest.mark.parametrize("words", [["threads"], ["forks"], ["threads", "later"]], ids=" ".join)
def test_in_a_running_process_that_nobody_reads(words, guards, monkeypatch):
    if guards:
        monkeypatch.setattr(probes, "can_forbid_swaps", lambda: False, raising=False)
    with subprocess.Popen(spawner(*words, "wait"), stdin=-1, stdout=-1, bufsize=0) as process:
        process.stdout.readline()
        with pb.Profiler("page-faults", pb.Process(process.pid), period=PERIOD) as profiler:
            release(process)
            process.wait()
    assert_whole(profiler.recording())


@HOST
def test_a_clock_gives_the_spawner_its_own_time():
    """Each round is far shorter than the period, so a period that began anew each time would never end."""
    command = pb.Command([workload("spawner.c"), "3000", "threads"])
    recording = pb.record("cpu-clock", command, period=5_000_000)
    assert np.count_nonzero(recording["tid"] == recording["pid"]) >= 10


@pytest.mark.kernel
def test_the_kernel_is_told_not_to_swap_where_it_can_be():
    assert probes.can_forbid_swaps() == expected("inherited_sample_read")
