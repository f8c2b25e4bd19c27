"""A signal whose handler raises, such as Ctrl-C, leaves nothing behind, whenever it comes."""

import os
import signal
import threading
import time

import pytest

import pyperfbpf as pb
from tests.faults import run_python

pytestmark = pytest.mark.needs("host")

# The exception is kept, so that no finalizer tidies up after a Profiler that its traceback refers to.
CHECKS = """
    import gc, os, random, signal, sys, threading, time

    def state():
        links = []
        for fd in os.listdir("/proc/self/fd"):
            with contextlib.suppress(FileNotFoundError):
                links.append(os.readlink(f"/proc/self/fd/{fd}"))
        tids = os.listdir("/proc/self/task")
        children = "".join(open(f"/proc/self/task/{os.getpid()}/children").readlines())
        return sorted(links), len(tids), children, signal.getsignal(signal.SIGINT)

    def assert_clean(before, when):
        kernels = lambda links: [link for link in links if not link.startswith("/")]
        now = state()
        assert (kernels(now[0]), *now[1:]) == (kernels(before[0]), *before[1:]), (when, before, now)
"""

RUNS = {
    "a command": 'pb.record("page-faults", command(2, 20), period=1, where="user")',
    "a file": 'pb.record("cpu-clock", pb.Command(["sleep", "9"]), duration=0.01, output=os.devnull)',
}


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
def test_at_random_moments(run):
    script = f"""{CHECKS}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, signal.default_int_handler)  # as if for Ctrl-C, but the kernel times it
    for _ in range(2):
        began = time.monotonic()
        {run}
    seconds, chance, interrupted = time.monotonic() - began, random.Random(0), 0
    gc.collect()
    before = state()
    for attempt in range(int(os.environ.get("PYPERFBPF_INTERRUPTS", 6))):
        try:
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, seconds))
            kept = {run}
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt as error:
            kept, interrupted = error, interrupted + 1
        assert_clean(before, attempt)
        del kept
    gc.collect()
    assert state() == before
    print(interrupted)
    """
    assert int(run_python(script)) > 0


@pytest.mark.parametrize("form", ["record", "with"])
def test_just_after_something_is_opened_or_closed(form):
    """These are the moments at which a thing has no owner yet, or a clean-up is half done."""
    script = f"""{CHECKS}
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def run():
        target = pb.Command(["sleep", "9"])
        if {form!r} == "record":
            return pb.record("cpu-clock", target, duration=0)
        with pb.Profiler("cpu-clock", target) as profiler:
            profiler.close()

    def interrupt(frame, event, function):
        if event == "c_return" and function.__name__ == call:
            sys.setprofile(None)
            threading.setprofile(None)
            os.kill(os.getpid(), signal.SIGINT)

    run()
    gc.collect()
    before = state()
    for call in ("ppb_spawn", "ppb_drain_open", "bpf_prog_load", "ppb_drain_remove_rings"):
        try:
            threading.setprofile(interrupt)
            sys.setprofile(interrupt)
            run()
        except KeyboardInterrupt:
            assert_clean(before, call)
            print("interrupted")
    """
    assert run_python(script).split() == ["interrupted"] * 4


def test_handlers_and_their_flags_are_as_they_were():
    script = """
        import ctypes, signal
        def action():
            found = ctypes.create_string_buffer(256)
            ctypes.CDLL(None).sigaction(signal.SIGUSR1, None, found)
            return signal.getsignal(signal.SIGUSR1), found.raw[:16], found.raw[136:140]
        signal.signal(signal.SIGUSR1, print)
        signal.siginterrupt(signal.SIGUSR1, False)
        before = action()
        pb.record("page-faults", command(1, 1))
        print(action() == before)
    """
    assert run_python(script) == "True"


def test_a_later_signal_ends_a_start_that_is_stuck(monkeypatch):
    monkeypatch.setattr(pb.Command, "_attach", lambda *_: time.sleep(60))
    timers = [threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT)) for seconds in (0.1, 1.6)]
    profiler, began = pb.Profiler("page-faults", pb.Command(["true"])), time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        for timer in timers:
            timer.start()
        profiler.start()
    for timer in timers:
        timer.cancel()
    assert time.monotonic() - began < 50
