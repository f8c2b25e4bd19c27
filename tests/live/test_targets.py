"""Processes and threads that are already running."""

import ctypes
import gc
import mmap
import os
import signal
import subprocess
import threading

import pytest

import pyperfbpf as pb
from pyperfbpf.live.runtime import attach
from pyperfbpf.perf.cgroups import cgroup_folder
from tests.expected import expected
from tests.faults import (
    BASE,
    PAGE,
    addresses,
    argv,
    assert_balanced,
    command,
    fresh_pages,
    in_memory,
    in_pages,
    release,
    run_python,
    touch,
    waiting,
)
from tests.support import workload

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("words", [(), ("leave",)], ids=["whole", "main thread has exited"])
def test_threads_from_before_and_after_are_sampled_and_a_stranger_is_not(words):
    with waiting(8, 100, *words) as process:
        with pb.Profiler("page-faults", pb.Process(process.pid), **in_pages(0, 800)) as profiler:
            subprocess.run(argv(1, 3000), check=True)
            release(process)
            arrived = [address for batch in profiler for address in batch["addr"]]
        assert process.wait() == 0
    assert sorted(arrived) == addresses(0, 800)
    assert profiler.stats.seen < 1000
    assert_balanced(profiler.stats)


def test_later_children_are_sampled_and_earlier_ones_are_not():
    with waiting(4, 100, "fork") as process:
        with pb.Profiler("page-faults", pb.Process(process.pid), **in_pages(0, 400)) as profiler:
            release(process)
            process.wait()
    assert sorted(profiler.recording()["addr"]) == addresses(200, 400)


@pytest.mark.needs("host")
def test_a_process_runs_on_after_a_limit():
    with waiting(2, 100, "linger") as process:
        with pb.Profiler("page-faults", pb.Process(process.pid), limit=10, **in_pages(0, 200)) as profiler:
            release(process)
            assert sum(map(len, profiler)) == 10
        assert process.stdout.readline() == b"done\n"
        assert process.poll() is None


def test_a_thread_is_sampled_alone_until_it_exits():
    with waiting(2, 100, "linger") as process:
        (worker,) = set(map(int, os.listdir(f"/proc/{process.pid}/task"))) - {process.pid}
        with pb.Profiler("page-faults", pb.Thread(worker), **in_pages(0, 200)) as profiler:
            release(process)
            arrived = [address for batch in profiler for address in batch["addr"]]
        assert process.poll() is None
    assert sorted(arrived) == addresses(0, 100)


@pytest.mark.parametrize("filtered", [True, False])
@pytest.mark.parametrize("attempt", range(1 if expected("guest") else 5))
def test_threads_born_while_we_attach_count_once(filtered, attempt, monkeypatch):
    """The slots are many enough that threads born during the attach are still there at the end."""
    if attempt < 3:  # The others may take the route for crowds.
        monkeypatch.setattr(attach, "_FEW_THREADS", 10_000)
    slots, pages = 200 if expected("host") else 20, 3
    churn = [workload("churn.c"), str(slots), str(pages)]
    options = in_pages(0, slots * pages) if filtered else {"period": 1, "fields": ["addr"]}
    with subprocess.Popen(churn, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdout.readline()
        with pb.Profiler("page-faults", pb.Process(process.pid), **options) as profiler:
            release(process)
            process.wait()
    recording = profiler.recording()
    assert sorted(recording.where(f"addr in {BASE}..{BASE + slots * pages * PAGE}")["addr"]) == addresses(
        0, slots * pages
    )
    assert_balanced(recording.stats)


def test_this_process_has_all_its_threads_but_not_the_drain():
    memory = fresh_pages(200)
    with pb.Profiler("page-faults", period=1, fields=["addr", "comm"]) as profiler:
        touch(memory, 0, 100)
        other = threading.Thread(target=touch, args=(memory, 100, 200))
        other.start()
        other.join()
    recording = profiler.recording()
    ours = recording.where("addr in $memory", {"memory": memory})
    assert dict(ours.top("tid")) == {threading.get_native_id(): 100, other.native_id: 100}
    assert "ppb-drain" not in set(recording["comm"])


@pytest.mark.needs("host")
def test_a_buffer_is_released_at_close(request):
    gc.disable()
    request.addfinalizer(gc.enable)
    memory = fresh_pages(4)
    with pb.Profiler("page-faults", **in_memory(memory)), pytest.raises(BufferError):
        memory.close()
    memory.close()


@pytest.mark.parametrize("number", [signal.SIGTRAP, signal.SIGIO], ids=lambda number: number.name)
def test_the_signals_that_perf_itself_uses_come_for_kept_samples_only(number):
    memory, signalled = fresh_pages(6), []
    options = in_memory(memory) | {"where": "addr in $memory and (addr - $start) >> 12 & 1"}
    options["params"]["start"] = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    try:
        with pb.Profiler("page-faults", pb.Thread(), signal=number, **options) as profiler:
            for page in range(6):
                touch(memory, page, page + 1)
                signalled.append(signal.sigtimedwait([number], 30 if page % 2 else 0) is not None)
    finally:
        signal.sigtimedwait([number], 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    assert signalled == [False, True] * 3
    assert profiler.stats.kept == 3


def test_a_filter_names_a_cgroup():
    with open("/proc/self/cgroup") as file:
        ours = file.read().rpartition("0::")[2].strip()
    options = in_pages(0, 10) | {"fields": ["cgroup"]}
    options["where"] += f" and cgroup == '{ours}'"
    recording = pb.record("page-faults", command(1, 10), **options)
    assert list(recording["cgroup"]) == [os.stat(cgroup_folder(ours)).st_ino] * 10


def test_ids_are_the_callers_in_a_pid_namespace():
    script = """
        import os
        deeper = ["unshare", "--pid", "--fork", *argv(2, 50, "wait")]
        with subprocess.Popen(deeper, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as outer:
            outer.stdout.readline()
            (pid,) = {int(name) for name in os.listdir("/proc") if name.isdigit()} - {1, outer.pid}
            options = in_pages(0, 100)
            options["where"] += f" and pid == {pid} and tid > {pid} and tid < {pid} + 20"
            with pb.Profiler("page-faults", pb.Process(pid), **options) as profiler:
                release(outer)
                outer.wait()
        recording = profiler.recording()
        assert os.getpid() == 1 and 1 < pid < 20
        print(recording.top("pid") == [(pid, 100)], recording.top("symbol"))
    """
    assert run_python(script, "unshare", "--pid", "--fork", "--mount-proc") == "True [('touch', 100)]"


@pytest.mark.needs("host")
def test_a_thread_has_room_for_its_descriptors_without_the_spare_ones():
    """With more CPUs than there are spare descriptors, these cover no miscount."""
    script = """
        import resource
        from pyperfbpf.live.runtime import attach
        from pyperfbpf.live.system import descriptors
        attach._FEW_THREADS = 10_000
        with waiting(60, 1, "linger") as process:
            descriptors._SPARE_DESCRIPTORS = 1
            resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
            with pb.Profiler("page-faults", pb.Thread(process.pid)):
                print("attached")
    """
    assert run_python(script) == "attached"


def test_a_mapping_is_judged_anew_when_another_takes_its_place(tmp_path):
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    map_fixed, memory = 0x10, fresh_pages(4)
    place = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    options = in_memory(memory) | {"where": "addr in $memory and addr in mapping('wanted')"}
    with pb.Profiler("page-faults", pb.Thread(), **options) as profiler:
        for name, pages in (("wanted", 1), ("other", 4), ("wanted", 2)):
            (tmp_path / name).write_bytes(bytes(4 * PAGE))
            with open(tmp_path / name) as file:
                access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | map_fixed
                assert libc.mmap(place, 4 * PAGE, access, flags, file.fileno(), 0) == place
            touch(memory, 0, pages)
    assert [address - place for address in profiler.recording()["addr"]] == [0, 0, PAGE]
