"""Several events in one Profiler."""

import mmap
from dataclasses import astuple
from pathlib import Path

import pytest

import pyperfbpf as pb
from tests import faults
from tests.cli.running import run, run_json
from tests.faults import assert_balanced
from tests.formats.consumers import pprof_top
from tests.sources.workloads import CLOSE, NEGATIVE, calls
from tests.support import mount_tracefs, workload

pytestmark = pytest.mark.usefixtures("tracefs")

LOW = pb.Event("page-faults", name="low", **faults.in_pages(0, 30), stacks=True)
HIGH = pb.Event("page-faults", name="high", **faults.in_pages(30, 100) | {"fields": None})


def check_low_and_high(recording):
    assert recording.events == ("low", "high")
    low, high = map(recording.of, recording.events)
    assert low["addr"].tolist() == faults.addresses(0, 30) and len(high) == 70
    assert {"addr", "stack"} <= set(low.columns) and not {"addr", "stack"} & set(high.columns)
    assert (low.stats.kept, high.stats.kept, low.stats.seen) == (30, 70, high.stats.seen)
    assert astuple(recording.stats) == tuple(
        map(sum, zip(astuple(low.stats), astuple(high.stats), strict=True))
    )
    assert recording["addr"].mask.tolist() == (recording["event"] == "high").tolist()


def test_each_has_its_own_filter_columns_and_stats_in_memory_and_in_files(tmp_path):
    recording = pb.record([LOW, HIGH], faults.command(1, 100))
    check_low_and_high(recording)
    recording.save(tmp_path / "saved.data")
    pb.record([LOW, HIGH], faults.command(1, 100), output=tmp_path / "streamed.data")
    for name in ("saved.data", "streamed.data"):
        check_low_and_high(pb.load(tmp_path / name))
    fewer = recording.where("addr < $end", {"end": faults.BASE + 10 * faults.PAGE}).of("low").stats
    assert (fewer.kept, fewer.seen) == (10, recording.of("low").stats.seen)


def test_exports_keep_them_apart(tmp_path):
    recording = pb.record([LOW, HIGH], faults.command(1, 100))
    recording.save(tmp_path / "both.folded")
    totals = {"low": 0, "high": 0}
    for line in (tmp_path / "both.folded").read_text().splitlines():
        totals[line.partition(";")[0]] += int(line.rpartition(" ")[2])
    assert totals == {"low": 30, "high": 70}
    recording.save(tmp_path / "both.pb.gz")
    for name, count in totals.items():
        assert (
            sum(flat for flat, _ in pprof_top(tmp_path / "both.pb.gz", f"-sample_index={name}").values())
            == count
        )


@pytest.mark.kernel
def test_both_identities_hold_for_every_kind_of_event_when_rings_overflow():
    events = [
        pb.Event("page-faults", period=1),
        pb.Event(CLOSE, where=NEGATIVE),
        pb.Event(pb.Call("visited"), where="arg0 & 1"),
        "off-cpu",
        "wall-clock",
    ]
    with pb.Profiler(
        events, calls(500), frequency=499, buffer_size=mmap.PAGESIZE, fields=["comm", "uid", "gid"]
    ) as profiler:
        pass
    recording = profiler.recording()
    assert (
        recording.events == profiler.events == ("page-faults", CLOSE, "call:visited", "off-cpu", "wall-clock")
    )
    for name in recording.events:
        assert_balanced(recording.of(name).stats)
        assert recording.of(name).stats.delivered == len(recording.of(name))
    assert (recording.of(CLOSE).stats.kept, recording.of("call:visited").stats.kept) == (2000, 1000)


def test_what_one_event_loses_is_its_own():
    events = [pb.Event(CLOSE, where=NEGATIVE), pb.Event("sched:sched_process_fork")]
    recording = pb.record(events, calls(100_000), buffer_size=mmap.PAGESIZE)
    flooded, quiet = (recording.of(name).stats for name in recording.events)
    assert flooded.lost > 0 and flooded.kept == 400_000 == flooded.delivered + flooded.lost
    assert (quiet.delivered, quiet.lost) == (3, 0)


def test_if_one_cannot_be_opened_none_starts(tmp_path):
    too_many = [pb.Event(pb.Watchpoint(4096 + 8 * number), name=str(number)) for number in range(20)]
    with pytest.raises(pb.EventError, match="debug registers"):
        pb.record(["cpu-clock", *too_many], pb.Command(["touch", tmp_path / "ran"]))
    assert not (tmp_path / "ran").exists()


def test_one_filter_is_swapped_or_all_or_none():
    memory = faults.fresh_pages(40)
    events = [pb.Event("page-faults", name=name) for name in "ab"]
    with pb.Profiler(events, pb.Thread(), **faults.in_memory(memory)) as profiler:
        faults.touch(memory, 0, 10)
        profiler.set_filter("0", event="a")
        faults.touch(memory, 10, 20)
        with pytest.raises(pb.Error, match="The events are a, b"):
            profiler.set_filter(None, event="c")
        profiler.set_filter("addr in $memory", {"memory": memory})
        faults.touch(memory, 20, 40)
    assert profiler.recording().top("event") == [("b", 40), ("a", 30)]


def test_the_limit_and_counts_are_of_all_together():
    assert len(pb.record([LOW, HIGH], faults.command(1, 100), limit=50)) == 50
    events = [
        pb.Event("page-faults", name=name, **faults.in_pages(0, pages) | {"fields": None})
        for name, pages in (("a", 30), ("b", 100))
    ]
    counted = pb.record(events, faults.command(1, 100), count_by="comm")
    assert counted.top("event") == [("b", 100), ("a", 30)]
    assert counted.of("a").top("comm") == [("faults", 30)] and counted.of("a").stats.consumed == 30
    assert counted.counts.to_bytes("folded") == b"a;faults 30\nb;faults 100\n"


def test_each_window_has_each_event_s_share():
    with pb.Profiler([LOW, HIGH], faults.command(1, 100)) as profiler:
        windows = list(profiler.windows(0.01))
    for name, pages in (("low", 30), ("high", 70)):
        assert sum(window.of(name).stats.kept for window in windows) == pages
        assert all(len(window.of(name)) == window.of(name).stats.delivered for window in windows)


@pytest.mark.parametrize(
    ("events", "complaint"),
    [
        ([], "from 1 to 32"),
        (["cpu-clock", "cpu-clock"], "two events are called"),
        ([["cpu-clock"]], "an event is a string"),
        ("cpu-clock,", "is empty"),
        ("off-cpu:u", "takes no modifiers"),
        ("wall-clock/freq=99/", "takes no modifiers or terms"),
        ("{cpu-clock,page-faults}", "list or group"),
    ],
)
def test_mistakes_are_explained(events, complaint):
    with pytest.raises(pb.EventError, match=complaint):
        pb.Profiler(events)


@pytest.mark.parametrize("rotation", [[], ["--switch-output", "100ms"]])
def test_options_after_an_event_belong_to_it_and_those_before_the_first_to_all(tmp_path, rotation):
    flags = [
        "--where",
        "comm == 'calls'",
        "-e",
        CLOSE,
        "--where",
        NEGATIVE,
        "-e",
        "call:visited",
        "--where",
        "arg0 < 3",
    ]
    flags += ["-e", "page-faults,minor-faults", "-c", "1", "-d", "-o", tmp_path / "run.data", *rotation]
    printed = run_json("record", *flags, "--", workload("calls.c"), 10)
    kept = {name: stats["kept"] for name, stats in printed["events"].items()}
    assert (kept[CLOSE], kept["call:visited"]) == (40, 12) and kept["page-faults"] > 20
    assert printed["stats"]["kept"] == sum(kept.values())
    files = [pb.load(path) for path in Path(tmp_path).iterdir()]
    assert {name: sum(file.of(name).stats.kept for file in files) for name in kept} == kept
    assert all(set(file.of("page-faults")["period"]) <= {1} and "addr" in file for file in files)
    assert (
        "call:visited" in run("report", max(tmp_path.iterdir(), key=lambda path: len(pb.load(path)))).stdout
    )


def test_the_pieces_of_one_event_give_back_its_stats_and_a_users_column():
    whole = pb.record([pb.Event("page-faults", period=1), "off-cpu"], pb.Command(["sleep", "0.01"]))
    pieces = [whole[start::2].of("page-faults") for start in (0, 1)]
    assert pb.concat(pieces).stats == whole.of("page-faults").stats
    assert whole.with_columns(mine=whole["wait"]).of("page-faults")["mine"].mask.all()
    waits = whole.of("off-cpu")
    for other in (-1, 0.5):
        joined = pb.concat([waits.with_columns(a=waits["period"]), waits.with_columns(a=other)])
        assert sorted(joined["a"].tolist()) == sorted([other] * len(waits) + waits["period"].tolist())
    faults = whole.of("page-faults").with_columns(a=2**62)
    assert [total for _, total in faults.top("period", weight="a")] == [float(len(faults) << 62)]


def test_a_name_is_not_given_to_values_that_it_would_misread():
    with pytest.raises(pb.Error, match="`state` cannot be given the name `s`"):
        pb.Profiler("off-cpu", fields={"s": "state"})
    mount_tracefs()
    events = [
        pb.Event("page-faults", fields={"v": "ip"}),
        pb.Event("syscalls:sys_exit_close", fields={"v": "args.ret"}),
    ]
    with pytest.raises(pb.Error, match="`v` is signed for one event"):
        pb.Profiler(events)


@pytest.mark.parametrize("name", ["function", "line", "module"])
def test_names_cannot_be_counted_in_the_kernel(name):
    with pytest.raises(pb.FilterError, match="known only once the samples are recorded"):
        pb.Profiler("page-faults", count_by=name)


def test_pieces_by_filter_and_by_event_join_to_the_whole():
    whole = pb.record([LOW, HIGH], faults.command(1, 100))
    joined = pb.concat([whole.of("high"), whole.where("event == 'low'")])
    assert joined.stats == whole.stats and joined.of("low").stats == whole.of("low").stats


def test_a_column_of_ones_own_stays_with_each_event_that_has_values_in_it():
    low, high = (pb.record(event, faults.command(1, 100)) for event in (LOW, HIGH))
    both = pb.concat([low.with_columns(cost=1), high])
    assert "cost" not in both.of("high").columns
    assert both.with_columns(cost=2).of("high")["cost"].tolist() == [2] * 70


def test_an_event_that_kept_nothing_is_reported_and_compared_under_its_own_name(tmp_path):
    old, new = tmp_path / "old.data", tmp_path / "new.data"
    none = pb.Event("page-faults", name="high", period=1, where="pid == 0")
    pb.record([LOW, none], faults.command(1, 100)).save(old)
    pb.record([LOW, HIGH], faults.command(1, 100)).save(new)

    def counts(*options):
        tables = run_json("diff", old, new, *options)["tables"]
        return [(table["event"], table["old_samples"], table["new_samples"]) for table in tables]

    assert counts() == [("low", 30, 30), ("high", 0, 70)]
    assert counts("--where", "event == 'high'") == [("high", 0, 70)]
    tables = run_json("report", old, "--where", "event == 'high'")["tables"]
    assert [(table["event"], table["samples"]) for table in tables] == [("low", 0), ("high", 0)]


@pytest.mark.parametrize("stacks", [True, "fp", "python", "mixed"])
@pytest.mark.parametrize("event", [CLOSE, "call:close@libc.so.6"])
def test_each_kind_of_stack_can_be_searched_and_counted_at_a_hook(event, stacks):
    options = {"stacks": stacks, "where": "stack has mapping('libc*')", "count_by": "stack"}
    stats = pb.record(event, calls(5), **options).stats
    assert 0 < stats.consumed == stats.seen - stats.filtered
