import re
import subprocess

from pyperfbpf.bpf.object import BpfObject
from tests.bpf.objects import from_text
from tests.support import ROOT

PAGE = ROOT / "docs/header.md"


def test_the_reference_names_every_public_function():
    headers = "".join(path.read_text() for path in (ROOT / "pyperfbpf/include").rglob("*.h"))
    public = set(re.findall(r"(?m)^static __always_inline .*?\b(ppb_[a-z]\w*)\(", headers))
    assert len(public) > 30 and public - set(re.findall(r"ppb_\w+", PAGE.read_text())) == set()


def test_the_verifier_accepts_the_references_programs():
    first, second = re.findall(r"(?s)```c\n(.*?)```", PAGE.read_text())
    with BpfObject(from_text(first)) as one, BpfObject(from_text(second)) as other:
        assert [*one.programs, *other.programs] == ["dram_loads", "slow_loads"]


def test_the_header_stands_beside_a_vmlinux_h():
    dump = ["bpftool", "btf", "dump", "file", "/sys/kernel/btf/vmlinux", "format", "c"]
    program = re.findall(r"(?s)```c\n(.*?)```", PAGE.read_text())[0]
    with BpfObject(from_text(subprocess.check_output(dump, text=True) + program, "-w")) as bpf:
        assert list(bpf.programs) == ["dram_loads"]
