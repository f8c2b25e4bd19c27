"""Selecting, extending, ranking, joining and pickling, on seeded random recordings."""

import copy
import io
import pickle
from collections import Counter
from dataclasses import astuple, replace

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.errors import Notice
from pyperfbpf.symbols.history.history import History
from tests.formats.perfdata.tools import FAULTS, MACHINE, SIDEBAND, ragged, simple, stats

SEEDS = pytest.mark.parametrize("seed", range(12))
WORDS = ["/cart", "", "é\n", "a'b", "\udcff", None]
USER = 2**64 - 512


def invent(seed):
    """A recording with gaps and stacks, and a column of each kind that a user can add. Then those as lists."""
    chance = np.random.default_rng(seed)
    count = int(chance.choice([0, 1, 7, 200]))
    store = simple(count)
    chains = [
        [USER, *(0x400000 + chance.integers(0, 4, chance.integers(1, 4))).tolist()] for _ in range(count)
    ]
    arrays = {
        **store.arrays,
        "cpu": chance.integers(0, 4, count).astype("u4"),
        "period": chance.integers(1, 99, count).astype("u8"),
        "weight": chance.integers(0, 3, count).astype("u8"),
        "callchain": ragged(chains, "u8"),
    }
    history = History(MACHINE)
    history.add(SIDEBAND)
    columns = [name for name in arrays if name != "callchain"] + ["stack"]
    rec = pb.Recording(replace(store, arrays=arrays), columns, history, stats=stats(count, lost=2))

    def some(values):
        return [values[index] for index in chance.integers(0, len(values), count)]

    own = {
        "route": some(WORDS[:1]) if count < 7 else ["/cart", *some(WORDS)[1:]],
        "Delta": some([-(2**63), -3, 0, 5, None]),
        "big": [2**64 - 1, *some([2**64 - 1, 2**63, 1])[1:]][:count],
        "seconds": [0.25, *some([0.25, -1.5, 3.0, None])[1:]][:count],
        "slow": some([True, False]),
    }
    kinds = {"route": "U1", "Delta": "i8", "big": "u8", "seconds": "f8", "slow": "?"}
    given = own if count else {name: np.empty(0, kind) for name, kind in kinds.items()}
    return rec.with_columns(**given), own


def contents(rec):
    return {name: (rec[name].dtype, rec[name].tolist()) for name in (*rec.columns, "comm", "module", "event")}


def adds_up(account):
    others = account.filtered + account.gated + account.consumed
    return (account.seen, account.kept) == (account.kept + others, account.delivered + account.lost)


@SEEDS
def test_a_mask_equals_the_same_where(seed):
    rec, own = invent(seed)
    assert {name: rec[name].tolist() for name in own} == own
    masks = {
        "cpu < 2 and period > 30": (rec["cpu"] < 2) & (rec["period"] > 30),
        "weight != 1": rec["weight"] != 1,  # masked where it is missing
        "route == '/cart'": rec["route"] == "/cart",
        "delta < 0": rec["Delta"] < 0,
        "delta / 2 == -2": rec["Delta"] // 2 == -2,
        "big > 1 << 63": rec["big"] > np.uint64(2**63),
        "seconds * period / 2 >= 10.5": rec["seconds"] * rec["period"] / 2 >= 10.5,
        "seconds in {-2..0, 3}": (rec["seconds"] < 0) | (rec["seconds"] == 3),
        "not slow": ~rec["slow"],
        "module == '/opt/app'": rec["module"] == "/opt/app",
    }
    for text, mask in masks.items():
        by_mask, by_text = rec[mask], rec.where(text)
        assert contents(by_mask) == contents(by_text), text
        assert (
            by_mask.stats == by_text.stats
            and adds_up(by_mask.stats)
            and by_mask.stats.delivered == len(by_mask)
        )


@SEEDS
def test_slices_and_indices_pick_as_a_list_does(seed):
    rec, _ = invent(seed)
    rows = list(rec)
    for part in (slice(2, None), slice(None, None, -2), slice(-3, 99), slice(5, 2)):
        assert list(rec[part]) == rows[part] and adds_up(rec[part].stats)
    indices = np.random.default_rng(seed).integers(-len(rec), len(rec), 2 * len(rec)) if rows else []
    assert list(rec[indices]) == [rows[index] for index in indices] == [rec[index] for index in indices]
    assert adds_up(rec[indices].stats) and rec[indices].stats.filtered == rec.stats.filtered


@SEEDS
def test_concat_of_a_split_equals_the_whole(seed):
    rec, _ = invent(seed)
    share = np.random.default_rng(seed).integers(0, 3, len(rec))
    pieces = [rec[share == number] for number in (2, 0, 1)]
    copies = [pickle.loads(pickle.dumps(piece)) for piece in pieces]
    for parts in (pieces, copies, [pb.concat(pieces[:2]), pieces[2]]):
        whole = pb.concat(parts)
        assert contents(whole) == contents(rec) and whole.stats == rec.stats


@SEEDS
def test_pieces_of_several_recordings_give_the_same_stats_however_they_are_joined(seed):
    wholes = [invent(seed + 100 * number)[0] for number in range(3)]
    pieces = [rec[start::3] for rec in wholes for start in range(3)]
    chance = np.random.default_rng(seed)
    while len(pieces) > 1:
        pieces = [pieces[at] for at in chance.permutation(len(pieces))]
        pieces[:3] = [pb.concat(pieces[:3])]
    assert astuple(pieces[0].stats)[:7] == tuple(
        map(sum, zip(*(astuple(r.stats)[:7] for r in wholes), strict=True))
    )


@SEEDS
def test_saving_and_loading_loses_nothing(seed, tmp_path):
    first, second = invent(seed)[0], invent(seed + 100)[0]
    for rec in (first, first[::2], pb.concat([first, second.with_columns(only_here="x")])):
        rec.save(file := io.BytesIO(), "data")
        (tmp_path / "x.data").write_bytes(file.getvalue())
        for again in (pb.load(tmp_path / "x.data"), pickle.loads(pickle.dumps(rec)), copy.deepcopy(rec)):
            assert contents(again) == contents(rec) and again.stats == rec.stats


@SEEDS
def test_top_equals_counting_row_by_row(seed):
    rec, _ = invent(seed)
    for keys, weight in ((["route", "cpu"], "period"), (["Delta"], None), (["slow", "weight"], "seconds")):
        expected = Counter()
        for row in rec:
            expected[tuple(row[key] for key in keys)] += 1 if weight is None else row[weight] or 0
        ranked = rec.top(keys, weight=weight)
        assert dict(ranked) == dict(expected)
        assert [total for _, total in ranked] == sorted(expected.values(), reverse=True)


@pytest.mark.parametrize("distinct", [3, 2000, 20_000])
def test_top_of_scattered_numbers(distinct):
    chance = np.random.default_rng(distinct)
    values = chance.choice(chance.integers(-(2**63), 2**63, distinct), 40_000)
    rec = pb.Recording(simple(len(values)), ["ip"], History(MACHINE), stats=stats(len(values)))
    expected = sorted(Counter(values.tolist()).items(), key=lambda pair: (-pair[1], pair[0]))
    assert rec.with_columns(x=values).top("x") == expected


def test_the_stats_of_different_recordings_add_up():
    first, second = invent(0)[0], invent(2)[0]
    joined = pb.concat([first, second[::2], first])
    assert joined.stats.seen == first.stats.seen + len(first) + second.stats.seen and joined.stats.lost == 4
    assert adds_up(joined.stats) and joined.stats.delivered == len(joined) > 0


def test_events_and_hosts_stay_apart():
    first = invent(0)[0]
    other = replace(first._store, events=(replace(FAULTS, name="other"),), machine=replace(MACHINE, host="b"))
    second = pb.Recording(other, first.columns, History(other.machine), stats=first.stats)
    joined = pb.concat([first, second])
    expected = {("example", "page-faults:u", "app"): len(first), ("b", "other", None): len(first)}
    assert dict(joined.top(["host", "event", "comm"], weight=None)) == expected
    assert joined.of("other").stats == first.stats and contents(joined.of("page-faults:u")) == contents(first)
    assert joined.where("event == 'other'")["host"].tolist() == ["b"] * len(first)


def test_a_column_without_any_value_fits_any_type():
    """A profiler's code must not fail on the one window that is empty."""
    rec, _ = invent(0)
    for blank in (rec[:0].with_columns(route=[]), rec[:2].with_columns(route=[None, None])):
        assert len(blank.where("route == '/cart' or route > 1")) == 0
        assert (
            len(pb.concat([blank, rec]).where("route == '/cart'")) == len(rec.where("route == '/cart'")) > 0
        )


def test_a_users_array_is_copied_and_a_column_can_be_replaced():
    rec, _ = invent(0)
    values = np.arange(len(rec))
    extended = rec.with_columns(route=values)
    values[:] = 0
    assert extended["route"].tolist() == list(range(len(rec))) and extended.columns == rec.columns


REC = invent(0)[0][:3]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: REC[np.ones(4, bool)], "4 values, but there are 3 rows"),
        (lambda: REC[[0, 3]], "no row 3"),
        (lambda: REC[-4], "no row -4"),
        (lambda: REC[[0.5]], "whole numbers"),
        (lambda: REC[["ip", "pid"]], "one name at a time"),
        (lambda: REC[np.ones((3, 1), bool)], "2 dimensions"),
        (lambda: REC[::0], "not a slice"),
        (lambda: REC[None], "not by NoneType"),
        (lambda: REC.with_columns(x=[1, 2]), "2 values, but there are 3 rows"),
        (lambda: REC.with_columns(x=[1, "a", 2]), "int and str"),
        (lambda: REC.with_columns(x=[b"a"] * 3), "holds bytes"),
        (lambda: REC.with_columns(x=[2**64, 1, 2]), "64 bits"),
        (lambda: REC.with_columns(x=[-1, 2**63, 2]), "64 bits"),
        (lambda: REC.with_columns(x=np.zeros(3, "m8[s]")), "timedelta64"),
        (lambda: REC.with_columns(period=1), "already has a meaning"),
        (lambda: REC.with_columns(symbol="a"), "already has a meaning"),
        (lambda: REC.with_columns(delta=1), "ignore the case"),
        (lambda: REC.with_columns(**{"a b": 1}), "cannot name a column"),
        (lambda: REC.top([]), "list of names"),
        (lambda: REC.top(["cpu", "rout"]), "Did you mean `route`"),
        (lambda: REC.top("cpu", total=True), "a key must be one of"),
        (lambda: REC.top("cpu", weight="route"), "not a number"),
        (lambda: REC.top("cpu", weight=REC["period"]), "with_columns"),
        (lambda: REC.where("seconds >> 1"), "holds floats"),
        (lambda: REC.where("cpu > 0.5"), "Numbers are whole"),
        (lambda: pb.concat([]), "at least one"),
        (lambda: pb.concat(REC), "a list of Recordings"),
        (lambda: pb.concat([REC, "x.data"]), r"pb\.load"),
        (lambda: pb.concat([REC, REC.with_columns(route=1)]), "int64 in one part and strings"),
        (lambda: REC.diff("x.data"), r"pb\.load"),
        (lambda: REC.to_bytes("prof"), "Did you mean `pprof`"),
        (lambda: REC.to_bytes("pprof", labels=["rout"]), "no column `rout`"),
        (lambda: REC.to_bytes("pprof", labels="stack"), "holds lists"),
        (lambda: REC.with_columns(x=-1).to_bytes("folded", weight="x"), "negative"),
        (lambda: REC.save(io.BytesIO()), "say which format"),
        (lambda: REC.save(io.StringIO(), "folded"), '"wb"'),
    ],
)
def test_a_wrong_length_type_or_name_is_a_clear_error(mistake, cause):
    with pytest.raises(pb.Error, match=cause):
        mistake()


@pytest.mark.parametrize(("typed", "meant"), [("/ca*", "/cart"), ("*'b", "a'b")])
def test_a_pattern_that_would_have_matched_a_string_gives_a_notice(typed, meant):
    rec = pb.Recording(simple(2), ["ip"], History(MACHINE), stats=stats(2)).with_columns(
        route=["/cart", "a'b"]
    )
    with pytest.warns(Notice, match=f"whole strings.*Did you mean `{meant}`"):
        assert len(rec.where("route == $typed", {"typed": typed})) == 0
    assert len(rec.where("route == '/other*'")) == 0
