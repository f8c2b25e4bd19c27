"""wall-clock: a thread's samples add up to the time that it lived."""

import asyncio
import itertools
import os
import sys
import tempfile
import time
from pathlib import Path

import pytest

import pyperfbpf as pb
from pyperfbpf.errors import Notice
from tests.expected import expected
from tests.faults import assert_balanced
from tests.sources.workloads import MS, held, names
from tests.support import workload


def time_of(samples):
    return int(samples["period"].sum())


def record_mix(folder, milliseconds, **options):
    """A recording of waits.c's threads, and for each the ns that it lived and the ns that it did not wait."""
    with open(Path(folder, "out"), "w") as out:
        command = pb.Command([workload("waits.c"), "mix", str(milliseconds)], cwd=folder, stdout=out)
        recording = pb.record("wall-clock", command, **options)
    assert_balanced(recording.stats)
    lines = map(str.split, Path(folder, "out").read_text().splitlines())
    return recording, {name: (int(lived), int(busy)) for name, lived, busy in lines}


@pytest.mark.alone
def test_each_thread_s_samples_add_up_to_its_life_and_to_each_part_of_it():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as on_a_disk:
        recording, threads = record_mix(on_a_disk, 3000, frequency=4999, stacks=True)
    assert threads.keys() == {"sleep", "spin", "both", "lock", "disk"}
    for name, (lived, busy) in threads.items():
        own = recording.where("comm == $name", {"name": name})
        assert time_of(own) == pytest.approx(lived, rel=0.02), name
        # A wait lasts until the thread runs again, so the time that it then stood ready is part of it.
        assert time_of(own.where("state in {running, preempted}")) <= busy + 0.05 * lived, name
    for name, function in (("spin", "spin"), ("lock", "wait_in_lock"), ("disk", "wait_in_disk")):
        inside = recording.where(f"comm == '{name}' and stack has symbol('{function}')")
        assert time_of(inside) == pytest.approx(threads[name][0], rel=0.05), name
    assert dict(recording.where("comm == 'disk'").top("state"))["io"] > 0


def test_running_and_sleeping_get_their_known_shares():
    with pb.Profiler("wall-clock", pb.Thread(), frequency=1999, stacks="python") as profiler:
        spun = slept = 0
        for _ in range(100):
            spun += timed(spin)
            slept += timed(sleep)
    recording = profiler.recording()
    for function, lasted in (("spin", spun), ("sleep", slept)):
        inside = recording.where(f"stack has python('{function}')")
        assert time_of(inside) == pytest.approx(lasted, rel=0.05)


def timed(function):
    began = time.monotonic_ns()
    function()
    return time.monotonic_ns() - began


def spin():
    end = time.monotonic() + 0.005
    while time.monotonic() < end:
        pass


def sleep():
    time.sleep(0.005)


def test_the_samples_follow_the_rate_and_not_the_switches(tmp_path):
    recording, threads = record_mix(tmp_path, 1000, frequency=99, where="comm == 'sleep'")
    # This thread sleeps for 0.2 ms at a time, a fiftieth of the period.
    assert time_of(recording) == pytest.approx(threads["sleep"][0], abs=100 * MS)
    assert len(recording) <= 130


def switches(pid):
    return [
        line
        for status in sorted(Path(f"/proc/{pid}/task").glob("*/status"))
        for line in status.read_text().splitlines()
        if "ctxt_switches" in line
    ]


@pytest.mark.kernel
def test_each_window_gets_its_share_of_idle_threads_which_are_never_woken():
    with held(workload("waits.c"), "stuck") as process:
        with pb.Profiler(
            "wall-clock", pb.Process(process.pid), stacks=True, where="comm == 'stuck'"
        ) as profiler:
            before = switches(process.pid)
            windows = list(itertools.islice(profiler.windows(0.5), 3))
        assert switches(process.pid) == before
    for earlier, window in itertools.pairwise(windows):
        totals = dict(window.top("tid"))
        assert len(totals) == 2
        for tid, total in totals.items():
            since, until = (int(each["time"][each["tid"] == tid][-1]) for each in (earlier, window))
            assert total == pytest.approx(until - since, abs=(20 if expected("host") else 100) * MS)
        for row in window:
            assert row.state == "sleep" and "wait_in_lock" in names(row.stack)
        assert_balanced(window.stats)


@pytest.mark.kernel
def test_running_is_sampled_too(tmp_path):
    recording, threads = record_mix(tmp_path, 1000, frequency=199, where="comm == 'spin'", stacks=True)
    assert time_of(recording) == pytest.approx(threads["spin"][0], rel=0.15)
    assert len(recording.where("state == running and stack has symbol('spin')")) > 5


def test_states_are_saved_and_counted(tmp_path):
    recording, _ = record_mix(tmp_path, 200)
    recording.save(tmp_path / "wall.data")
    assert pb.load(tmp_path / "wall.data").top("state") == recording.top("state")
    counted, threads = record_mix(tmp_path, 500, count_by=["comm", "state"], where="comm == 'lock'")
    state, period = counted.top("state")[0]
    assert (state, period) == ("sleep", pytest.approx(threads["lock"][0], rel=0.2))


def test_time_before_a_new_filter_is_judged_by_the_old_one():
    with held(workload("waits.c"), "stuck") as process:
        with pb.Profiler("wall-clock", pb.Thread(process.pid)) as profiler:
            time.sleep(0.3)
            profiler.set_filter("pid == 0")
    assert time_of(profiler.recording()) >= 280 * MS


def test_async_for_goes_on_while_every_thread_is_blocked():
    async def five_batches(profiler):
        batches = aiter(profiler)
        return [len(await anext(batches)) for _ in range(5)]

    with held(workload("waits.c"), "stuck") as process:
        with pb.Profiler("wall-clock", pb.Process(process.pid)) as profiler:
            assert all(asyncio.run(asyncio.wait_for(five_batches(profiler), 30)))


def test_a_gate_that_other_threads_open_gives_a_notice():
    with pytest.warns(Notice, match="asks the gate about a wait only as that ends"):
        pb.Profiler("wall-clock", gate=pb.Gate("all"))


def test_a_limit_ends_a_wait_for_threads_that_never_wake():
    with held(workload("waits.c"), "stuck") as process:
        with pb.Profiler("wall-clock", pb.Process(process.pid), limit=5) as profiler:
            assert profiler.wait(30)
    assert len(profiler.recording()) == 5


def test_a_sleeping_process_that_loses_its_name_is_no_longer_sampled():
    script = """import sys, threading, time
def rename(name): open("/proc/self/comm", "w").write(name)
def lose_it(): sys.stdin.readline(), rename("other"), time.sleep(600)
rename(sys.argv[1]), threading.Thread(target=lose_it).start(), print(flush=True), time.sleep(600)
"""
    name = f"ppb-wall-{os.getpid()}"[:15]
    with (
        held(sys.executable, "-c", script, name) as process,
        pb.Profiler("wall-clock", pb.Named(name)) as profiler,
    ):
        assert process.pid in profiler.read(30)["tid"]
        process.stdin.write(b"\n")
        assert any(len(profiler.read(0.5)) == 0 for _ in range(400))


def test_no_event_samples_us_loading_the_programs_of_another():
    with pb.Profiler(
        [pb.Event("cpu-clock", frequency=4999), "wall-clock"], pb.Thread(), stacks="python"
    ) as profiler:
        time.sleep(0.02)
    functions = dict(profiler.recording().top("function", weight=None, total=True))
    assert functions and "HookDispatcher._load_as" not in functions and "_load_as" not in functions
