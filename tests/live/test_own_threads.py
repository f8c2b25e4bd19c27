"""No Profiler samples the threads that any Profiler of this process runs."""

import contextlib
import os
import secrets
import threading

import pytest

import pyperfbpf as pb
from pyperfbpf.live.runtime import attach
from tests.faults import fresh_pages, run_python, touch


def threads():
    return set(map(int, os.listdir("/proc/self/task")))


@pytest.mark.parametrize(
    ("order", "route"),
    [
        pytest.param("first", "threads", marks=pytest.mark.needs("host")),
        pytest.param("last", "threads", marks=pytest.mark.needs("host")),
        pytest.param("first", "whole CPUs", marks=pytest.mark.kernel),
        pytest.param("last", "whole CPUs", marks=pytest.mark.needs("host")),
    ],
)
def test_whichever_starts_first(order, route, tmp_path, monkeypatch):
    if route == "whole CPUs":
        monkeypatch.setattr(attach, "_FEW_THREADS", 0)
        monkeypatch.setattr(attach, "_MOST_PAIRS", 0)
    watcher, before = pb.Profiler("page-faults", period=1), threads()
    others = [
        pb.Profiler("page-faults", pb.Thread(), period=1, output=tmp_path / "streamed.data"),
        pb.Profiler("page-faults", pb.Named(f"n{secrets.token_hex(4)}")),
    ]
    with contextlib.ExitStack() as stack:
        for profiler in [watcher, *others] if order == "first" else [*others, watcher]:
            stack.enter_context(profiler)
        theirs = threads() - before
        users = threading.Thread(target=touch, args=[fresh_pages(50)])
        users.start()
        users.join()
        touch(fresh_pages(2000))  # The others' threads take faults of their own as they store these.
        for profiler in others:
            profiler.close()
    sampled = set(watcher.recording()["tid"].tolist())
    assert len(theirs) >= 5 and not sampled & theirs
    assert {threading.get_native_id(), users.native_id} <= sampled


@pytest.mark.needs("host")
def test_the_brief_thread_of_a_call():
    with pb.Profiler("context-switches", period=1) as watcher:
        before = threads()
        with pb.Profiler(pb.Call("getppid"), pb.Thread()):
            pass
    assert set(watcher.recording()["tid"].tolist()) <= before


@pytest.mark.needs("host")
def test_a_forked_child_has_threads_of_its_own():
    with pb.Profiler("page-faults", period=1):
        if not (child := os.fork()):
            status = 1
            try:
                with pb.Profiler("page-faults", period=1) as own:
                    touch(fresh_pages(10))
                status = int(own.stats.kept < 10)
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0


def test_a_child_can_name_code_though_another_thread_was_doing_so_as_it_forked():
    script = """
        import os, signal, threading, time
        from pyperfbpf.symbols.binaries import binary, files

        entered = threading.Event()

        def in_libdw():
            with binary.LIBDW:
                entered.set()
                time.sleep(0.3)

        def stuck():
            entered.set()
            threading.Event().wait()

        slow = binary.Binary(lambda: files.open_file("/bin/true"), "true")
        slow._reopen = stuck
        for work in (in_libdw, lambda: slow.symbols):
            entered.clear()
            threading.Thread(target=work, daemon=True).start()
            entered.wait()
            if not os.fork():
                signal.alarm(30)
                stacks = pb.record("page-faults", pb.Command(["true"]), period=1, stacks="dwarf")["stack"]
                os._exit(0 if any(frame.symbol for stack in stacks for frame in stack) else 1)
            print(os.wait()[1], flush=True)
    """
    assert run_python(script).split() == ["0", "0"]
