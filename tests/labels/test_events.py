"""Labels and task gates on each kind of event, and on several at once."""

import contextlib
import os
import threading
import time

import pytest

import pyperfbpf as pb
from tests.labels.scenes import PAGES, assert_exact, options
from tests.workloads.labelled import Scenes

pytestmark = pytest.mark.needs("host")


@pytest.mark.usefixtures("tracefs")
@pytest.mark.parametrize("event", ["raw_syscalls:sys_enter", "call"])
def test_tracepoints_and_calls_have_labels_and_pass_a_task_gate(event):
    gate = pb.Gate("task")
    event = pb.Call("getppid", "libc") if event == "call" else event
    with pb.Profiler(event, pb.Thread(), gate=gate, count_by="label.route") as profiler:
        for route, calls, block in (("/a", 3, gate), ("/b", 5, gate), ("/c", 7, contextlib.nullcontext())):
            with block, pb.label(route=route):
                for _ in range(calls):
                    os.getppid()
    assert profiler.recording().counts.top("label.route") == [("/b", 5), ("/a", 3)]


def test_a_wait_has_the_label_of_the_thread_that_waited():
    def wait(route):
        with pb.label(route=route):
            time.sleep(0.05)

    threads = [threading.Thread(target=wait, args=[route]) for route in ("/a", "/b")]
    with pb.Profiler("off-cpu", where="wait > 20ms and label.route != ''", fields="label.route") as profiler:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    recording = profiler.recording()
    found = set(zip(recording["tid"].tolist(), recording["label.route"].tolist(), strict=True))
    assert found == {(threads[0].native_id, "/a"), (threads[1].native_id, "/b")}


def test_a_thread_that_sleeps_through_the_whole_run_has_its_label():
    asleep, may_go = threading.Event(), threading.Event()

    def wait():
        with pb.label(route="/asleep"):
            asleep.set()
            may_go.wait()

    (thread := threading.Thread(target=wait)).start()
    asleep.wait()
    try:
        with pb.Profiler("wall-clock", frequency=200, fields="label.route") as profiler:
            time.sleep(0.2)
    finally:
        may_go.set()
        thread.join()
    by_thread = profiler.recording().where(f"tid == {thread.native_id} and state != 'running'")
    assert set(by_thread["label.route"].tolist()) == {"/asleep"}


@pytest.mark.parametrize("streamed", [False, True])
def test_each_event_has_the_labels_that_it_asked_for(tmp_path, streamed):
    path = tmp_path / "events.data"
    events = [pb.Event("minor-faults", period=1, where=PAGES), pb.Event("page-faults", **options())]
    with Scenes(pb.label) as scenes, pb.Profiler(events, output=path if streamed else None) as profiler:
        scenes.nesting()
    recording = pb.load(path) if streamed else profiler.recording()
    assert_exact(recording.of("page-faults"), scenes.expected)
    assert dict(recording.top("label.route", weight=None)) == {None: 7, "/a": 2, "/b": 1}
    recording.save(tmp_path / "events.pb.gz")
