"""Watchpoints and gates find their symbol after the main thread has exited, and whatever the program's path."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

import pyperfbpf as pb
from tests.faults import release
from tests.support import workload

HOST = pytest.mark.needs("host")
AWKWARD = " new\nline\rback\\012slash:\udcff*[x] (deleted)"


def watch(target):
    return pb.Profiler(pb.Watchpoint("counter"), target)


def inside(target):
    """Each call takes one fault."""
    return pb.Profiler(
        "page-faults", target, period=1, gate=pb.Gate.inside("step"), where="ip in symbol('step')"
    )


def attached(sample, program, *words, then=lambda process: None):
    with subprocess.Popen([program, "wait", *words], stdin=-1, stdout=-1, bufsize=0) as process:
        process.stdout.readline()
        then(process)
        with sample(pb.Process(process.pid)) as profiler:
            release(process)
            process.wait()
    return profiler.recording().top("symbol", weight=None)


def await_zombie(process):
    while b") Z " not in Path(f"/proc/{process.pid}/stat").read_bytes():
        time.sleep(0.01)


def copied(tmp_path, name):
    (tmp_path / name).mkdir()
    return shutil.copy(workload("stepper.c"), tmp_path / name / name)


@pytest.mark.kernel
@pytest.mark.parametrize("sample", [watch, inside])
def test_the_main_thread_has_exited(sample):
    assert attached(sample, workload("stepper.c"), "leave", then=await_zombie) == [("step", 5)]


@HOST
@pytest.mark.parametrize("sample", [watch, inside])
def test_the_main_thread_has_exited_and_the_program_is_deleted(sample, tmp_path):
    program = copied(tmp_path, "program")
    found = attached(
        sample, program, "leave", then=lambda process: (await_zombie(process), os.unlink(program))
    )
    assert found == [("step", 5)]


@HOST
@pytest.mark.parametrize("sample", [watch, inside])
def test_any_path_of_a_process(sample, tmp_path):
    assert attached(sample, copied(tmp_path, AWKWARD)) == [("step", 5)]


@HOST
@pytest.mark.parametrize("sample", [watch, inside])
def test_any_path_of_a_command(sample, tmp_path):
    copied(tmp_path, AWKWARD)
    with sample(pb.Command([AWKWARD], env={"PATH": "."}, cwd=tmp_path / AWKWARD)) as profiler:
        pass
    assert profiler.recording().where("user").top("symbol", weight=None)[0] == ("step", 5)
