"""Reading, pausing and closing, and what breaks other profilers."""

import asyncio
import gc
import os
import select
import signal
import subprocess
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyperfbpf as pb
from pyperfbpf.perf import drain
from tests.faults import (
    addresses,
    assert_balanced,
    command,
    fresh_pages,
    in_memory,
    in_pages,
    python_argv,
    run_python,
    touch,
)
from tests.support import ROOT

pytestmark = pytest.mark.kernel

SLEEP = ["sleep", "100"]


def children():
    tasks = os.scandir("/proc/self/task")
    return {pid for task in tasks for pid in open(f"{task.path}/children").read().split()}


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    def inventory():
        gc.collect()
        names = [open(f"{task.path}/comm").read() for task in os.scandir("/proc/self/task")]  # noqa: SIM115
        return (
            children(),
            set(os.listdir("/proc/self/fd")),
            names.count("ppb-drain\n"),
            threading.active_count(),
        )

    before = inventory()
    yield
    after = inventory()
    assert after[0] <= before[0]
    assert len(after[1]) <= len(before[1])
    assert after[2:] == before[2:]


def test_a_lone_sample_wakes_the_reader():
    memory = fresh_pages(1)
    with pb.Profiler("page-faults", **in_memory(memory)) as profiler:
        assert len(profiler.read(0.03)) == 0
        assert not select.select([profiler], [], [], 0)[0]
        touch(memory)
        assert select.select([profiler], [], [], 30)[0]
        assert len(profiler.read()) == 1
        assert not select.select([profiler], [], [], 0)[0]
    assert profiler.read() is None


def test_stop_pauses_and_start_resumes():
    memory = fresh_pages(30)
    profiler = pb.Profiler("page-faults", **in_memory(memory))
    assert profiler.stats.seen == 0
    with profiler:
        touch(memory, 0, 10)
        profiler.stop()
        assert (len(profiler.read()), profiler.read()) == (10, None)
        assert profiler.stats.missed == 0
        touch(memory, 10, 25)
        profiler.start()
        touch(memory, 25, 30)
    assert (len(profiler.recording()), len(profiler.recording())) == (5, 0)
    assert profiler.stats.delivered == 15
    assert_balanced(profiler.stats)


@pytest.mark.needs("host")
def test_misuse_is_explained():
    profiler = pb.Profiler("page-faults")
    with pytest.raises(pb.Error, match="has not been started"):
        profiler.read()
    with profiler, pytest.raises(pb.Error, match="number of seconds"):
        profiler.read(-1)
    for use in (profiler.start, profiler.fileno, lambda: profiler.set_filter("user")):
        with pytest.raises(pb.Error, match="is closed"):
            use()
    profiler.close()


@pytest.mark.needs("host")
def test_a_slow_reader_bounds_the_queue_and_loses_the_rest(monkeypatch):
    monkeypatch.setattr(drain, "QUEUE_BYTES", 8192)
    memory = fresh_pages(2000)
    with pb.Profiler("page-faults", **in_memory(memory)) as profiler:
        touch(memory, 0, 1000)
        assert len(profiler.read()) == 1000  # until the first read, everything is kept
        touch(memory, 1000, 2000)
    recording = profiler.recording()
    assert 50 < len(recording) < 200
    assert recording.stats.lost == 1000 - len(recording)
    assert_balanced(recording.stats)


@pytest.mark.needs("host")
def test_an_exception_propagates_and_ends_the_command():
    with (
        pytest.raises(ZeroDivisionError),
        pb.Profiler("page-faults", pb.Command(SLEEP), period=1) as profiler,
    ):
        for batch in profiler:
            len(batch) / 0
    assert profiler.recording().returncode == -signal.SIGTERM


@pytest.mark.needs("host")
def test_ctrl_c_reaches_a_waiting_record():
    alarm = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    alarm.start()
    with pytest.raises(KeyboardInterrupt):
        pb.record("page-faults", pb.Command(SLEEP))
    alarm.join()


@pytest.mark.needs("host")
@pytest.mark.parametrize("method", ["stop", "close"])
def test_a_signal_handler_may_end_sampling_in_the_middle_of_a_read(method):
    script = f"""
        import signal
        from pyperfbpf.perf.decode_ring import RingDecoder

        def interrupted(self, buffer, decode=RingDecoder.decode):
            RingDecoder.decode = decode
            signal.raise_signal(signal.SIGUSR1)
            return decode(self, buffer)

        def handler(*_):
            profiler.{method}()
            print(profiler.stats.kept)
            try:
                profiler.recording()
            except pb.Error as error:
                print("signal handler" in str(error))

        memory = fresh_pages(500)
        signal.signal(signal.SIGUSR1, handler)
        with pb.Profiler("page-faults", **in_memory(memory)) as profiler:
            touch(memory)
            RingDecoder.decode = interrupted
            print([len(set(batch["addr"])) for batch in profiler])
    """
    assert run_python(script).split() == ["500", "True", "[500]"]


@pytest.mark.needs("host")
def test_a_closing_warning_that_is_set_to_raise_spares_the_samples():
    options = in_pages(0, 40) | {"where": "addr in $span or ip in mapping('libnothing*')"}
    with warnings.catch_warnings(), pytest.raises(UserWarning, match="libnothing"):
        warnings.simplefilter("error")
        with pb.Profiler("page-faults", command(1, 40), **options) as profiler:
            pass
    assert sorted(profiler.recording()["addr"]) == addresses(0, 40)


@pytest.mark.needs("host")
def test_copies_of_stacks_are_unwound_before_the_first_read():
    script = """
        import select, time
        memory = fresh_pages(3000)
        with pb.Profiler("page-faults", stacks="dwarf", **in_memory(memory)) as profiler:
            for first in range(0, 3000, 300):
                touch(memory, first, first + 300)
                while profiler._session.collector._decoded <= first + 300 - 256:
                    time.sleep(0.01)
            assert select.select([profiler], [], [], 0)[0]
            batch = profiler.read()
            assert not select.select([profiler], [], [], 0)[0]
        print(len(set(batch["addr"])), min(map(len, batch["stack"])) > 3)
    """
    assert run_python(script) == "3000 True"


@pytest.mark.needs("host")
def test_a_command_that_ignores_sigterm_is_killed():
    stubborn = pb.Command(["sh", "-c", "trap '' TERM; exec sleep 100"])
    assert pb.record("page-faults", stubborn, duration=0.3).returncode == -signal.SIGKILL


@pytest.mark.needs("host")
def test_a_profiler_that_is_never_closed_cleans_up(tmp_path):
    profiler = pb.Profiler("page-faults", pb.Command(SLEEP), period=1, output=tmp_path / "out.data")
    profiler.start()
    assert children()
    del profiler
    assert not children()
    assert_balanced(pb.load(tmp_path / "out.data").stats)


@pytest.mark.needs("host")
def test_closing_from_another_thread_ends_a_read():
    with pb.Profiler("page-faults", where="addr == 1") as profiler, ThreadPoolExecutor() as pool:
        reading = pool.submit(profiler.read)
        time.sleep(0.05)
        profiler.close()
        assert reading.result(30) is None


@pytest.mark.needs("host")
def test_a_fork_that_leaves_by_the_with_block_spares_the_parent():
    script = """
        import os
        memory = fresh_pages(30)
        with pb.Profiler("page-faults", **in_memory(memory)) as profiler:
            touch(memory, 0, 10)
            if not (child := os.fork()):
                touch(memory, 10, 15)
                try:
                    profiler.read()
                except pb.Error as error:
                    sys.exit("parent" not in str(error))
            assert os.waitpid(child, 0)[1] == 0
            touch(memory, 15, 30)
        print([count for _, count in profiler.recording().top("pid")])
    """
    assert run_python(script) == "[25, 5]"


@pytest.mark.needs("host")
def test_profilers_in_threads_are_independent():
    def job(pages):
        return pb.record("page-faults", command(2, pages), **in_pages(0, 1000))

    command(1, 1)
    with ThreadPoolExecutor(4) as pool:
        for pages, recording in zip(sizes := (50, 100, 150, 200), pool.map(job, sizes), strict=True):
            assert sorted(recording["addr"]) == addresses(0, 2 * pages)


@pytest.mark.needs("host")
def test_profilers_in_one_asyncio_loop():
    async def job(pages):
        with pb.Profiler("page-faults", command(1, pages), **in_pages(0, 1000)) as profiler:
            return sorted([address async for batch in profiler for address in batch["addr"]])

    async def main():
        return await asyncio.gather(job(100), job(300))

    assert asyncio.run(main()) == [addresses(0, 100), addresses(0, 300)]


def program_ids(pid):
    infos = (open(entry.path).read() for entry in os.scandir(f"/proc/{pid}/fdinfo"))  # noqa: SIM115
    return [line.split()[1] for info in infos for line in info.splitlines() if line.startswith("prog_id")]


@pytest.mark.needs("host")
def test_when_we_are_killed_the_target_runs_on_and_the_file_opens(tmp_path):
    script = f"""
        import time
        target = pb.Command(argv(1, 300, "linger"))
        with pb.Profiler("page-faults", target, output={str(tmp_path / "out.data")!r}, **in_pages(0, 300)):
            time.sleep(100)
    """
    with subprocess.Popen(python_argv(script), cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as us:
        assert us.stdout.readline() == b"done\n"
        (target,) = open(f"/proc/{us.pid}/task/{us.pid}/children").read().split()  # noqa: SIM115
        programs = program_ids(us.pid)
        time.sleep(1)
        us.kill()
        us.wait()
        assert open(f"/proc/{target}/stat").read().split()[2] == "S"  # noqa: SIM115
        assert programs
        for program in programs:
            deadline = time.monotonic() + 30
            while (
                subprocess.run(["bpftool", "prog", "show", "id", program], capture_output=True).returncode
                == 0
            ):
                assert time.monotonic() < deadline
                time.sleep(0.05)
    with pytest.warns(UserWarning):
        assert sorted(pb.load(tmp_path / "out.data")["addr"]) == addresses(0, 300)
