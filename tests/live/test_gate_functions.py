"""Gates on functions. The workloads print which pages they touch inside, and which outside."""

import os
import shutil
import subprocess
import sys

import pytest

import pyperfbpf as pb
from tests.faults import run_python
from tests.support import ROOT, workload

BASE, STRIDE, PAGES = 0x200000000000, 65536, 8192
OPTIONS = {"period": 1, "where": f"addr in {BASE}..{BASE + PAGES * STRIDE}", "fields": ["addr"]}


def gated(*flags):
    return workload("gated.c", "-O2", *flags)


def pages(recording):
    return sorted((address - BASE) // STRIDE for address in recording["addr"].tolist())


def said(text, side):
    return sorted(int(line.split()[1]) for line in text.splitlines() if line.startswith(f"{side} "))


@pytest.fixture
def check(tmp_path):
    def check(gate, argv, count):
        with open(tmp_path / "out", "w") as out:
            recording = pb.record("page-faults", pb.Command(argv, stdout=out), gate=gate, **OPTIONS)
        text, stats = (tmp_path / "out").read_text(), recording.stats
        assert recording.returncode == 0
        assert len(said(text, "in")) == count
        assert pages(recording) == said(text, "in")
        assert stats.gated >= len(said(text, "out")) > 0
        assert stats.seen == stats.kept + stats.filtered + stats.gated

    return check


@pytest.mark.parametrize(
    ("scenario", "count"),
    [
        ("plain", 5),
        ("threads", 44),
        ("recursion", 2000),
        pytest.param("longjmp", 5, marks=pytest.mark.kernel),
        ("thread-exit", 3),
        pytest.param("fork", 3, marks=pytest.mark.kernel),
    ],
)
def test_inside_is_exact(check, scenario, count):
    check(pb.Gate.inside("handle"), [gated(), scenario], count)


def test_exec_closes_the_gate(check):
    check(pb.Gate.inside("handle"), [gated(), "exec"], 4)


@pytest.mark.parametrize("flags", [("-D_FORTIFY_SOURCE=2", "-Wno-unused-result"), ("-static",)], ids=str)
def test_other_longjmps(check, flags):
    check(pb.Gate.inside("handle"), [gated(*flags), "longjmp"], 5)


@pytest.mark.parametrize(
    "flags", [pytest.param((), marks=pytest.mark.kernel), ("-static-libgcc", "-static-libstdc++")], ids=str
)
def test_exceptions_pass_through(check, flags):
    check(pb.Gate.inside("server::handle"), [workload("gated_throw.cc", "-O2", *flags)], 21)


@pytest.mark.kernel
def test_tail_calls(check):
    check(pb.Gate.inside("tail_*"), [gated(), "tail"], 4 if os.uname().machine == "x86_64" else 3)


def test_a_return_from_a_cold_part(check):
    check(pb.Gate.inside("with_cold_part*"), [gated(), "cold"], 3)


def test_a_stripped_program(check):
    check(
        pb.Gate.inside("tail_*"),
        [gated("-s", "-rdynamic"), "tail"],
        4 if os.uname().machine == "x86_64" else 3,
    )


def test_between_nests_and_saturates(check):
    check(pb.Gate.between("begin", "end"), [gated(), "between"], 3)


def test_a_commands_children(check):
    check(pb.Gate.inside("handle", binary=gated()), ["sh", "-c", '"$0" plain; exit', gated()], 5)


def test_a_function_in_a_library(tmp_path):
    library = workload("gated.c", "-O2", "-shared", "-fPIC", "-Dmain=gated_main")
    script = "import ctypes as c, sys; c.CDLL(sys.argv[1]).gated_main(2, (c.c_char_p * 2)(b'', b'plain'))"
    with open(tmp_path / "out", "w") as out:
        command = pb.Command([sys.executable, "-S", "-c", script, library], stdout=out)
        recording = pb.record("page-faults", command, gate=pb.Gate.inside("handle", library), **OPTIONS)
    assert pages(recording) == said((tmp_path / "out").read_text(), "in") == [1, 2, 3, 5, 6]


class Paused(subprocess.Popen):
    def __init__(self, program):
        super().__init__([program, "pause"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.wait_for_pause()

    def wait_for_pause(self):
        while self.stdout.readline() not in (b"paused\n", b""):
            pass

    def step(self):
        self.stdin.write(b"x")
        self.wait_for_pause()


def test_a_call_that_ends_between_two_profilers_leaves_nothing_open():
    gate = pb.Gate.inside("handle")
    with Paused(gated()) as process:
        with pb.Profiler("page-faults", pb.Process(process.pid), gate=gate, **OPTIONS) as first:
            process.step()
        process.step()
        with pb.Profiler("page-faults", pb.Process(process.pid), gate=gate, **OPTIONS) as second:
            process.step()
    assert pages(first.recording()) == [0]
    assert pages(second.recording()) == [3, 4, 5]


def test_two_profilers_share_a_gate():
    gate = pb.Gate.inside("handle")
    with (
        Paused(gated()) as process,
        pb.Profiler("page-faults", pb.Process(process.pid), gate=gate, **OPTIONS) as long,
    ):
        with pb.Profiler("page-faults", pb.Process(process.pid), gate=gate, **OPTIONS) as short:
            process.step()
        process.step()
        process.step()
    assert pages(short.recording()) == [0]
    assert pages(long.recording()) == [0, 1, 3, 4, 5]


def test_a_forked_childs_exit_leaves_the_gate_open():
    script = """
        import os
        from tests.live.test_gate_functions import OPTIONS, Paused, gated, pages

        def main(process):
            target, gate = pb.Process(process.pid), pb.Gate.inside("handle")
            with pb.Profiler("page-faults", target, gate=gate, **OPTIONS) as profiler:
                for _ in range(3):
                    process.step()
                    if not os.fork():
                        sys.exit()
                    os.wait()
            return pages(profiler.recording())

        print(main(Paused(gated())))
    """
    assert run_python(script) == "[0, 1, 3, 4, 5]"


def test_a_deleted_program_can_be_gated(tmp_path):
    with Paused(shutil.copy(gated(), tmp_path)) as process:
        os.unlink(process.args[0])
        target, gate = pb.Process(process.pid), pb.Gate.inside("handle")
        with pb.Profiler("page-faults", target, gate=gate, **OPTIONS) as profiler:
            for _ in range(3):
                process.step()
    assert pages(profiler.recording()) == [0, 1, 3, 4, 5]


def test_no_breakpoint_outlives_a_killed_profiler():
    def code(pid):
        with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", 0) as memory:
            start, end = (int(n, 16) for n in next(m for m in maps if " r-xp " in m).split()[0].split("-"))
            return os.pread(memory.fileno(), end - start, start)

    script = """if True:
        import os, sys, pyperfbpf as pb
        with pb.Profiler("page-faults", pb.Process(int(sys.argv[1])), gate=pb.Gate.inside("handle")):
            if not os.fork():  # and this child lives on
                print(flush=True)
            sys.stdin.read()
            os._exit(0)
    """
    with Paused(gated()) as process:
        before = code(process.pid)
        argv = [sys.executable, "-c", script, str(process.pid)]
        with subprocess.Popen(argv, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as profiler:
            profiler.stdout.readline()
            assert code(process.pid) != before
            profiler.kill()
            profiler.wait()
            assert code(process.pid) == before
        process.kill()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["handel"], "no function `handel`.*Did you mean `handle`"),
        (["next_page"], "not a function"),
        (["strlen"], "indirect function"),
        (["*"], "we probe at most 64"),
        (["handle", "/no/such/file"], "neither a file nor"),
        (["handle", __file__], "cannot read the code.*ELF"),
    ],
)
def test_a_bad_function_is_explained_before_the_command_runs(arguments, message, tmp_path):
    with open(tmp_path / "out", "w") as out, pytest.raises(pb.TargetError, match=message):
        pb.record("page-faults", pb.Command([gated(), "plain"], stdout=out), gate=pb.Gate.inside(*arguments))
    assert not (tmp_path / "out").read_text()


def test_between_one_function_and_itself_is_refused():
    with pytest.raises(pb.Error, match="same code"):
        pb.record("page-faults", pb.Command([gated(), "plain"]), gate=pb.Gate.between("begin", "beg*"))
