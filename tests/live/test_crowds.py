"""Events on whole CPUs that stand in for events on threads: for a crowd of threads, and for any target."""

import contextlib
import os
import secrets
import shutil
import subprocess

import pytest

import pyperfbpf as pb
from pyperfbpf.live.runtime import attach
from pyperfbpf.live.sources.perf_event import PerfEvent
from tests.conftest import _kernel_descriptors
from tests.faults import (
    BASE,
    addresses,
    argv,
    assert_balanced,
    command,
    in_pages,
    release,
    run_python,
    waiting,
)
from tests.live.test_named import ask, sampled_soon
from tests.support import workload

HOST = pytest.mark.needs("host")


@pytest.fixture
def all_crowds(monkeypatch):
    monkeypatch.setattr(attach, "_FEW_THREADS", 0)
    monkeypatch.setattr(attach, "_MOST_PAIRS", 0)


@pytest.fixture
def no_following(monkeypatch):
    """Page faults are made a source that cannot be opened for a thread, as IBS is before Linux 6.2."""

    def probed(event, arch):
        source = PerfEvent(event, arch)
        source.follows_tasks = False
        return source

    monkeypatch.setattr(PerfEvent, "probed", probed)


@pytest.fixture(params=["all_crowds", "no_following"])
def either_reason(request):
    request.getfixturevalue(request.param)


def run_stranger():
    subprocess.run(argv(2, 100), check=True)


def workers_of(process):
    return sorted(set(map(int, os.listdir(f"/proc/{process.pid}/task"))) - {process.pid})


@HOST
@pytest.mark.parametrize("kind", ["Process", "Thread", "Named"])
def test_descriptors_do_not_grow_with_the_threads(kind, tmp_path):
    program, taken = shutil.copy(workload("faults.c"), tmp_path / f"n{secrets.token_hex(4)}"), []
    for count in (300, 1000):
        with subprocess.Popen([program, str(2 * count), "1", "wait"], stdin=-1, stdout=-1) as process:
            process.stdout.readline()
            target = getattr(pb, kind)(program.name if kind == "Named" else process.pid)
            with pb.Profiler("cpu-clock", target):
                taken.append(len(_kernel_descriptors()))
            process.kill()
    assert taken[1] <= taken[0] < 200 + 8 * os.cpu_count()


@HOST
def test_a_crowd_is_sampled_exactly_and_named_and_its_file_tells_of_nobody_else(tmp_path):
    path = tmp_path / "crowd.data"
    with waiting(600, 2) as process:
        options = in_pages(0, 1200) | {"fields": ["addr", "comm"], "output": path, "stacks": True}
        with pb.Profiler("page-faults", pb.Process(process.pid), **options) as profiler:
            run_stranger()
            release(process)
            process.wait()
    recording = pb.load(path)
    assert sorted(recording["addr"]) == addresses(0, 1200)
    assert set(recording["comm"]) == {"faults"}
    assert recording.top("symbol") == [("touch", 1200)]
    assert {row.stack[1].symbol for row in recording} == {"work"}
    assert {record.pid for record in recording._history.records()} <= {process.pid, -1}
    assert_balanced(profiler.stats)


@HOST
def test_the_threads_are_counted_at_the_start_and_not_when_the_profiler_is_made():
    script = """
        import os, threading
        profiler, done = pb.Profiler("cpu-clock"), threading.Event()
        for _ in range(300):
            threading.Thread(target=done.wait, daemon=True).start()
        with profiler:
            print(len(os.listdir("/proc/self/fd")))
    """
    assert int(run_python(script)) < 200 + 8 * os.cpu_count()


@pytest.mark.kernel
def test_a_process_has_its_later_children_and_not_its_earlier_ones(either_reason):
    with waiting(4, 100, "fork") as process:
        with pb.Profiler("page-faults", pb.Process(process.pid), **in_pages(0, 400)) as profiler:
            run_stranger()
            release(process)
            process.wait()
    recording = profiler.recording()
    assert sorted(recording["addr"]) == addresses(200, 400)
    assert recording.top("symbol") == [("touch", 200)]


@HOST
def test_a_process_whose_main_thread_has_exited(either_reason):
    with waiting(4, 10, "leave") as process:
        with pb.Profiler("page-faults", pb.Process(process.pid), **in_pages(0, 40)) as profiler:
            release(process)
            process.wait()
    assert profiler.recording().top("symbol") == [("touch", 40)]


@HOST
def test_a_thread_is_sampled_alone(either_reason):
    with waiting(4, 100, "linger") as process:
        with pb.Profiler("page-faults", pb.Thread(workers_of(process)[0]), **in_pages(0, 400)) as profiler:
            run_stranger()
            release(process)
            assert profiler.wait(60)
    recording = profiler.recording()
    assert sorted(recording["addr"]) == addresses(0, 100)
    assert recording.top("symbol") == [("touch", 100)]


@pytest.mark.kernel
def test_a_command_is_sampled_from_its_exec_on(no_following):
    recording = pb.record("page-faults", command(4, 50, "fork"), period=1, fields=["addr", "comm"])
    assert sorted(recording.where(f"addr >> 32 == {BASE >> 32}")["addr"]) == addresses(0, 200)
    assert set(recording["comm"]) == {"faults"}


@HOST
def test_no_sample_is_of_a_thread_that_has_lost_its_id(no_following):
    """A thread's last switch comes after the kernel has taken its id back."""
    recording = pb.record("context-switches", command(20, 1), period=1)
    assert len(recording) and recording["tid"].max() < 1 << 22


@HOST
def test_named_processes_come_and_go(either_reason, tmp_path):
    name = f"n{secrets.token_hex(4)}"
    program = shutil.copy(workload("renamed.c"), tmp_path / name)
    where = "addr in 0x200000000000..0x210000000000"
    with contextlib.ExitStack() as stack:

        def start(path):
            process = stack.enter_context(subprocess.Popen([path], stdin=-1, stdout=-1, bufsize=0))
            stack.callback(process.kill)
            process.stdout.readline()
            return process

        old, leaver, other = start(program), start(program), start(workload("renamed.c"))
        with pb.Profiler("page-faults", pb.Named(name), period=1, where=where) as profiler:
            ask(leaver, "name another")
            new = start(program)  # Changes are taken in order, so once this is sampled the other has gone.
            assert new.pid in sampled_soon(profiler, new)
            for process in (old, new, leaver, other):
                ask(process, "touch 50")
    assert sorted(profiler.recording()["pid"].tolist()) == sorted([old.pid, new.pid] * 50)


@pytest.mark.kernel
def test_a_watchpoint_is_not_tripped_by_a_stranger_at_the_same_address(all_crowds):
    with waiting(2, 1) as process:
        with pb.Profiler(pb.Watchpoint(BASE, 1), pb.Process(process.pid)) as profiler:
            run_stranger()
            release(process)
            process.wait()
    assert set(profiler.recording()["pid"]) == {process.pid}


@pytest.mark.kernel
def test_in_a_pid_namespace():
    script = """
        from pyperfbpf.live.runtime import attach
        attach._FEW_THREADS = attach._MOST_PAIRS = 0
        with waiting(4, 10, "fork") as process:
            options = in_pages(0, 40) | {"fields": ["comm"]}
            with pb.Profiler("page-faults", pb.Process(process.pid), **options) as profiler:
                subprocess.run(argv(2, 100), check=True)
                release(process)
                process.wait()
        recording = profiler.recording()
        print(recording.top("symbol"), set(recording["comm"].tolist()) == {"faults"})
    """
    assert run_python(script, "unshare", "--pid", "--fork", "--mount-proc") == "[('touch', 20)] True"
