"""When tables of unwinding rules are there, and what happens to stacks while they are not."""

import os
import re
import shutil
import subprocess
from collections import Counter

import pytest

import pyperfbpf as pb
from pyperfbpf.errors import Notice
from pyperfbpf.live.runtime import rule_tables, table_keeper, unwinding
from tests.live.whole_stacks import eventually, frames, library, names, tally
from tests.symbols.places import IN_ARENA, go_on, record, waiting

IN_PLUGIN = ("render", "enter", "use_plugin")
UNDER_MAIN = f"{IN_ARENA} and stack has symbol('main')"


@pytest.fixture
def loaded(monkeypatch):
    """How many times each inode number's table is loaded now, for all Profilers together."""
    tables, load, release = Counter(), rule_tables.RuleTables.load, rule_tables.RuleTables.release

    def noting_load(self, key, fd):
        tables[key.inode] += (done := load(self, key, fd))
        return done

    def noting_release(self, key):
        release(self, key)
        tables[key.inode] -= 1

    monkeypatch.setattr(rule_tables.RuleTables, "load", noting_load)
    monkeypatch.setattr(rule_tables.RuleTables, "release", noting_release)
    return lambda path: tables[os.stat(path).st_ino % 2**32]


@pytest.fixture
def no_late_tables(monkeypatch):
    monkeypatch.setattr(unwinding.Unwinding, "update", lambda self: None)


def profile(process, where=IN_ARENA):
    return pb.Profiler("page-faults", pb.Process(process.pid), period=1, where=where, stacks=True)


@pytest.mark.kernel
def test_a_command_has_its_tables_from_its_first_instruction(no_late_tables):
    samples = record(frames(), "alloca", where="user and not stack has 1..2")
    assert samples.stats.undecided == 0 and len(samples) > 20


@pytest.mark.kernel
def test_code_without_a_table_is_unwound_from_a_copy(no_late_tables):
    other = frames("-DANOTHER_FILE")
    steps = ["plugin", library(20_000), 2, "exec", other, "realigned", "deep", 300, "jit"]
    assert tally(record(frames(), *steps, stacks=True)) == {
        IN_PLUGIN: 2,
        ("render", "realigned"): 1,
        ("render", *["descend"] * 300): 1,
        ("render", None, "generate"): 1,
    }
    with pytest.warns(Notice, match="before its table for unwinding was loaded"):
        searched = record(frames(), "alloca", "plugin", library(20_000), 2, where=UNDER_MAIN)
    assert (len(searched), searched.stats.undecided) == (1, 2)


@pytest.mark.needs("host", "x86_64")
def test_a_copy_is_unwound_from_a_plt_stub(no_late_tables):
    other = frames("-DANOTHER_FILE", "-no-pie", "-fcf-protection=none")
    stub = re.search(r"(\w+) <strcmp@plt>:", subprocess.check_output(["objdump", "-d", other], text=True))[1]
    samples = pb.record(f"mem:0x{stub}:x", pb.Command([frames(), "exec", other, "alloca"]), stacks=True)
    assert set(tally(samples)) == {("strcmp@plt",)}


@pytest.mark.needs("host")
def test_a_stack_that_outgrows_the_copy_is_marked(no_late_tables):
    (stack,) = record(frames(), "plugin", library(40_000), 1, stacks=True)["stack"]
    assert names(stack) == ("render", "enter", "[truncated]")


@pytest.mark.kernel
def test_rules_of_code_that_is_gone_are_never_used(tmp_path, loaded):
    """One file is written over, and loaded again at the same address. Only the size of its frame changes."""
    path, versions = tmp_path / "plugin.so", [library(1000), library(2000)]
    use = ["plugin", path, 1, "wait"]
    with waiting(frames(), "wait", *use * 4) as process, profile(process) as profiler:
        for turn, version in enumerate(versions, 1):
            shutil.copyfile(version, path)
            os.utime(path, (1, 1))
            go_on(process)
            eventually(lambda turn=turn: loaded(path) == turn)
            go_on(process)
    stacks = list(profiler.recording()["stack"])
    assert len({stack[1].address for stack in stacks}) == 1
    # The names of a file that was written over are gone, and so are the rules to unwind its copy of a stack by.
    assert all(names(stack)[2:4] == ("use_plugin", "main") for stack in stacks[1:])


@pytest.mark.needs("host")
def test_a_file_that_is_unlinked_in_use_gets_its_table_back(tmp_path):
    program = shutil.copy(frames(), tmp_path)
    with waiting(program, *["wait", "alloca"] * 2000) as process:
        with profile(process, f"{IN_ARENA} and not stack has 1..2") as profiler:
            os.unlink(program)
            eventually(lambda: go_on(process) or profiler.stats.kept)
        process.kill()
    assert set(tally(profiler.recording())) == {("render", "with_alloca")}


@pytest.mark.needs("host")
def test_processes_share_a_table_until_the_last_is_gone(tmp_path, loaded, monkeypatch):
    monkeypatch.setattr(table_keeper, "SWEEP_SECONDS", 0.05)
    program = shutil.copy(frames(), tmp_path)
    with pb.Profiler("page-faults", period=1, where=IN_ARENA, stacks=True):
        with waiting(program, "wait", "wait") as first:
            with waiting(program, "wait"):
                eventually(lambda: loaded(program))
            witness = shutil.copy(frames(), tmp_path / "witness")
            with waiting(witness, "wait"):
                eventually(lambda: loaded(witness))
            eventually(lambda: not loaded(witness))
            assert loaded(program) == 1 and first.poll() is None
        eventually(lambda: not loaded(program))


@pytest.mark.needs("host")
def test_at_the_bound_stacks_are_copied_with_a_notice(monkeypatch):
    monkeypatch.setattr(rule_tables, "MOST_BYTES", 20 * 4096)
    with pytest.warns(Notice, match=r"no room for .*libc\.so"):
        samples = record(frames(), "alloca", stacks=True)
    assert tally(samples) == {("render", "with_alloca"): 1}


@pytest.mark.kernel
@pytest.mark.needs("guest")
def test_a_whole_machine_loads_only_the_tables_that_samples_need(loaded):
    idle, busy = frames("-DIDLE"), frames()
    with (
        waiting(idle, "wait"),
        pb.Profiler("page-faults", pb.System(), period=1, where=IN_ARENA, stacks=True) as profiler,
    ):
        subprocess.run([busy, "realigned"], check=True)
        with waiting(busy, "alloca", "wait"):
            eventually(lambda: loaded(busy))
        assert not loaded(idle)
    assert tally(profiler.recording()) == {("render", "realigned"): 1, ("render", "with_alloca"): 1}


@pytest.mark.needs("host")
@pytest.mark.parametrize("options", [{}, {"stacks": "fp", "where": UNDER_MAIN}, {"stacks": "dwarf"}])
def test_a_profiler_that_does_not_unwind_loads_none_of_it(monkeypatch, options):
    monkeypatch.delattr(unwinding.Unwinding, "_load")
    assert len(record(frames("-fno-omit-frame-pointer"), "alloca", **options)) == 1
