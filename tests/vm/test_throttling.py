"""The kernel's limit on the rate of samples."""

from pathlib import Path

import pytest

import pyperfbpf as pb
from tests.support import workload
from tests.vm.accounts import assert_accounted
from tests.vm.replay import MEM_LOADS, Record

pytestmark = [pytest.mark.kernel, pytest.mark.needs("guest")]


def set_highest_rate(rate):
    """The kernel refuses a new rate while it is told not to adjust it, as guests tell it."""
    for name, value in [
        ("cpu_time_max_percent", 99),
        ("event_max_sample_rate", rate),
        ("cpu_time_max_percent", 0),
    ]:
        Path(f"/proc/sys/kernel/perf_{name}").write_text(str(value))


@pytest.fixture
def low_limit():
    set_highest_rate(500)
    yield
    set_highest_rate(100_000)


@pytest.mark.parametrize("where", [None, "ip != 0", "ip == 0"])
def test_throttling_is_counted_even_if_no_sample_is_kept(low_limit, where):
    recording = pb.record("cpu-clock", pb.Command([workload("burn.c"), "300"]), period=200_000, where=where)
    assert recording.stats.throttled > 0
    assert_accounted(recording)


@pytest.mark.needs("replay_pmu")
@pytest.mark.parametrize("where", ["weight > 0", "mem_op == load"], ids=["alone", "in a group"])
def test_a_memory_event_says_that_it_was_throttled(replay, low_limit, where):
    """`data_src` takes mem-loads-aux as a leader, and from Linux 6.16 only that one says so."""
    stats = replay.record(MEM_LOADS, [Record("cpu", ip=1)] * 200, where=where).stats
    assert stats.seen == 200 and 0 < stats.throttled <= 200


def test_nothing_is_throttled_under_the_limit():
    recording = pb.record("cpu-clock", pb.Command([workload("burn.c"), "300"]), frequency=200)
    assert len(recording) > 0
    assert recording.stats.throttled == 0


def test_a_frequency_over_the_limit_names_the_sysctl(low_limit):
    with pytest.raises(pb.Error, match="perf_event_max_sample_rate"):
        pb.record("cpu-clock", pb.Command(["true"]), frequency=1000)
