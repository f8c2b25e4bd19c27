"""Python stacks against `traceback`, at page faults that the target provokes."""

import os
import subprocess
import sys

import pytest

import pyperfbpf as pb
from pyperfbpf.errors import Notice
from tests.python.interpreters import (
    DEBIAN,
    PROVOKE,
    SCENES,
    VERSIONS,
    ask,
    assert_same,
    places,
    provoke,
    python,
    reported,
    stacks_at,
)
from tests.support import workload

host = pytest.mark.needs("host")


@pytest.mark.kernel
def test_stacks_equal_the_traceback_on_this_kernel(tmp_path):
    scenes = ["calls", "generators", "unicode", "without_gil", "fork"]
    assert_same(*provoke(tmp_path, [sys.executable, "-S"], scenes))


@pytest.mark.kernel
@pytest.mark.needs("x86_64")
def test_published_layouts_are_read_on_this_kernel(tmp_path):
    assert_same(*provoke(tmp_path, [python("3.14t"), "-S"], ["generators", "without_gil"]))


@host
@pytest.mark.parametrize("version", VERSIONS + DEBIAN)
def test_stacks_equal_the_traceback(tmp_path, version):
    recording, expected = provoke(tmp_path, [python(version)], SCENES)
    assert_same(recording, expected)
    assert max(map(len, expected.values())) > 900
    assert len({pid for pid, _ in expected}) == 2


@host
def test_a_stack_beyond_the_limit_says_so(tmp_path):
    recording, expected = provoke(tmp_path, [python("3.15")], ["too_deep"])
    [(fault, stack)] = stacks_at(recording, expected).items()
    assert places(stack[:-1]) == expected[fault][:1024]
    assert stack[-1].symbol == "[truncated]"


@host
@pytest.mark.parametrize("version", ["3.10", "3.12", "3.15"])
def test_a_short_command_has_frames_from_its_first_line(version):
    """The shell hides which interpreter is coming, and no earlier sample has been kept."""
    command = pb.Command(["sh", "-c", f"exec {python(version)} -I -S -c 'b\"x\" * (1 << 22)' "])
    for where in (None, "stack has python('<module>', '<string>')"):
        recording = pb.record("page-faults", command, period=1, stacks="python", where=where)
        first_line = [s for s in recording["stack"] if places(s) == [("<module>", "<string>", 1)]]
        assert first_line


@host
@pytest.mark.parametrize(("first", "second"), [("3.11", "3.15"), ("3.12", "3.12")])
def test_names_are_right_after_exec(tmp_path, first, second):
    env = {**os.environ, "NEXT_PYTHON": python(second)}
    recording, expected = provoke(tmp_path, [python(first)], ["replace"], env)
    assert len(expected) == 2
    assert_same(recording, expected)


@host
@pytest.mark.parametrize(("version", "keys"), [("3.10", 40), ("3.12", 40), ("3.14", 0)])
def test_an_interpreter_that_another_program_loads(tmp_path, version, keys):
    """With dlopen or many pthread keys, the pointer to a thread's state is far from the thread's own record."""
    prefix = ask(python(version), "import json, sys; print(json.dumps(sys.prefix))")
    launcher = [workload("embed.c"), f"{prefix}/lib/libpython{version}.so", str(keys)]
    assert_same(*provoke(tmp_path, launcher, ["calls", "without_gil"], {"PYTHONHOME": prefix}))


@host
def test_a_venv_in_a_container(tmp_path):
    """The interpreter's path exists only in its own mount namespace, and its ids are of another pid namespace."""
    inside, real = tmp_path / "inside", os.path.realpath(python("3.13"))
    inside.mkdir()
    script = f"mount -t tmpfs none {inside} && {real} -m venv --copies --without-pip {inside}"
    script += f' && exec {inside}/bin/python "$@"'
    env = {**os.environ, "LD_LIBRARY_PATH": os.path.dirname(real) + "/../lib"}
    launcher = ["unshare", "--mount", "--pid", "--fork", "sh", "-c", script, "sh"]
    recording, expected = provoke(tmp_path, launcher, ["generators"], env)
    by_address = dict(zip(recording["addr"].tolist(), recording["stack"], strict=True))
    assert {pid for pid, _ in expected} == {1}
    assert all(places(by_address[address]) == frames for (_, address), frames in expected.items())


@host
def test_a_running_process(tmp_path):
    report = tmp_path / "report.json"
    argv = [python("3.10"), PROVOKE, report, "wait", "calls", "without_gil"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pb.Profiler(
            "page-faults", pb.Process(process.pid), period=1, stacks="python", fields=["addr"]
        ) as profiler:
            process.communicate(b"\n")
    assert_same(profiler.recording(), reported(report))


@host
def test_our_own_process_and_another_event():
    def spin():
        return sum(range(3_000_000))

    with pb.Profiler("cpu-clock", frequency=999, stacks="python") as profiler:
        spin()
    leaves = [stack[0] for stack in profiler.recording()["stack"] if (stack[0].symbol or "").endswith("spin")]
    assert leaves
    address, _, module, file, line = leaves[-1]
    assert (address, module, file, leaves[-1].kind) == (0, "[python]", __file__, "python")
    assert line - spin.__code__.co_firstlineno in (0, 1)


@host
def test_a_thread_without_python_has_its_native_frames():
    recording = pb.record(
        "cpu-clock", pb.Command([workload("burn.c"), "100"]), frequency=999, stacks="python"
    )
    assert {frame.kind for stack in recording["stack"] for frame in stack} <= {"native", "kernel"}
    assert any(frame.symbol == "main" for stack in recording["stack"] for frame in stack)


@host
def test_a_version_that_we_do_not_know_gives_native_frames_and_a_notice():
    command = pb.Command([python("3.9"), "-c", "import json"])
    with pytest.warns(Notice, match=r"python3\.9 is not one of CPython 3\.10 to 3\.15"):
        recording = pb.record("page-faults", command, period=1, stacks="python")
    assert {frame.kind for stack in recording["stack"] for frame in stack} <= {"native", "kernel"}
    assert any(len(stack) > 1 for stack in recording["stack"])
