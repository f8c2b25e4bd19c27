"""From names to addresses."""

import os
import re
import shutil
from pathlib import Path

import pytest

from pyperfbpf.symbols.search.linking import program_files
from pyperfbpf.symbols.search.lookup import find_symbols, symbol_names
from pyperfbpf.symbols.search.matching import path_matcher, readable_names
from tests.support import workload
from tests.symbols.places import places, plugin, run
from tests.symbols.test_peers import binary_at


def loaded_by(program, env):
    paths = re.findall(r"(/\S+) \(0x", run("ldd", program, env=env))
    return {os.path.realpath(path) for path in [program, *paths]}


@pytest.mark.parametrize("program", ["/usr/bin/python3", "/usr/bin/perf"])
def test_libraries_agree_with_ldd(program):
    found = program_files(program, {})
    assert found[0] == os.path.realpath(program) and set(found) == loaded_by(program, {})


@pytest.mark.parametrize(("tags", "winner"), [("--enable-new-dtags", "env"), ("--disable-new-dtags", "lib")])
def test_search_paths(tmp_path, tags, winner):
    for folder in ("lib", "env"):
        (tmp_path / folder).mkdir()
        shutil.copy(plugin("alpha"), tmp_path / folder / "libalpha.so")
    (tmp_path / "app.c").write_text("void enter(); int main() { enter(); }")
    run("gcc", "app.c", "-oapp", "-Llib", "-lalpha", f"-Wl,-rpath,$ORIGIN/lib,{tags}", cwd=tmp_path)
    env = {"LD_LIBRARY_PATH": str(tmp_path / "env"), "LD_PRELOAD": plugin("omega")}
    found = program_files(str(tmp_path / "app"), env)
    assert str(tmp_path / winner / "libalpha.so") in found and set(found) == loaded_by(tmp_path / "app", env)


@pytest.mark.parametrize("line", ["#!/usr/bin/python3 -u", "#! /usr/bin/env -S python3 -u\r"])
def test_a_script_stands_for_its_interpreter(tmp_path, line):
    (tmp_path / "script").write_text(line + "\n")
    assert program_files(str(tmp_path / "script"), {"PATH": "/usr/bin"}) == program_files(
        "/usr/bin/python3", {}
    )


@pytest.mark.parametrize("flags", [(), ("-no-pie",)])
def test_symbols_agree_with_nm(flags):
    program = places(*flags)
    listed = {
        w[3]: (int(w[0], 16), int(w[1], 16))
        for w in map(str.split, run("nm", "-S", program).splitlines())
        if w[3:]
    }
    (function,), (variable,) = find_symbols("parse_*", [program]), find_symbols("tabl[a-e]", [program])
    assert (function.address, function.size, function.is_function) == (*listed["parse_header"], True)
    assert (variable.address, variable.size, variable.in_bss) == (*listed["table"], True)
    assert f"<parse_header> (File Offset: {function.offset:#x})" in run("objdump", "-dF", program)


def test_an_import_is_not_a_definition():
    paths = program_files(places(), {})
    assert {Path(symbol.path).name for symbol in find_symbols("qsort", paths)} == {"libc.so.6"}
    assert [symbol.path for symbol in find_symbols("qsort@plt", paths)] == [places()]


def test_what_is_not_elf_has_no_symbols(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert symbol_names([__file__, str(tmp_path), str(tmp_path / "pipe"), "/nonexistent", "a\0b"]) == []


def test_every_demangled_name_finds_itself():
    (library,) = (
        path for path in program_files(workload("shapes.cc", "-Wl,--no-as-needed"), {}) if "stdc++" in path
    )
    names = sorted(readable_names(binary_at(library).symbols))
    assert len(names) > 1000
    assert [name for name in names[::60] if not find_symbols(name, [library])] == []


def test_path_globs(tmp_path):
    (tmp_path / "link").symlink_to("real")
    assert path_matcher("libssl*")("/usr/lib/libssl.so.3 (deleted)")
    assert not path_matcher("lib")("/usr/lib/libssl.so.3")
    assert path_matcher(f"{tmp_path}/link/*.so")(f"{tmp_path}/real/a.so")
