"""Names are right for the time of the sample."""

import os
import shutil
import time
from pathlib import Path

import pytest

from pyperfbpf.perf.sideband import Fork, Mmap
from pyperfbpf.symbols.runtimes import jit, jit_map
from tests.fields.stores import samples_of
from tests.support import ROOT, workload
from tests.symbols.places import functions, only_stack, places, plugin, record, reloaded, run, stacks


def line_of(mark):
    lines = (ROOT / "tests/workloads/places.c").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if f"line: {mark}" in line)


@pytest.mark.parametrize("flags", [(), ("-no-pie",)])
def test_functions_of_a_program_that_has_exited(recorder, flags):
    samples = recorder(places(*flags), 30, "parse", 12, "render")
    assert functions(samples) == {"parse_header": 30, "render": 12}
    assert samples.top("module", weight=None) == [(places(*flags), 42)]


def test_inlined_frames_have_the_lines_of_their_calls(recorder):
    samples = recorder(places(), 3, "inline", stacks=True)
    source = str(ROOT / "tests/workloads/places.c")
    assert len(samples) == 3
    for row in samples:
        seen = [(frame.symbol, os.path.basename(frame.file), frame.line) for frame in row.stack[:3]]
        assert seen == [
            (name, os.path.basename(source), line_of(name)) for name in ("innermost", "middle", "outer")
        ]
        assert {frame.address for frame in row.stack[:3]} == {row.ip}
    assert functions(samples) == {"outer": 3}


@pytest.mark.parametrize("flag", ["-gdwarf-3", "-gdwarf-4", "-gdwarf-5", "-gdwarf64", "-gz", "-gz=zlib-gnu"])
def test_lines_of_discarded_functions_do_not_cover_real_code(flag):
    program = workload("discarded.c", "-O0", "-pie", "-ffunction-sections", "-Wl,--gc-sections", flag)
    source = (ROOT / "tests/workloads/discarded.c").read_text().splitlines()
    lines = [number for number, line in enumerate(source, 1) if "4096] = 1" in line]
    assert [row.stack[0].line for row in record(program, stacks=True)] == lines


def test_across_fork_and_exec_to_the_same_addresses(recorder):
    first, second = places("-no-pie"), places("-no-pie", "-DPARSE=parse_footer")
    samples = recorder(first, 5, "parse", "fork", 7, "parse", "exec", second, 11, "parse")
    assert functions(samples) == {"parse_header": 5 + 2 * 7, "parse_footer": 2 * 11}


def test_libraries_that_take_turns_at_one_address(recorder):
    alpha, omega = plugin("alpha"), plugin("omega")
    samples = recorder(places(), 5, "plugin", alpha, 7, "plugin", omega, 11, "plugin", alpha)
    assert functions(samples) == {"alpha": 16, "omega": 7}
    assert len(set(samples["ip"].tolist())) == 1


def test_a_thread_that_changes_cpu_after_dlopen(recorder):
    script = [word for name in ("alpha", "omega") * 5 for word in ("wander", plugin(name))]
    assert functions(recorder(places(), 3, *script)) == {"alpha": 15, "omega": 15}


def test_frame_pointer_stacks_and_their_limit(recorder):
    found = stacks(recorder(places(), 2, "deep", 40, 3, "deep", 200, stacks="fp"))
    (shallow, few), (deep, more) = found.items()
    assert (few, more) == (2, 3)
    # A leaf function without a frame of its own hides its caller.
    assert shallow[0] == "render" and shallow.count("descend") in (39, 40)
    assert "main" in shallow and "..." not in shallow
    assert deep == ("render", *["descend"] * 126, "...")


def test_vdso(recorder):
    samples = recorder(places(), 4, "vdso")
    assert samples.top("module", weight=None) == [("[vdso]", 4)]
    assert [name.endswith("clock_getres") for name in functions(samples)] == [True]


def test_kernel_frames_lead_to_user_frames(recorder):
    samples = recorder(places(), 4, "kernel", stacks=True)
    assert len(samples) == 4
    stack = only_stack(samples)
    assert 0 < stack.index("vfs_read") < stack.index("ksys_read") < len(stack) - 2
    modules = [frame.module for frame in next(iter(samples)).stack]
    assert modules[0] == "[kernel.kallsyms]" and any("libc" in (module or "") for module in modules)


def test_generated_code(recorder):
    samples = recorder(places(), 6, "jit", "js::a;b </script> é")
    try:
        assert functions(samples) == {"js::a;b </script> é": 6}
        assert len(samples.where("ip in symbol('js::*')")) == 6
    finally:
        Path(f"/tmp/perf-{samples['pid'][0]}.map").unlink()


def test_a_child_keeps_its_parents_generated_names_in_a_shortened_history(tmp_path):
    everything = record(places(), 1, "jit", "handler", "fork", 4, "jit-again")
    parent = everything["pid"][0]
    try:
        child = everything.where(f"pid != {parent}")
        for cut in child["time"][:2].tolist():
            child._history = child._history.successor(cut)
        for samples in (child, reloaded(child, tmp_path)):
            assert functions(samples) == {"handler": 4}
            assert len(samples.where("ip in symbol('handler')")) == 4
        assert run("perf", "script", "-i", tmp_path / "saved.data", "-F", "comm").split() == ["places"] * 4
    finally:
        Path(f"/tmp/perf-{parent}.map").unlink()


@pytest.mark.parametrize("age", [3600, -3600], ids=["earlier", "later"])
def test_the_map_of_another_process_with_the_same_id(recorder, age):
    samples = recorder(places(), 6, "jit", "other")
    path = Path(f"/tmp/perf-{samples['pid'][0]}.map")
    try:
        os.utime(path, (time.time() - age,) * 2)
        assert functions(samples) == {"[jit]": 6}
        samples._history = samples._history.successor(int(samples["time"][0]))
        assert functions(samples) == {"[jit]": 6}
    finally:
        path.unlink()


@pytest.mark.parametrize("name", ["a b;c", "new\nline", "é\udcff\x1b[31m", "x (deleted) y", "[heap]"])
def test_odd_paths(tmp_path, name):
    program = shutil.copy(places(), tmp_path / name)
    samples = record(program, 3, "parse")
    assert functions(samples) == {"parse_header": 3}
    assert samples.top("module", weight=None) == [(str(program), 3)]


def test_children_share_one_reading_of_their_parents_map(monkeypatch, tmp_path):
    children, parsed, spaces = range(2, 52), [], jit_map.Spaces
    (tmp_path / "1").write_text("1000 100 made\n")
    monkeypatch.setattr(jit, "map_path", lambda pid: str(tmp_path / str(pid)))
    monkeypatch.setattr(jit, "_still_runs", lambda history, pid: False)
    monkeypatch.setattr(jit_map, "Spaces", lambda lines: parsed.append(len(lines)) or spaces(lines))
    samples = samples_of({"pid": children, "ip": [0x1010] * len(children)})
    samples._history.add(
        [Mmap(1, 1, 1, 0x1000, 4096, 0, "//anon", 5), *(Fork(2, c, c, 1, 1) for c in children)]
    )
    assert samples.top("symbol", weight=None) == [("made", 50)]
    assert parsed == [1]
