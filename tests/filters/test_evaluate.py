"""The numpy back end against plain Python."""

import random

import numpy as np
import pytest

from pyperfbpf.errors import FilterError
from pyperfbpf.filters import tree
from pyperfbpf.filters.evaluate import matches
from pyperfbpf.filters.regions import Regions
from pyperfbpf.perf.sideband import Mmap
from tests.fields.stores import CYCLES, FAULTS, samples_of
from tests.filters.expressions import EDGES, Generator

WIDTHS = {"ip": 64, "addr": 64, "pid": 32, "weight": 64, "weight2": 16, "reg.ax": 64}
KERNEL, USER = 2**64 - 128, 2**64 - 512  # perf's markers in a call chain


def kept(samples, expression, params=None):
    return samples.where(expression, params)["time"].tolist()


def numbered(events=(CYCLES,), absent=None, **arrays):
    return samples_of({"time": range(len(next(iter(arrays.values())))), **arrays}, events, absent=absent)


@pytest.fixture(scope="module")
def table():
    rng = random.Random(0)
    stored = {
        name: [
            rng.choice([0, rng.choice(EDGES), rng.getrandbits(64), rng.getrandbits(14)]) % 2**bits
            for _ in range(120)
        ]
        for name, bits in WIDTHS.items()
    }
    stored["raw"] = [rng.randbytes(rng.randrange(24)) for _ in range(120)]
    stored["comm"] = [rng.choice(["a", "worker", "exactly-15-long"]) for _ in range(120)]
    rows = [dict(zip(stored, values, strict=True)) for values in zip(*stored.values(), strict=True)]
    for row in rows:
        row.update({name: row[name] or None for name in ("addr", "weight", "weight2")})
    return numbered(**stored), rows


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_random_filters(table, first):
    samples, rows = table
    splitting = with_unknowns = 0
    for seed in range(first, first + 100):
        generator = Generator(seed, rows, WIDTHS)
        text, _, meaning = generator.condition()
        verdicts = [meaning(row) for row in rows]
        true = [i for i, verdict in enumerate(verdicts) if verdict]
        false = [i for i, verdict in enumerate(verdicts) if verdict == 0]
        assert kept(samples, text, generator.params) == true, text
        assert kept(samples, f"not ({text})", generator.params) == false, text
        splitting += bool(true and false)
        with_unknowns += None in verdicts
    assert splitting > 30 and with_unknowns > 30  # or the comparisons above prove little


def test_random_values_as_columns(table):
    samples, rows = table
    for seed in range(300):
        generator = Generator(seed, rows, WIDTHS)
        text, _, meaning = generator.value(3)
        if not generator.params:
            column = type(samples)(samples._store, [text], samples._history)[text]
            assert column.tolist() == [meaning(row) for row in rows], text


def test_log2_is_exact_beside_every_power_of_two():
    values = [2**n + step for n in range(1, 65) for step in (-1, 0, 1) if 2**n + step < 2**64]
    samples = samples_of({"ip": [0, *values]}, columns=["log2(ip)"])
    assert samples["log2(ip)"].tolist() == [None, *(value.bit_length() - 1 for value in values)]


def test_more_samples_than_a_chunk():
    samples = numbered(addr=np.arange(200_001))
    assert kept(samples, "addr % 50_000 == 0 or addr == 65_536") == [
        50_000,
        65_536,
        100_000,
        150_000,
        200_000,
    ]


def test_no_samples():
    samples = numbered(ip=[], raw=[], comm=[], callchain=[])
    assert kept(samples, "ip > 1 or raw.u8(0) or comm == 'a' or stack has 1..2 or 1 == 1") == []


def test_an_address_of_0_is_real_only_for_faults():
    assert kept(numbered((CYCLES, FAULTS), addr=[0, 0, 8], event=[0, 1, 0]), "addr < 16") == [1, 2]


def test_members_that_differ_by_sample():
    samples = numbered(ip=[5, 5, 5, 9], addr=[5, 2, 0, 0])
    assert kept(samples, "ip in {9, addr..addr + 3}") == [0, 3]
    assert kept(samples, "ip not in {9, addr}") == [1]


def test_stack_has_steps_back_from_return_addresses():
    chains = [
        [USER, 100],
        [USER, 7, 100],
        [USER, 7, 110],
        [KERNEL, 7, USER, 100],
        [USER, 110],
        [100],
        [USER],
        [],
    ]
    samples = numbered(callchain=chains)
    assert kept(samples, "stack has 100..110") == [0, 2, 3, 5]
    assert kept(samples, "not stack has 100..110") == [1, 4]


def test_no_match_in_a_cut_off_stack_is_unknown():
    samples = numbered(callchain=[[USER, *[7] * 126], [USER, *[7] * 127], [USER, 100, *[7] * 126]])
    assert kept(samples, "stack has {100}") == [2]
    assert kept(samples, "not stack has {100}") == [0]


def test_branches():
    branches = [[(1, 2, 0), (3, 4, 0)], [(4, 3, 0)], [], []]
    samples = numbered(branches=branches, absent={"branches": [0, 0, 0, 1]})
    assert kept(samples, "branch.from has 3..4") == [0]
    assert kept(samples, "branch.to has {3}") == [1]
    assert kept(samples, "not branch.to has {3}") == [0, 2]


def test_events_by_name():
    samples = numbered((CYCLES, FAULTS), event=[0, 1, 1])
    assert kept(samples, "event == 'page-faults'") == [1, 2]
    assert kept(numbered(ip=[1, 2]), "event in {'cycles'}") == [0, 1]
    with pytest.raises(FilterError, match="The events are `cycles`, `page-faults`"):
        samples.where("event == 'cycle'")


def test_a_cgroup_that_was_made_again_keeps_its_path():
    samples = numbered(cgroup=[7, 8, 9])
    samples._history.cgroups.update({7: "/web", 8: "/db", 9: "/web"})
    assert (kept(samples, "cgroup == /web"), kept(samples, "cgroup != /web")) == ([0, 2], [1])


@pytest.mark.parametrize("name", ["user", "kernel", "stack"])
def test_a_cgroup_may_be_named_like_a_field(name):
    samples = numbered(cgroup=[7, 8], misc=[1, 2])
    samples._history.cgroups[8] = f"/{name}"
    assert kept(samples, f"cgroup == {name}") == [1]


def test_cgroups_by_their_recorded_paths():
    samples = numbered(cgroup=[7, 8])
    samples._history.cgroups.update({7: "/jobs", 8: "/jobs/one"})
    assert kept(samples, "cgroup == /jobs") == kept(samples, "cgroup != '/sys/fs/cgroup/jobs/one/'") == [0]
    with pytest.raises(FilterError, match="Did you mean `/jobs/one`"):
        samples.where("cgroup == jobs/on")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("mem.u64(ip) == 1", "a recording does not hold"),
        ("addr > 0", r'(?s)`addr` was not recorded.*fields=\["addr"\].*perf record -d'),
        ("stack has 1..2", "stacks=True"),
        ("ip in $buffer", "samples are of another"),
    ],
)
def test_what_a_recording_cannot_know(expression, message):
    with pytest.raises(FilterError, match=message):
        numbered(ip=[1], pid=[0]).where(expression, {"buffer": bytearray(8)})


@pytest.mark.parametrize("span", [2**7, 2**30, 2**64 - 2**20, 2**64])
@pytest.mark.parametrize("open_end", [False, True])
def test_large_sets_at_every_bound(span, open_end):
    rng = random.Random(span)
    bounds = sorted({2**64 - 1 - rng.randrange(span) for _ in range(60)})
    bounds = bounds[: len(bounds) // 2 * 2 - open_end] + [2**64] * open_end
    spans = [range(*pair) for pair in zip(bounds[::2], bounds[1::2], strict=True)]
    values = [
        0,
        1,
        2**63,
        *((bound + step) % 2**64 for bound in bounds for step in (-(2**50), -1, 0, 1, 2**14)),
    ]
    expected = [i for i, value in enumerate(values) if any(value in span for span in spans)]
    assert kept(numbered(ip=values), "ip in $set", {"set": spans}) == expected


def test_a_stack_that_could_not_be_unwound_to_its_end_is_cut_off():
    samples = numbered(callchain=[[USER, 7, 8], [USER, 7, 8, USER], [USER, 100, USER]])
    assert kept(samples, "stack has {100}") == [2]
    assert kept(samples, "not stack has {100}") == [0]


@pytest.mark.parametrize("region", [tree.Ranges((7, 8)), tree.Symbols("parse")])
def test_a_stack_is_searched_once_however_often_data_is_mapped(region, monkeypatch):
    samples = samples_of({"pid": [1] * 100, "time": range(100), "callchain": [[7, 9]] * 100})
    samples._history.add(Mmap(time, 1, 1, time + 1 << 12, 4096, 0, "//anon", 3) for time in range(100))
    searched, contains = [], Regions.contains

    def counting(self, region, values, *rest):
        searched.extend(values.tolist())
        return contains(self, region, values, *rest)

    monkeypatch.setattr(Regions, "contains", counting)
    matches(tree.Has("stack", region), samples._store, samples._history)
    assert searched == [7, 8]
