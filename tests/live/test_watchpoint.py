"""Watchpoints, on programs that write known values."""

import contextlib
import ctypes
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

import pyperfbpf as pb
from pyperfbpf.live.sources.perf_event import PerfEvent
from pyperfbpf.live.system import child, threads
from pyperfbpf.perf.events import parse_event
from tests.expected import expected
from tests.support import workload

X86 = expected("x86_64")
# The value that store() is given, for CPUs that trap before the write.
VALUE = "value" if X86 else "reg.x0"


def watch(watchpoint, *arguments, flags=(), stdout=subprocess.DEVNULL, **options):
    command = pb.Command([workload("watched.c", *flags), *map(str, arguments)], stdout=stdout)
    return pb.record(watchpoint, command, **options)


@pytest.mark.parametrize("flags", [(), ("-no-pie",), ("-static",)], ids=str)
def test_a_symbol_is_watched_from_the_first_instruction(flags):
    recording = watch(pb.Watchpoint("counter"), "write", 500, flags=flags, fields=[VALUE])
    assert recording[VALUE].tolist() == list(range(1, 501))
    assert recording.top("symbol") == [("store", 500)]
    assert recording.returncode == 0


@pytest.mark.kernel
@pytest.mark.needs("watch_value", refused=True)
def test_only_matching_writes_are_signalled(tmp_path):
    with open(tmp_path / "out", "w") as out:
        options = {"where": f"{VALUE} % 1000 == 0", "signal": signal.SIGUSR1, "stdout": out}
        stats = watch(pb.Watchpoint("counter"), "write", 100_000, **options).stats
    assert (tmp_path / "out").read_text() == "100 signals, 0 misplaced\n"
    assert (stats.seen, stats.kept, stats.filtered) == (100_000, 100, 99_900)


def test_a_signal_that_would_repeat_for_ever_is_refused():
    def check_signal(number, limit, arch):
        PerfEvent(parse_event("mem:0x1000/8:w"), arch).check_signal(number, limit)

    check_signal(signal.SIGUSR1, None, "x86_64")
    check_signal(0, None, "aarch64")
    check_signal(signal.SIGUSR1, 1, "aarch64")
    check_signal(signal.SIGSTOP, None, "aarch64")
    with pytest.raises(pb.UnsupportedError, match="limit=1"):
        check_signal(signal.SIGUSR1, None, "aarch64")


def signal_before_exec(monkeypatch, number):
    release = child.Child.release

    def signal_and_release(self, *arguments):
        monkeypatch.undo()
        os.kill(self.pid, number)
        release(self, *arguments)

    monkeypatch.setattr(child.Child, "release", signal_and_release)


def test_a_harmless_signal_before_the_exec_is_passed_on(monkeypatch):
    signal_before_exec(monkeypatch, signal.SIGWINCH)
    assert len(watch(pb.Watchpoint("counter"), "write", 5)) == 5


def test_a_fatal_signal_before_the_exec_is_explained(monkeypatch):
    signal_before_exec(monkeypatch, signal.SIGTERM)
    with pytest.raises(pb.TargetError, match="ended before"):
        watch(pb.Watchpoint("counter"), "write", 5)


def test_a_held_command_that_cannot_exec_is_explained():
    with pytest.raises(pb.TargetError, match=r"cannot run.*too long"):
        watch(pb.Watchpoint("counter"), "x" * (4 << 20))


@pytest.mark.filterwarnings("error")
def test_threads_that_may_have_a_hardware_event_twice_are_a_notice(monkeypatch):
    variable, done = ctypes.c_long(), threading.Event()
    monkeypatch.setattr(threads, "await_clones", lambda _: threading.Thread(target=done.wait).start())
    try:
        with pb.Profiler("page-faults"):
            pass
        with pytest.warns(UserWarning, match="twice"), pb.Profiler(pb.Watchpoint(ctypes.addressof(variable))):
            pass
    finally:
        done.set()


def test_every_thread_is_watched():
    recording = watch(pb.Watchpoint("counter"), "threads", 200)
    assert [count for _, count in recording.top("tid")] == [200] * 4


def test_reads_count_only_when_asked_for():
    assert len(watch(pb.Watchpoint("counter"), "read", 50)) == 1
    assert len(watch(pb.Watchpoint("counter", access="rw"), "read", 50)) == 51


@pytest.mark.kernel
def test_execution():
    argument = "reg.di" if X86 else "reg.x0"
    recording = watch(pb.Watchpoint("store", access="x"), "write", 100, where=f"{argument} > 97")
    assert (len(recording), recording.stats.filtered) == (3, 97)


@pytest.mark.parametrize("place", ["narrow", "pair+8", " pair + 0x8 "])
def test_a_small_variable_or_a_part_is_watched_without_its_neighbours(place):
    recording = watch(pb.Watchpoint(place), "small", 20, fields=["value"] if X86 else [])
    assert len(recording) == 20
    assert not X86 or recording["value"].tolist() == list(range(1, 21))


def test_a_librarys_symbol():
    library = workload("watched.c", "-shared", "-fPIC")  # main and all
    program = workload("empty.c", "-Wl,--no-as-needed", library)
    command = pb.Command([program, "write", "30"], stdout=subprocess.DEVNULL)
    assert len(pb.record(pb.Watchpoint("counter"), command)) == 30


@contextlib.contextmanager
def waiting(writes):
    argv = [workload("watched.c"), "wait", str(writes)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process, int(process.stdout.readline(), 16)
        finally:
            process.kill()


@pytest.mark.parametrize("spelling", [lambda address: "counter", int, hex], ids=["symbol", "int", "hex"])
def test_a_running_process(spelling):
    with waiting(40) as (process, address):
        with pb.Profiler(pb.Watchpoint(spelling(address)), pb.Process(process.pid), fields=["addr"]) as p:
            process.communicate(b"\n")
        assert p.recording()["addr"].tolist() == [address] * 40


@pytest.mark.kernel
def test_the_process_is_stopped_at_that_very_write():
    with waiting(1000) as (process, address):
        options = {"where": f"{VALUE} == 777", "signal": signal.SIGSTOP, "limit": 1}
        with pb.Profiler(pb.Watchpoint("counter"), pb.Process(process.pid), **options):
            process.stdin.close()
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        time.sleep(0.05)
        assert Path(f"/proc/{process.pid}/stat").read_text().split()[2] == "T"
        with open(f"/proc/{process.pid}/mem", "rb", 0) as memory:
            assert int.from_bytes(os.pread(memory.fileno(), 8, address), "little") == (777 if X86 else 776)


def test_our_own_memory():
    word = ctypes.c_uint64()
    with pb.Profiler(pb.Watchpoint(ctypes.addressof(word))) as profiler:
        for word.value in range(25):
            pass
    assert len(profiler.recording()) == 25


def test_a_command_that_cannot_be_watched_does_not_start(tmp_path, monkeypatch):
    # No CPU watches 3 bytes across two words, which only the kernel finds out, with the command held.
    monkeypatch.setattr(pb.Watchpoint, "_fit", lambda self, symbol: 3)
    with open(tmp_path / "out", "w") as out, pytest.raises(pb.EventError):
        watch(pb.Watchpoint("pair+7"), "write", 1, stdout=out)
    assert not (tmp_path / "out").read_text()


@pytest.mark.kernel
def test_running_out_of_debug_registers_is_explained():
    words = (ctypes.c_uint64 * 17)()
    with pytest.raises(pb.EventError, match="debug registers"), contextlib.ExitStack() as stack:
        for index in range(17):
            stack.enter_context(pb.Profiler(pb.Watchpoint(ctypes.addressof(words) + 8 * index), pb.Thread()))


@pytest.mark.needs("watch_value", refused=True)
@pytest.mark.kernel
def test_value_is_refused_where_the_cpu_traps_first():
    assert len(watch(pb.Watchpoint("counter"), "write", 5, where="value == 3")) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0x1004,), "misaligned.*size=4"),
        ((0x1000, 3), "1, 2, 4 or 8"),
        ((0x1000, "8"), "1, 2, 4 or 8"),
        ((0x1000, 8, "r"), "reads alone"),
        ((-8,), "from 0"),
        (("",), "address or a symbol"),
        ((ctypes.c_int(),), "addressof"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(pb.EventError, match=message):
        pb.Watchpoint(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("countre",), "Did you mean `counter`"),
        (("pair+4",), "misaligned"),
        (("pair+16",), "past the end"),
        (("store",), "a function.*access='x'"),
        (("counter", 8, "x"), "is data"),
        (("n[ae]*[wr]",), "names 2 things"),
    ],
)
def test_bad_symbols_are_explained_before_the_command_runs(arguments, message, tmp_path):
    with open(tmp_path / "out", "w") as out, pytest.raises(pb.Error, match=message):
        watch(pb.Watchpoint(*arguments), "write", 1, stdout=out)
    assert not (tmp_path / "out").read_text()
