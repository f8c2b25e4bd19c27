"""`symbol()` and `mapping()` keep known counts, in the kernel and offline."""

import os
import shutil

import numpy as np
import pytest

import pyperfbpf as pb
from tests.support import workload
from tests.symbols.places import (
    IN_ARENA,
    functions,
    go_on,
    places,
    plugin,
    record,
    record_with_perf,
    reloaded,
    run,
    waiting,
)


def cases():
    alpha, omega = plugin("alpha"), plugin("omega")
    arena, written = f"{IN_ARENA} and", "ip in symbol('render') and"
    plugins = [5, "plugin", alpha, 7, "plugin", omega, 11, "plugin", alpha]
    return {
        "function": ([30, "parse", 12, "render"], f"{arena} ip in symbol('parse_*')", 30),
        "negated": ([30, "parse", 12, "render"], f"{arena} ip not in symbol('parse_*')", 12),
        "child": ([9, "fork", "parse", "render"], f"{arena} ip in symbol('render')", 18),
        "exec": ([9, "parse", "exec", places(), 4, "parse"], f"{arena} ip in symbol('parse_header')", 13),
        "variable": ([20, "table", "render"], f"{written} addr in symbol('table')", 20),
        "first brk": ([20, "heap", "render"], f"{written} addr in mapping('[heap]')", 20),
        "later brk": ([20, "heap", 5, "heap", "render"], f"{written} addr in mapping('[heap]')", 25),
        "child's brk": ([20, "fork", "heap", "render"], f"{written} addr in mapping('[heap]')", 40),
        "growing stack": ([200, "stack", 3, "render"], f"{written} addr in mapping('[stack]')", 200),
        "anonymous": ([20, "heap", "stack", 3, "render"], f"{written} addr in mapping('[anon]')", 3),
        "vdso": ([4, "vdso", "render"], f"{arena} ip in mapping('[vdso]')", 4),
        "later library": (plugins, f"{arena} ip in mapping('{alpha}')", 16),
        "its symbol": (plugins, f"{arena} ip in symbol('omega', '{omega}')", 7),
        "its variable": (
            [6, "plugin-table", alpha, "render"],
            f"addr in symbol('plugin_table', '{alpha}')",
            6,
        ),
        "caller": ([5, "deep", 9, 3, "render"], f"{arena} stack has symbol('descend')", 5),
        "calling library": ([*plugins, "render"], f"{arena} stack has mapping('{omega}')", 7),
        "kernel caller": ([4, "kernel", "render"], f"{arena} stack has symbol('vfs_read')", 4),
    }


NAMES = [
    *("function", "negated", "child", "exec", "variable", "first brk", "later brk", "child's brk"),
    *("growing stack", "anonymous", "vdso", "later library", "its symbol", "its variable", "caller"),
    *("calling library", "kernel caller"),
]


@pytest.mark.kernel
@pytest.mark.parametrize("name", NAMES)
def test_in_the_kernel(name):
    script, where, count = cases()[name]
    kept = record(places(), *script, where=where, stacks="stack has" in where)
    assert len(kept) == count
    assert len(kept.where(where)) == count


@pytest.mark.parametrize("name", NAMES)
def test_offline(name, tmp_path):
    script, where, count = cases()[name]
    assert len(record_with_perf(tmp_path / "perf.data", places(), *script, stacks=True, where=where)) == count


@pytest.mark.parametrize("flag", ["-no-pie", "-pie", "-static-pie"])
@pytest.mark.parametrize("prefix", [[], ["setarch", os.uname().machine, "-R"]], ids=["ASLR", "no ASLR"])
def test_the_first_brk_is_the_heap(flag, prefix):
    everything = record(*prefix, places(flag), 20, "heap", "render", where=None)
    assert len(everything.where("ip in symbol('render') and addr in mapping('[heap]')")) == 20


@pytest.mark.parametrize(
    ("where", "advice"),
    [
        ("ip in symbol('parse_heder')", "parse_header"),
        ("ip in symbol('malloc', 'libc.so.7')", "libc.so.6"),
        ("ip in symbol('render', 'libc*')", "no symbol in `libc"),
        ("ip in mapping('plaecs')", "`places`"),
        ("ip in mapping('[haep]')", "no mapping"),
    ],
)
def test_a_name_that_matches_nothing(where, advice):
    with pytest.raises(pb.FilterError, match=advice):
        record(places(), 1, "parse").where(where)


def test_indirect_functions(recorder):
    program = workload("indirect.c", "-fno-builtin")
    for name in ("fill", "memcpy", "strlen"):
        with pytest.raises(pb.FilterError, match=rf"(?s)`{name}` is an indirect function.*`__{name}_\*`"):
            recorder(program, where=f"ip in symbol('{name}')")
    for glob, count in (("fill*", 5), ("strnlen", 3)):
        assert len(recorder(program, where=f"{IN_ARENA} and ip in symbol('{glob}')")) == count


@pytest.mark.kernel
def test_a_library_replaced_and_loaded_again_at_the_same_path(tmp_path):
    path = shutil.copy(plugin("alpha"), tmp_path / "plugin.so")
    with (
        waiting(places(), "wait", 5, "plugin", path, "wait", 7, "plugin", path, "wait") as process,
        pb.Profiler("page-faults", pb.Process(process.pid), period=1, where=IN_ARENA) as profiler,
    ):
        go_on(process)
        first = profiler.read(10)
        assert functions(first) == {"alpha": 5}
        os.replace(shutil.copy(plugin("omega"), tmp_path / "new.so"), path)
        go_on(process)
    second = profiler.recording()
    assert set(first["ip"].tolist()) == set(second["ip"].tolist())
    assert [len(part.where("ip in symbol('alpha')")) for part in (first, second)] == [5, 0]
    assert [len(part.where("ip in symbol('omega')")) for part in (first, second)] == [0, 7]


def test_a_debug_file_in_place_of_its_binary(tmp_path):
    run("objcopy", "--only-keep-debug", places(), debug := tmp_path / "places.debug")
    with pytest.raises(pb.FilterError, match=r"(?s)is a debug file.*Name the program or library"):
        record(places(), 1, "render", where=f"ip in symbol('render', '{debug}')")
    with pytest.raises(pb.TargetError, match="no function `render`"):
        record(places(), 1, "render", gate=pb.Gate.inside("render", binary=str(debug)))


def test_what_cannot_be_known_is_neither_in_nor_out(tmp_path):
    library = shutil.copy(plugin("alpha"), tmp_path / "gone.so")
    samples = reloaded(record(places(), 5, "plugin", library, 3, "render", 2, "parse"), tmp_path)
    library.unlink()
    assert [len(samples.where(f"ip {test} symbol('render')")) for test in ("in", "not in")] == [3, 2]
    assert dict(samples.top("ip in symbol('render')", weight=None)) == {None: 5, 1: 3, 0: 2}

    # A process of which no record tells.
    stranger = np.where(np.arange(10) < 4, 2**22 + 1, samples["pid"]).astype(np.uint32)
    samples._store.arrays["pid"] = stranger
    assert [len(samples.where(f"ip {test} mapping('gone.so')")) for test in ("in", "not in")] == [1, 5]
