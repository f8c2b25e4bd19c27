"""What the sampling event is asked for, which is what a rejected sample pays for; on hardware that we lack too."""

import pytest

import pyperfbpf as pb
from pyperfbpf.fields.bits import Sample
from pyperfbpf.fields.store import Machine
from pyperfbpf.filters.kernel.program import Route
from pyperfbpf.live.planning.options import check_options
from pyperfbpf.live.planning.request import Checker
from pyperfbpf.live.planning.sampler import Conditions, plan_sampler
from pyperfbpf.live.sources.impossible import impossible
from pyperfbpf.live.sources.perf_event import PerfEvent
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.perf.attr import Attr, Flag, Type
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
IBS_OP = Event("ibs_op//", "ibs_op", (Variant(Attr(11)),), ibs="op")


def plan(event, max_stack=127, prepared=True, **given):
    request = Checker(PerfEvent(event, "x86_64"), Subject()).request(check_options(given))
    return plan_sampler(request, Conditions("x86_64", prepared, max_stack=max_stack))


def test_a_rejected_fault_has_nothing_prepared():
    fields = ["addr", "comm", "cgroup", "id"]
    made = plan(parse_event("page-faults"), period=1, where="pid > time", fields=fields, stacks="dwarf")
    assert made.event.variants[0].attr.sample_type == 0
    assert made.carrier.sample_type & Sample.STACK_USER


@pytest.mark.parametrize(("rate", "has_period"), [({"period": 7}, False), ({"frequency": 7}, True)])
def test_with_no_filter_the_event_writes_its_own_samples(rate, has_period):
    made = plan(parse_event("page-faults"), fields=["addr"], stacks="fp", **rate)
    assert made.action.route is Route.PLAIN
    wanted = Sample.IP | Sample.TID | Sample.TIME | Sample.CPU | Sample.ADDR | Sample.CALLCHAIN
    assert made.event.variants[0].attr.sample_type == wanted | (Sample.PERIOD if has_period else 0)


def test_a_precise_event_supplies_its_own_fields_and_stack():
    made = plan(HYBRID, where="weight > 100 and mem_lvl == l3", fields=["addr"], stacks=True)
    wanted = Sample.WEIGHT_STRUCT | Sample.DATA_SRC | Sample.ADDR | Sample.CALLCHAIN
    big, small = made.event.variants
    assert big.attr.sample_type == small.attr.sample_type == wanted
    assert (big.attr.config, big.leader.config, small.attr.type, small.leader) == (0x1CD, 0x8203, 10, None)
    assert made.action.sections == ("callchain", "stack_copy")
    assert big.attr.flags & Flag.EXCLUDE_CALLCHAIN_USER
    assert not made.carrier.sample_type & Sample.CALLCHAIN


def test_the_helper_event_is_only_for_data_sources():
    assert plan(HYBRID, where="weight > 100").event.variants[0].leader is None


@pytest.mark.parametrize("given", [{"where": "weight > 100"}, {"count_by": ["ip"]}, {}])
def test_pebs_with_a_fixed_period_cannot_buffer_records_past_the_program(given):
    """Linux 6.12's intel_pmu_large_pebs_flags rules buffering out for a time on a chosen clock."""
    for variant in plan(HYBRID, period=1000, **given).event.variants:
        assert variant.attr.sample_type & Sample.TIME
        assert variant.attr.flags & Flag.USE_CLOCKID


@pytest.mark.parametrize("event", [HYBRID, IBS_OP], ids=["PEBS", "IBS"])
@pytest.mark.parametrize("where", [None, "weight > 100"])
def test_a_precise_event_is_never_unwound_from_the_drivers_registers(event, where):
    made = plan(event, where=where, stacks="dwarf")
    assert made.action.sections == ("callchain", "stack_copy")
    assert not made.carrier.sample_type & Sample.REGS_USER


@pytest.mark.parametrize("stacks", [True, "dwarf"])
def test_a_precise_event_that_must_write_its_own_samples(stacks):
    """PEBS gives the registers of its own instruction only for REGS_INTR, and IBS never does."""
    attr = plan(HYBRID, prepared=False, fields=["phys_addr"], stacks=stacks).event.variants[0].attr
    assert attr.sample_type & Sample.REGS_INTR
    assert attr.sample_regs_intr == attr.sample_regs_user != 0
    made = plan(IBS_OP, prepared=False, fields=["phys_addr"], stacks=stacks)
    assert not made.carrier.sample_type & Sample.REGS_USER
    assert not made.carrier.flags & Flag.EXCLUDE_CALLCHAIN_USER
    assert "ibs.phys_addr" in made.notices[0]


@pytest.mark.parametrize(
    ("event", "cpuid", "where", "cure"),
    [
        (IBS_OP, "AuthenticAMD,25,1,1", "mem_snoop == hitm", "any_cache"),
        (IBS_OP, "AuthenticAMD,25,80,0", "user and not (hitm != mem_snoop)", "any_cache"),
        (IBS_OP, "AuthenticAMD,25,17,1", "mem_snoop == hitm", None),
        (IBS_OP, "AuthenticAMD,23,49,0", "mem_snoop == hitm", None),
        (IBS_OP, "AuthenticAMD,23,49,0", "mem_lvl in {l3, ram}", "any_cache"),
        (IBS_OP, "AuthenticAMD,23,49,0", "mem_lvl in {l2, ram}", None),
        (IBS_OP, "AuthenticAMD,26,2,1", "mem_lvl == l3", None),
        (IBS_OP, "AuthenticAMD,26,2,1", "mem_dtlb == l1_miss", "l2_hit"),
        (HYBRID, "GenuineIntel,6,106,6", "weight2 > 9", "`weight`"),
        (HYBRID, "GenuineIntel,6,143,8", "weight2 > 9 and mem_snoop == hit", None),
    ],
)
def test_a_condition_that_this_processor_never_meets_names_what_works(event, cpuid, where, cure):
    checked = plan(event, where=where).where.tree
    said = list(impossible(event, Machine("x86_64", cpuid=cpuid), checked))
    assert len(said) == bool(cure) and all(cure in text for text in said)


@pytest.mark.parametrize("where", [None, "user"])
def test_ibs_is_asked_for_the_address_whose_page_size_is_wanted(where):
    """Linux 6.12's perf_ibs_parse_ld_st_data sets `addr` under no other bit."""
    assert plan(IBS_OP, where=where, fields=["data_pgsz"]).event.variants[0].attr.sample_type & Sample.ADDR


@pytest.mark.parametrize(
    "attr", [Attr(Type.HARDWARE, 4), Attr(Type.HARDWARE, 10 << 32 | 4), Attr(Type.RAW, 0xC4)]
)
def test_a_branch_trace_is_refused(attr):
    event = Event("branches", "cpu", (Variant(attr),))
    with pytest.raises(pb.EventError, match="BTS"):
        plan(event, period=1)
    assert plan(event, period=2).described.period == 2


@pytest.mark.parametrize(
    "event",
    [
        Event("cycles", "cpu", (Variant(Attr(Type.HARDWARE)),)),
        Event("ibs_fetch//", "ibs_fetch", (Variant(Attr(10)),), ibs="fetch"),
    ],
    ids=lambda event: event.name,
)
@pytest.mark.parametrize("where", ["mem_lvl == l3", "weight > 100", "addr > 0"])
def test_an_event_that_sees_no_access_refuses_its_fields(event, where):
    with pytest.raises(pb.FilterError, match="is not measured by"):
        plan(event, where=where)


@pytest.mark.parametrize(
    ("max_stack", "given", "depth"),
    [
        (32, {"stacks": "fp"}, 32),
        (1024, {"stacks": "fp", "where": "user"}, 1024),
        (1024, {"stacks": "fp", "count_by": ["stack"]}, 127),
        (32, {"stacks": True}, 1200),
    ],
)
def test_a_recording_says_where_its_stacks_are_cut(max_stack, given, depth):
    assert (plan(parse_event("page-faults"), max_stack, **given).described.sample_max_stack or 127) == depth


def test_ibs_has_no_third_weight():
    with pytest.raises(pb.Error, match="IBS has two weights"):
        plan(IBS_OP, fields=["weight3"])
