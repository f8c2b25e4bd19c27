"""Labels and task gates, read from a real NMI."""

import pytest

import pyperfbpf as pb
from tests.vm.ibs_records import TYPICAL

pytestmark = [pytest.mark.kernel, pytest.mark.needs("replay_pmu")]


def test_labels_are_read_in_an_nmi(replay):
    gate, records = pb.Gate("task"), [TYPICAL["ibs_op"]["dram_load"]]
    options = {"gate": gate, "where": "label.route != '/home'", "fields": ["label.route"]}
    with pb.Profiler("ibs_op//", pb.Thread(), period=4096, **options) as profiler:
        replay.play(records)
        for route in ("/cart", "/home", "/pay"):
            with gate, pb.label(route=route):
                replay.play(records)
    assert profiler.recording()["label.route"].tolist() == ["/cart", "/pay"]
    assert (profiler.stats.gated, profiler.stats.filtered) == (1, 1)
