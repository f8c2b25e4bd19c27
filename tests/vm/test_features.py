"""What `pb.features()` finds by probing is what each kernel is known to have."""

import pytest

import pyperfbpf as pb
from tests.expected import expected

pytestmark = [pytest.mark.kernel, pytest.mark.any_kernel, pytest.mark.needs("guest")]


def test_features_are_as_expected():
    same = ("profiling", "kfunc", "prepared_sample", "quiet_rejection", "watch_value")
    assert pb.features() == {name: expected(name) for name in same} | {
        "hardware_events": expected("arm64"),
        "ibs": False,
        "watchpoints": True,
        "uprobes": True,
        "process_connector": True,
    }


@pytest.mark.needs("replay_pmu")
def test_features_find_the_replay_pmus(replay):
    found = pb.features()
    assert found["ibs"] and found["hardware_events"]
