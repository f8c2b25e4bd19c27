"""Debug data is read in each form that toolchains write, or else a notice says why not."""

import os
import shutil
import warnings

import pytest

from pyperfbpf.errors import Notice
from tests import packages
from tests.support import ROOT
from tests.symbols.places import IN_ARENA, functions, only_stack, places, record, run

INLINED = ("innermost", "middle", "outer")


def test_sections_compressed_with_zstd():
    program = places("-Wl,--compress-debug-sections=zstd")
    assert "ZSTD" in run("readelf", "-t", program)
    samples = record(program, 3, "inline", stacks=True)
    assert only_stack(samples)[:3] == INLINED
    assert next(iter(samples)).stack[0].file.endswith("places.c")


def test_damaged_zstd_gives_a_notice(tmp_path):
    program = shutil.copy(places("-Wl,--compress-debug-sections=zstd"), tmp_path / "app")
    program.write_bytes(program.read_bytes().replace(b"\x28\xb5\x2f\xfd", b"junk"))
    with pytest.warns(Notice, match="cannot read the debug data of .*app"):
        assert only_stack(record(program, 3, "inline", stacks=True))[0] == "outer"


@pytest.mark.parametrize("packed", [False, True], ids=["gone", "dwp"])
def test_split_dwarf_is_read_or_gives_one_notice(tmp_path, packed):
    source = ROOT / "tests/workloads/places.c"
    run("gcc", "-O1", "-gdwarf-4", "-gsplit-dwarf", "-c", source, "-o", "app.o", cwd=tmp_path)
    run("gcc", "app.o", "-o", "app", cwd=tmp_path)
    assert only_stack(record(tmp_path / "app", 3, "inline", stacks=True))[:3] == INLINED
    if packed:
        run("dwp", "-e", "app", "-o", "app.dwp", cwd=tmp_path)
    (tmp_path / "app.dwo").unlink()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        stack = only_stack(record(tmp_path / "app", 3, "inline", stacks=True))
    if not (packed and stack[:3] == INLINED):  # libdw reads a .dwp from 0.191 on
        assert stack[0] == "outer"
        assert [(".dwp" if packed else "is gone") in str(warning.message) for warning in said] == [True]


@pytest.mark.parametrize(
    ("release", "flags"),
    [
        (None, ["-ldflags=-s -w"]),
        (None, ["-buildmode=pie", "-ldflags=-s -w"]),
        (None, ["-buildmode=pie", "-ldflags=-s -w -linkmode=external"]),
        ("go-nocgo=1.17", ["-ldflags=-s -w"]),
        ("go-nocgo=1.26", ["-ldflags=-s -w"]),
    ],
    ids=str,
)
def test_a_stripped_go_program(tmp_path, release, flags):
    go = packages.conda(release) / "bin/go" if release else "go"
    environment = {"GOCACHE": str(ROOT / "build/go-cache"), "GO111MODULE": "off", **os.environ}
    run(go, "build", *flags, "-o", tmp_path / "app", ROOT / "tests/workloads/toucher.go", env=environment)
    assert ".symtab" not in run("readelf", "-S", tmp_path / "app")
    samples = record(tmp_path / "app", stacks=True)
    assert functions(samples) == {"main.toucher": 100}
    assert "runtime.main" in only_stack(samples)
    assert len(record(tmp_path / "app", where=f"ip in symbol('main.toucher'), {IN_ARENA}")) == 100
