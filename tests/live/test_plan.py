"""What the sampling event is asked for, which is what a rejected sample pays for; on hardware that we lack too."""

import pytest

import pyperfbpf as pb
from pyperfbpf.fields.bits import Sample
from pyperfbpf.filters.kernel.program import Route
from pyperfbpf.live.options import check_options
from pyperfbpf.live.place import Place
from pyperfbpf.live.plan import Conditions, make_plan
from pyperfbpf.live.request import Checker
from pyperfbpf.perf.attr import Attr, Type
from pyperfbpf.perf.events import Event, Variant, parse_event

LOADS = Attr(Type.RAW, 0x1CD, precise=2)
HYBRID = Event(
    "mem-loads",
    "cpu_core",
    (
        Variant(LOADS, frozenset({0}), Attr(Type.RAW, 0x8203)),
        Variant(Attr(10, 0x5D0, precise=2), frozenset({1})),
    ),
)


def plan(event, **given):
    options = check_options(given)
    return make_plan(
        event, options, Checker(event, Place(pb.Process())).request(options), Conditions("x86_64")
    )


def test_a_rejected_fault_has_nothing_prepared():
    fields = ["addr", "comm", "cgroup", "id"]
    made = plan(parse_event("page-faults"), period=1, where="pid > time", fields=fields, stacks="dwarf")
    assert made.event.variants[0].attr.sample_type == 0
    assert made.carrier.sample_type & Sample.STACK_USER


@pytest.mark.parametrize(("rate", "has_period"), [({"period": 7}, False), ({"frequency": 7}, True)])
def test_with_no_filter_the_event_writes_its_own_samples(rate, has_period):
    made = plan(parse_event("page-faults"), fields=["addr"], stacks=True, **rate)
    assert made.action.route is Route.PLAIN
    wanted = Sample.IP | Sample.TID | Sample.TIME | Sample.CPU | Sample.ADDR | Sample.CALLCHAIN
    assert made.event.variants[0].attr.sample_type == wanted | (Sample.PERIOD if has_period else 0)


def test_a_precise_event_supplies_its_own_fields_and_stack():
    made = plan(HYBRID, where="weight > 100 and mem_lvl == l3", fields=["addr"], stacks=True)
    wanted = Sample.WEIGHT_STRUCT | Sample.DATA_SRC | Sample.ADDR | Sample.CALLCHAIN
    big, small = made.event.variants
    assert big.attr.sample_type == small.attr.sample_type == wanted
    assert (big.attr.config, big.leader.config, small.attr.type, small.leader) == (0x1CD, 0x8203, 10, None)
    assert made.action.sections == ("callchain",)
    assert not made.carrier.sample_type & Sample.CALLCHAIN


def test_the_helper_event_is_only_for_data_sources():
    assert plan(HYBRID, where="weight > 100").event.variants[0].leader is None
