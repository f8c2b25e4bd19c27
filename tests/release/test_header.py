"""Source that was written against the release's pyperfbpf.h still compiles, and its objects still work."""

import ctypes
import os
import threading

import pytest

import pyperfbpf as pb
from pyperfbpf.build import compile_bpf
from tests.faults import PAGE, fresh_pages, in_memory, touch
from tests.release.contents import FILES

OBJECT = FILES / "user.bpf.o"


def test_every_helper_keeps_its_type_and_every_constant_its_value(tmp_path):
    compile_bpf(FILES.parent / "surface.bpf.c", tmp_path / "surface.o", flags=["-Werror"])


def test_the_released_source_compiles_without_a_warning(tmp_path):
    with pb.BpfObject(
        compile_bpf(FILES.parent / "sources/user.bpf.c", tmp_path / "x.o", flags=["-Werror"])
    ) as bpf:
        assert "judge" in bpf.programs


@pytest.mark.kernel
def test_the_released_object_reads_samples_and_gives_each_verdict():
    memory, known = fresh_pages(9), ctypes.c_uint64(0x1122334455667788)
    with pb.BpfObject(OBJECT, constants={"step": 2, "known_address": ctypes.addressof(known)}) as bpf:
        options = {
            **in_memory(memory),
            "fields": ["addr", "comm", "cgroup"],
            "program": bpf.programs["judge"],
        }
        with pb.Profiler("page-faults", pb.Thread(), **options) as profiler:
            touch(memory)
        recording = profiler.recording()
        assert (recording.stats.kept, recording.stats.consumed, bpf.globals.calls) == (3, 3, 18)
        assert len(bpf.maps["samples"]) == len(list(bpf.maps["addresses"])) == 9
        for row in recording:
            read = bpf.maps["samples"][row.addr]
            assert row.addr // PAGE % 3 == 0
            assert (read.pid, read.tid, read.uid) == (os.getpid(), threading.get_native_id(), os.getuid())
            assert (read.ip, read.cpu, read.cgroup, read.comm.decode()) == (
                row.ip,
                row.cpu,
                row.cgroup,
                row.comm,
            )
            assert (read.user, read.kernel, read.period, read.memory) == (1, 0, 1, known.value)


def run_once(program):
    """Runs a perf_event program in this thread, on one page fault."""
    page = fresh_pages(1)
    with pb.Profiler("page-faults", pb.Thread(), program=program, **in_memory(page)) as profiler:
        touch(page)
    return profiler.stats.kept


@pytest.fixture
def one_cpu():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    yield
    os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize("scope", [pytest.param("thread", marks=pytest.mark.kernel), "cpu", "all"])
def test_the_released_object_opens_and_closes_a_gate(scope, one_cpu):
    memory, gate = fresh_pages(7), pb.Gate(scope)
    with pb.BpfObject(OBJECT, maps=gate.maps) as bpf:
        with pb.Profiler("page-faults", pb.Thread(), gate=gate, **in_memory(memory)) as profiler:
            touch(memory, 0, 1)
            assert run_once(bpf.programs["open_gate"])
            touch(memory, 1, 3)
            run_once(bpf.programs["close_gate"])
            touch(memory, 3, 7)
    gate.close()
    assert profiler.stats.kept == 2


@pytest.mark.parametrize("scope", ["thread", "all"])
def test_the_released_object_sees_a_gate_that_python_opened(scope):
    memory, gate = fresh_pages(7), pb.Gate(scope)
    with pb.BpfObject(OBJECT, maps=gate.maps) as bpf:
        options = {**in_memory(memory), "program": bpf.programs["while_open"]}
        with pb.Profiler("page-faults", pb.Thread(), **options) as profiler:
            touch(memory, 0, 1)
            with gate:
                touch(memory, 1, 3)
            touch(memory, 3, 7)
    gate.close()
    assert profiler.stats.kept == 2
