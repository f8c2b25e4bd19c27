"""Following processes by name. Every name here is unique to processes that the test starts."""

import asyncio
import os
import queue
import secrets
import shutil
import signal
import subprocess
import sys
import threading

import pytest

import pyperfbpf as pb
from pyperfbpf.live.system import connector
from tests.faults import run_python
from tests.support import ROOT, workload


@pytest.fixture
def name():
    return f"n{secrets.token_hex(4)}"


@pytest.fixture
def start(tmp_path):
    """Starts tests/workloads/renamed.c under a name."""
    started = []

    def start(name):
        path = tmp_path / name
        if not path.exists():
            shutil.copy(workload("renamed.c"), path)
        process = subprocess.Popen([path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        started.append(process)
        process.stdout.readline()
        return process

    yield start
    for process in started:
        with process:
            process.kill()


def ask(process, command):
    process.stdin.write(os.fsencode(command) + b"\n")
    return int(process.stdout.readline())


class Log(queue.Queue):
    def follow(self, glob):
        return pb.Named(glob)._follow(
            lambda pid: self.put(("found", pid)), lambda pid: self.put(("gone", pid))
        )

    def next(self):
        return self.get(timeout=30)


def test_finds_old_and_new_processes_and_no_others(start, name):
    old, log = start(f"{name}-a"), Log()
    with log.follow(f"{name}-*"):
        assert log.get_nowait() == ("found", old.pid)
        start(f"{name}_other")
        new = start(f"{name}-b")
        assert log.next() == ("found", new.pid)
        old.kill()
        assert log.next() == ("gone", old.pid)
    assert log.empty()


def test_a_process_that_is_seen_in_the_middle_of_its_exec_is_found_once(start, name):
    log = Log()
    with log.follow(name):
        for _ in range(200):
            with start(name) as process:
                assert log.next() == ("found", process.pid)
                ask(process, "touch 0")
                process.kill()
            assert log.next() == ("gone", process.pid)
    assert log.empty()


@pytest.mark.kernel
def test_follows_forks_renames_and_execs(start, name):
    process, log = start(name), Log()
    with log.follow(name):
        assert log.next() == ("found", process.pid)
        child = ask(process, "fork")
        assert log.next() == ("found", child)
        os.kill(child, signal.SIGKILL)
        assert log.next() == ("gone", child)
        ask(process, "name \udcff) R (\udcfe")
        assert log.next() == ("gone", process.pid)
        ask(process, f"name {name}")
        assert log.next() == ("found", process.pid)
        ask(process, "exec")
        assert [log.next(), log.next()] == [("gone", process.pid), ("found", process.pid)]


def test_a_process_outlives_its_first_thread(start, name):
    process, log = start(name), Log()
    with log.follow(name):
        assert log.next() == ("found", process.pid)
        ask(process, "thread")
        marker = start(name)
        assert log.next() == ("found", marker.pid)
        process.stdin.close()
        assert log.next() == ("gone", process.pid)


def test_a_name_that_the_kernel_cuts_short_matches_in_full(start, name):
    process, log = start(f"{name}-with-a-long-name"), Log()
    start(f"{name}-with-a-longer-name")
    with log.follow(f"{name}-with-a-long-name"):
        assert list(log.queue) == [("found", process.pid)]


def test_dropped_messages_are_made_up_for(start, name, monkeypatch):
    monkeypatch.setattr(connector, "_BUFFER_SIZE", 8192)
    log, resume = Log(), threading.Event()

    def found(pid):
        log.put(("found", pid))
        resume.wait(60)

    with pb.Named(name)._follow(found, lambda pid: log.put(("gone", pid))):
        first = start(name)
        assert log.next() == ("found", first.pid)
        for _ in range(200):
            ask(first, f"name {name}")
        second = start(name)
        first.kill()
        first.wait()
        resume.set()
        assert {log.next(), log.next()} == {("gone", first.pid), ("found", second.pid)}


def test_works_inside_an_event_loop(start, name):
    process, log = start(name), Log()

    async def follow():
        with log.follow(name):
            return log.next()

    assert asyncio.run(follow()) == ("found", process.pid)


def test_a_failure_in_the_background_is_raised_at_the_end(start, name):
    failed = threading.Event()

    def found(pid):
        failed.set()
        raise pb.TargetError("no luck")

    with pytest.raises(pb.TargetError, match="no luck"), pb.Named(name)._follow(found, print):
        start(name)
        assert failed.wait(30)


@pytest.mark.parametrize("namespace", ["CLONE_NEWNET", "CLONE_NEWPID"])
def test_a_container_is_explained(namespace, name):
    flag = {"CLONE_NEWNET": 0x40000000, "CLONE_NEWPID": 0x20000000}[namespace]
    script = f"""if True:
        import ctypes, os
        from pyperfbpf import Named, UnsupportedError
        assert ctypes.CDLL(None).unshare({flag}) == 0
        if os.fork():
            os.wait()
        else:
            try:
                Named({name!r})._follow(print, print).__enter__()
            except UnsupportedError as error:
                print(error)
    """
    said = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert "not in a container" in said.stdout, said.stderr


@pytest.mark.parametrize("glob", ["", " ", None, 7, "/usr/bin/worker"])
def test_a_bad_name_is_refused(glob):
    with pytest.raises(pb.Error, match="name"):
        pb.Named(glob)


def test_samples_only_the_named_processes(start, name):
    old, other = start(f"{name}-a"), start(f"{name}_other")
    where = "addr in 0x200000000000..0x210000000000"
    with pb.Profiler("page-faults", pb.Named(f"{name}-*"), period=1, where=where) as profiler:
        new = start(f"{name}-b")
        assert new.pid in sampled_soon(profiler, new)
        for process in (old, new, other):
            ask(process, "touch 50")
    assert sorted(profiler.recording()["pid"].tolist()) == sorted([old.pid, new.pid] * 50)


def test_a_forked_childs_exit_does_not_stop_the_following(name, tmp_path):
    program = shutil.copy(workload("renamed.c"), tmp_path / name)
    run_python(f"""
        import os
        from tests.live.test_named import sampled_soon
        with pb.Profiler("page-faults", pb.Named({name!r}), period=1) as profiler:
            if not os.fork():
                sys.exit()
            os.wait()
            with subprocess.Popen({str(program)!r}, stdin=-1, stdout=-1, bufsize=0) as process:
                process.stdout.readline()
                assert process.pid in sampled_soon(profiler, process)
    """)


def sampled_soon(profiler, process):
    """Touches a page at a time until one is sampled, and reads all that there are."""
    for _ in range(100):
        ask(process, "touch 1")
        if len(batch := profiler.read(timeout=0.3)):
            while len(profiler.read(timeout=0.3)):
                pass
            return batch["pid"]
    return []
