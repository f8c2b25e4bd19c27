"""A process relocates each of our BPF objects once. Its later Profilers must not be able to tell."""

import mmap
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.bpf.template import template_of
from pyperfbpf.live.runtime import rule_tables
from tests.formats import callers
from tests.support import ROOT, workload

PAGE = mmap.PAGESIZE


def profiler_of(memory, **options):
    where = "addr in $memory and addr in mapping('[anon]')"
    return pb.Profiler("page-faults", period=1, where=where, params={"memory": memory}, **options)


def private(pages):
    return mmap.mmap(-1, pages * PAGE, mmap.MAP_PRIVATE)


def touch(memory):
    for offset in range(0, len(memory), PAGE):
        memory[offset] = 1


def sample_own_faults():
    """The pids in the samples of three faults."""
    with profiler_of(memory := private(3)) as profiler:
        touch(memory)
    return profiler.recording()["pid"].tolist()


@pytest.mark.kernel
def test_two_at_once_share_the_relocated_code_and_nothing_else():
    one, other = private(5), private(7)
    with profiler_of(one, fields=["addr"]) as first:
        loads = template_of.cache_info().misses
        with profiler_of(other, fields=["addr"], limit=6) as second:
            touch(one)
            touch(other)
    assert template_of.cache_info().misses == loads
    for profiler, memory, count in ((first, one, 5), (second, other, 6)):
        start = np.frombuffer(memory, np.uint8).ctypes.data
        assert profiler.recording()["addr"].tolist() == [start + page * PAGE for page in range(count)]
        assert profiler.stats.kept == count


@pytest.mark.needs("host", "profiling")
def test_unwinding_rules_are_built_again_only_for_a_file_that_has_changed(tmp_path, monkeypatch):
    program, built, build = tmp_path / "app", [], rule_tables._rows
    monkeypatch.setattr(rule_tables, "_rows", lambda fd: built.append(os.fstat(fd).st_ino) or build(fd))
    for flags, is_new in (((), True), ((), False), (("-fomit-frame-pointer",), True)):
        if is_new:
            shutil.copy(workload("callers.c", *flags), program)
        built.clear()
        assert dict(callers.record(program, stacks=True).top("function", total=True))["left"] == 300
        assert built.count(program.stat().st_ino) == is_new


AFTER_A_FIRST = """
import ctypes, os
import pyperfbpf as pb
from tests.live.test_second_profiler import sample_own_faults

before = os.listdir("/proc/self/fd")
assert sample_own_faults() == [os.getpid()] * 3
import gc; gc.collect()
assert os.listdir("/proc/self/fd") == before

if not os.fork():
    os.setuid(65534)
    try:
        sample_own_faults()
    except pb.PrivilegeError:
        print("refused", flush=True)
    os._exit(0)
os.wait()

libc = ctypes.CDLL(None)
assert libc.unshare(0x20000000 | 0x20000) == 0  # CLONE_NEWPID and CLONE_NEWNS
if not os.fork():
    assert libc.mount(None, b"/", None, ctypes.c_ulong(0x44000), None) == 0  # MS_REC and MS_PRIVATE
    assert libc.mount(b"proc", b"/proc", b"proc", ctypes.c_ulong(0), None) == 0
    print(sample_own_faults(), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.needs("host")
@pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to change users and namespaces")
def test_a_child_with_other_privileges_or_namespaces_gets_its_own_answers():
    done = subprocess.run([sys.executable, "-c", AFTER_A_FIRST], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["refused", "[1, 1, 1]"], done.stderr
