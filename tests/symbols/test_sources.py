"""A binary gives its own names or none, wherever it has gone since."""

import gc
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import pyperfbpf as pb
from pyperfbpf.fields.store import Machine
from pyperfbpf.symbols.history import procfs
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.search.lookup import find_symbols, process_files
from tests.support import ROOT
from tests.symbols.places import (
    IN_ARENA,
    PERF_RECORD,
    functions,
    go_on,
    places,
    plugin,
    record,
    record_with_perf,
    reloaded,
    run,
    tool,
    waiting,
)

BUILDS = pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)], ids=["build id", "no build id"])


def finish(process):
    with pb.Profiler("page-faults", pb.Process(process.pid), period=1, where=IN_ARENA) as profiler:
        process.stdin.close()
        assert process.wait() == 0
    return profiler.recording()


@BUILDS
def test_a_replaced_binary_keeps_its_names_in_a_live_recording(tmp_path, flags):
    program = shutil.copy(places(*flags), tmp_path / "app")
    samples = record(program, 5, "parse")
    os.replace(shutil.copy(places(*flags, "-DPARSE=impostor"), tmp_path / "new"), program)
    assert functions(samples) == {"parse_header": 5}
    assert functions(reloaded(samples, tmp_path)) == {"[app]": 5}


@BUILDS
def test_a_binary_written_over_in_place_has_no_names(recorder, tmp_path, flags):
    program = shutil.copy(places(*flags), tmp_path / "app")
    samples = recorder(program, 5, "parse")
    write_over(program, *flags)
    assert functions(samples) == {"[app]": 5}


def write_over(program, *flags):
    impostor = Path(places(*flags, "-DPARSE=impostor")).read_bytes()
    time.sleep(0.02)  # a tick of the clock that stamps files
    program.write_bytes(impostor)
    time.sleep(0.1)  # longer than the program ran


@pytest.mark.parametrize("attached", [False, True], ids=["command", "attached"])
def test_a_late_save_or_a_copy_does_not_vouch_for_a_newer_binary(tmp_path, attached):
    program = shutil.copy(places("-Wl,--build-id=none"), tmp_path / "app")
    if attached:
        with waiting(program, "wait", 5, "parse") as process:
            samples = finish(process)
    else:
        samples = record(program, 5, "parse")
    assert functions(reloaded(samples, tmp_path)) == {"parse_header": 5}
    write_over(program, "-Wl,--build-id=none")
    copy = pb.load(shutil.copyfile(tmp_path / "saved.data", tmp_path / "copy.data"))
    for loaded in (copy, reloaded(copy, tmp_path), reloaded(samples, tmp_path)):
        assert functions(loaded) == {"[app]": 5}


def test_a_saved_stream_with_a_clock_does_not_vouch_for_a_newer_binary(tmp_path):
    program = shutil.copy(places(), tmp_path / "app")
    options = ["-k", "mono", "-e", "page-faults", "-c1", "-d", "-o", "-"]
    stream = subprocess.check_output([*PERF_RECORD, *options, program, "5", "parse"])
    code = f"import pyperfbpf as pb; print(pb.load('-').where({IN_ARENA!r}).top('symbol'))"
    load = [sys.executable, "-Werror", "-c", code]
    assert subprocess.check_output(load, input=stream, cwd=ROOT) == b"[('parse_header', 5)]\n"
    write_over(program)
    assert subprocess.check_output(load, input=stream, cwd=ROOT) == b"[('[app]', 5)]\n"


@BUILDS
@pytest.mark.parametrize("how", ["cp", "mv"])
def test_a_binary_replaced_while_recording(recorder, tmp_path, flags, how):
    program = shutil.copy(places(*flags), tmp_path / "app")
    other = shutil.copy(places(*flags, "-DPARSE=impostor"), tmp_path / "new")
    # In perf's files, a rewrite shows only if it came later after the mapping than perf took to finish.
    script = (
        f"{program} 5 parse; sleep {3 if how == 'cp' else 0.5}; {how} {other} {program}; {program} 7 parse"
    )
    samples = recorder("sh", "-c", script)
    first, second = (samples.where(f"pid == {pid}") for pid in dict.fromkeys(samples["pid"].tolist()))
    assert functions(first) in ({"parse_header": 5}, {"[app]": 5})
    assert functions(second) in ({"impostor": 7}, {"[app]": 7})


@pytest.mark.kernel
def test_a_binary_deleted_before_we_attach(tmp_path):
    program = shutil.copy(places(), tmp_path / "app")
    with waiting(program, "wait", 5, "parse") as process:
        program.unlink()
        assert len(find_symbols("parse_header", process_files(process.pid))) == 1
        samples = finish(process)
    assert functions(samples) == {"parse_header": 5}
    assert samples.top("module", weight=None) == [(str(program), 5)]


def contained(folder, flags, steps):
    """Runs the program in namespaces of its own, at a path that outside them is another program."""
    decoy = shutil.copy(places(*flags, "-DPARSE=impostor"), folder / "app")
    script = f"exec 3<{places(*flags)}; mount -t tmpfs none /tmp; mkdir -p {folder}; cat <&3 >{decoy}; "
    script += f"chmod +x {decoy}; exec {decoy} {steps}"
    return waiting(tool("unshare"), "--mount", "--pid", "--fork", "sh", "-ec", script)


@BUILDS
def test_another_mount_and_pid_namespace(tmp_path, flags):
    """Outside, the same path is another program; and the JIT's map is in a /tmp that we cannot see."""
    with contained(tmp_path, flags, "3 jit generated wait 5 parse 4 jit generated") as outer:
        outer.pid, own = int(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text()), outer.pid
        assert [s.name for s in find_symbols("parse_h*", process_files(outer.pid))] == ["parse_header"]
        with pb.Profiler("page-faults", pb.Process(outer.pid), period=1, where=IN_ARENA) as profiler:
            outer.pid = own
            outer.stdin.close()
            assert outer.wait() == 0
    assert functions(profiler.recording()) == {"parse_header": 5, "generated": 4}


@BUILDS
def test_a_loaded_file_of_a_container_that_still_runs(tmp_path, flags):
    with contained(tmp_path, flags, "wait 5 parse 4 jit generated wait") as outer:
        pid = int(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text())
        with pb.Profiler("page-faults", pb.Process(pid), period=1, where=IN_ARENA) as profiler:
            go_on(outer)
        assert functions(reloaded(profiler.recording(), tmp_path)) == {"parse_header": 5, "generated": 4}
    assert functions(pb.load(tmp_path / "saved.data")) == {"[app]": 5, "[jit]": 4}


def test_stripped_libraries_go_by_their_own_names(tmp_path):
    for name in ("alpha", "omega"):
        run("strip", plugin(name), "-o", tmp_path / f"{name}.so")
    samples = record(places(), 5, "plugin", tmp_path / "alpha.so", 7, "plugin", tmp_path / "omega.so")
    assert functions(samples) == {"[alpha.so]": 5, "[omega.so]": 7}


def test_perfs_cache_supplies_a_binary_that_is_gone(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    program = shutil.copy(places(), tmp_path / "app")
    samples = record_with_perf(tmp_path / "perf.data", program, 5, "parse")
    subprocess.run([tool("perf"), "buildid-cache", "--add", program], check=True)
    program.unlink()
    assert functions(samples) == {"parse_header": 5}


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def test_pins_are_bounded_and_released_without_a_collection(tmp_path):
    copies = [shutil.copy(plugin("alpha"), tmp_path / f"{n}.so") for n in range(100)]
    script = [word for copy in copies for word in ("plugin", copy)]
    record(places(), 1, "parse")
    gc.collect()
    before, limits = descriptors(), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (before + 200, limits[1]))
    gc.disable()
    try:
        samples = record(places(), 1, *script)
        assert {row.stack[0].symbol for row in record(places(), 1, *script, stacks=True)} == {"alpha"}
        assert functions(samples) == {"alpha": 100}
        assert before < descriptors() <= before + (before + 200) // 4
        del samples
        assert descriptors() <= before
    finally:
        gc.enable()
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_snapshot_gets_build_ids():
    history = History(Machine(), live=True)
    with waiting(places(), "wait") as process:
        history.add(procfs.snapshot(process.pid))
    notes = subprocess.check_output([tool("readelf"), "-n", places()], text=True)
    (build_id,) = {r.build_id for r in history.records() if getattr(r, "path", "") == places()} - {b""}
    assert f"Build ID: {build_id.hex()}" in notes
    assert procfs.snapshot(process.pid) == []
