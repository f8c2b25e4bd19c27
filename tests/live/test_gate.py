"""Gates that Python and users' BPF programs open, seen through this process's own page faults."""

import contextlib
import gc
import mmap
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.bpf.raw import run_program
from pyperfbpf.build import compile_bpf
from pyperfbpf.live.gates import flags as gate_flags
from tests.faults import fresh_pages, python_argv
from tests.support import ROOT


class Pages:
    """Touches fresh pages, and notes those that should be sampled."""

    def __init__(self):
        self.memory = fresh_pages(256)
        self.array = np.frombuffer(self.memory, np.uint8)
        self.fresh, self.expected = list(range(256)), []

    def inside(self):
        self.expected.append(self.outside())

    def outside(self):
        page = self.fresh.pop()
        self.memory[page * mmap.PAGESIZE] = 1
        return page


@contextlib.contextmanager
def exactly(gate):
    pages = Pages()
    options = {"where": "addr in $pages", "params": {"pages": pages.array}, "fields": ["addr"]}
    with pb.Profiler("page-faults", period=1, gate=gate, **options) as profiler:
        yield pages
    found = (profiler.recording()["addr"] - pages.array.ctypes.data) // mmap.PAGESIZE
    assert sorted(found.tolist()) == sorted(pages.expected)
    assert profiler.stats.gated >= 256 - len(pages.fresh) - len(pages.expected)


def elsewhere(function):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(function).result()


@pytest.mark.parametrize("scope", ["thread", "all"])
@pytest.mark.kernel
def test_with_nests_and_saturates(scope):
    gate = pb.Gate(scope)
    with exactly(gate) as pages:
        pages.outside()
        gate.__exit__(None, None, None)
        pages.outside()
        with gate as entered:
            with gate:
                pages.inside()
            pages.inside()
        pages.outside()
        with pytest.raises(KeyError), gate:
            raise KeyError
        pages.outside()
        with contextlib.ExitStack() as stack:
            for _ in range(1000):
                stack.enter_context(gate)
            pages.inside()
        pages.outside()
    assert entered is gate


def test_a_thread_opens_the_gate_for_itself_alone():
    gate, together = pb.Gate(), threading.Barrier(4, timeout=60)

    def work(opens):
        with gate if opens else contextlib.nullcontext():
            for _ in range(10):
                together.wait()
                pages.inside() if opens else pages.outside()
        pages.outside()

    with exactly(gate) as pages, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [True, False] * 2))


def test_a_gate_for_all_opens_for_every_thread():
    gate = pb.Gate("all")
    with exactly(gate) as pages:
        with gate:
            elsewhere(pages.inside)
        elsewhere(pages.outside)


def test_a_gate_may_be_open_before_the_profiler_starts():
    with pb.Gate() as gate, exactly(gate) as pages:
        pages.inside()


def test_gates_are_independent():
    with pb.Gate(), exactly(pb.Gate()) as pages:
        pages.outside()


@pytest.mark.needs("guest")  # it sets the next id for the whole machine
@pytest.mark.kernel
def test_a_thread_that_exits_inside_leaves_nothing_to_the_next_with_its_id():
    gate, ids = pb.Gate(), []
    with exactly(gate) as pages:
        for _ in range(50):  # another process may take the id first
            elsewhere(lambda: (gate.__enter__(), ids.append(threading.get_native_id()), pages.inside()))
            while os.path.exists(f"/proc/{ids[-1]}"):
                os.sched_yield()
            Path("/proc/sys/kernel/ns_last_pid").write_text(str(ids[-1] - 1))
            elsewhere(lambda: (ids.append(threading.get_native_id()), pages.outside()))
            if ids[-1] == ids[-2]:
                break
    assert ids[-1] == ids[-2]


def test_slots_are_reused_but_not_while_their_threads_live():
    gate = pb.Gate()
    with exactly(gate) as pages, gate:
        elsewhere(lambda: gate.__enter__())
        gate._flags._state.cast("I")[3] += gate_flags._THREADS - 2  # as if that many had come and gone

        def visit():
            pages.outside()
            with gate:
                pages.inside()
            pages.outside()

        for _ in range(3):
            elsewhere(visit)
            pages.inside()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("scope", ["thread", "all"])
def test_a_forked_child_does_not_close_its_parents_gate(scope):
    gate = pb.Gate(scope)
    with exactly(gate) as pages:
        with gate:
            child = os.fork()
            if not child:
                try:
                    pages.outside()
                    gate.__exit__(None, None, None)
                    with gate:
                        pages.outside()
                    if scope == "thread":
                        pages.outside()
                finally:
                    os._exit(0)
            os.waitpid(child, 0)
            pages.expected += [pages.fresh.pop(), pages.fresh.pop()]
            pages.inside()
        pages.outside()


@pytest.fixture(scope="module")
def switches(tmp_path_factory):
    path = tmp_path_factory.mktemp("gate") / "switch.o"
    compile_bpf(ROOT / "tests/workloads/gate_switch.bpf.c", path)

    @contextlib.contextmanager
    def switches(gate):
        with pb.BpfObject(path, maps=gate.maps) as bpf:

            def run(name):
                # While the kernel frees an earlier test's gate, it can refuse storage for this one.
                assert any(run_program(bpf.programs[name].fileno()) or time.sleep(0.01) for _ in range(100))

            yield [lambda name=name: run(name) for name in ("open_gate", "close_gate")]

    return switches


@contextlib.contextmanager
def on_cpu(cpu):
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@pytest.mark.parametrize("scope", ["thread", "cpu", "all"])
@pytest.mark.kernel
def test_a_users_program_opens_and_closes(scope, switches):
    gate, cpus = pb.Gate(scope), sorted(os.sched_getaffinity(0))
    with switches(gate) as (open_gate, close_gate), exactly(gate) as pages, on_cpu(cpus[0]):
        close_gate()
        close_gate()
        pages.outside()
        open_gate()
        open_gate()
        close_gate()
        pages.inside()
        elsewhere(pages.outside if scope == "thread" else pages.inside)
        with on_cpu(cpus[-1]):
            pages.outside() if scope == "cpu" and len(cpus) > 1 else pages.inside()
        close_gate()
        pages.outside()


def test_contending_programs_lose_no_count(switches):
    gate = pb.Gate("all")

    def churn(_):
        for _ in range(2000):
            open_gate()
            close_gate()

    with switches(gate) as (open_gate, close_gate), exactly(gate) as pages, ThreadPoolExecutor(2) as pool:
        open_gate()
        list(pool.map(churn, range(2)))
        pages.inside()
        close_gate()
        pages.outside()


def test_a_gate_is_released_by_close_or_by_collection():
    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    gc.collect()
    before, gate = descriptors(), pb.Gate()
    with gate:
        assert descriptors() > before
    gate.close()
    assert descriptors() == before
    with pytest.raises(pb.Error, match="released"), gate:
        pass
    with pytest.raises(pb.Error, match="released"):
        gate.maps  # noqa: B018
    gate = pb.Gate("all")
    del gate
    gc.collect()
    assert descriptors() == before


@pytest.mark.parametrize("scope", ["thread", "all"])
def test_close_ends_the_blocks_that_are_open(scope):
    gate = pb.Gate(scope)
    with exactly(gate) as pages:
        with gate, gate:
            pages.inside()
            elsewhere(gate.close)
            pages.outside()
        pages.outside()


@pytest.mark.parametrize("scope", ["thread", "all"])
def test_with_makes_no_system_call(scope):
    """Under a seccomp filter that kills for any call but write, as the last lines show."""
    script = f"""
        import ctypes, itertools, os, resource, struct
        write = dict(x86_64=1, aarch64=64)[os.uname().machine]
        load_number, if_equal, give, allow, kill = 0x20, 0x15, 0x06, 0x7FFF0000, 0x80000000
        steps = [(load_number, 0, 0, 0), (if_equal, 0, 1, write), (give, 0, 0, allow), (give, 0, 0, kill)]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        program = struct.pack("HP", len(steps), ctypes.addressof(code))
        prctl, word, no_new_privs, set_seccomp = ctypes.CDLL(None).prctl, ctypes.c_ulong, 38, 22
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

        gate, rounds = pb.Gate({scope!r}), itertools.repeat(None, 1000)
        with gate:
            assert prctl(no_new_privs, word(1), word(0), word(0), word(0)) == 0
            assert prctl(set_seccomp, word(2), program) == 0
        for _ in rounds:
            with gate, gate:
                pass
        os.write(1, b"survived")
        os.getppid()
        os.write(1, b" too long")
    """
    done = subprocess.run(python_argv(script), cwd=ROOT, capture_output=True, timeout=60)
    assert (done.stdout, done.returncode) == (b"survived", -signal.SIGSYS), done.stderr


def test_the_maps_keep_the_layout_that_users_objects_were_built_with():
    sizes = {name: (map._raw.key_size, map._raw.value_size) for name, map in pb.Gate().maps.items()}
    assert sizes == {
        "ppb_gate_state": (4, 16408),
        "ppb_gate_slots": (4, 16),
        "ppb_gate_tasks": (4, 48),
        "ppb_gate_cpus": (4, 8),
    }


def test_misuse_is_explained():
    with pytest.raises(pb.Error, match="'thread', 'cpu' or 'all'"):
        pb.Gate("process")
    with pytest.raises(pb.Error, match="name of a function"):
        pb.Gate.inside(len)
    with pytest.raises(pb.Error, match="may move to another"), pb.Gate("cpu"):
        pass
