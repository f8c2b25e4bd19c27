import os
import subprocess
import sys

import pytest

from pyperfbpf.bpf.object import BpfObject
from pyperfbpf.build import compile_bpf
from pyperfbpf.errors import BpfError, UsageError
from tests.bpf.objects import run
from tests.support import ROOT

SOURCE = """#include <pyperfbpf.h>
char LICENSE[] SEC("license") = "Dual MIT/GPL";
SEC("raw_tp") int run(void) { return ANSWER; }
"""


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "a b.bpf.c"
    path.write_text(SOURCE)
    return path


def test_the_object_lands_beside_its_source_without_dwarf(source):
    built = compile_bpf(source, flags=["-DANSWER=42"])
    assert sorted(path.name for path in source.parent.iterdir()) == ["a b.bpf.c", "a b.bpf.o"]
    assert b".debug_info" not in built.read_bytes()
    with BpfObject(built) as bpf:
        assert run(bpf) == 42 and list(bpf.maps) == list(bpf.globals) == []


def test_errors_come_through_whole_and_spare_the_older_object(source):
    built = compile_bpf(source, flags=["-DANSWER=1"])
    before = built.read_bytes()
    source.write_text(SOURCE + "int other(void) { return second_mistake; }\n")
    with pytest.raises(BpfError) as caught:
        compile_bpf(source)
    for part in ("a b.bpf.c:3:38: error", "return ANSWER;", "^", "second_mistake", "2 errors generated"):
        assert part in str(caught.value) and part in caught.value.log
    assert built.read_bytes() == before and len(list(source.parent.iterdir())) == 2


def test_warnings_are_shown(source, capsys):
    compile_bpf(source, flags=["-DANSWER=({ int spare; 0; })"])
    assert "unused variable 'spare'" in capsys.readouterr().err


def test_bad_paths(source):
    for arguments, message in [
        ((source.with_name("absent.c"),), "no source file"),
        ((source, source), "cannot replace"),
        ((source, source.parent), "cannot replace"),
        ((source, source / "x.o"), "cannot write"),
    ]:
        with pytest.raises(UsageError, match=message):
            compile_bpf(*arguments)
    assert source.read_text() == SOURCE


def test_no_clang(source, monkeypatch):
    monkeypatch.setenv("PATH", str(source.parent))
    monkeypatch.delenv("CLANG", raising=False)
    with pytest.raises(BpfError, match="apt install clang\n"):
        compile_bpf(source)


def test_no_headers(source, monkeypatch):
    monkeypatch.setenv("CLANG", f"{os.environ.get('CLANG', 'clang')} -nostdlibinc")
    with pytest.raises(BpfError, match=r"apt install .*libbpf-dev"):
        compile_bpf(source)


def test_the_command(source):
    def build(*arguments):
        command = [sys.executable, "-m", "pyperfbpf", "build", source, *arguments]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    output = source.parent / "new/x.o"
    assert build("-o", output, "-DANSWER=7").returncode == 0
    with BpfObject(output) as bpf:
        assert run(bpf) == 7
    failed = build()
    assert failed.returncode == 1 and "'ANSWER'" in failed.stderr and "Traceback" not in failed.stderr
