"""A probe in the middle of an instruction would corrupt the target, so objdump checks where we put them."""

import re
import subprocess

import pytest

from pyperfbpf.live.gates.exits import JUMPERS, UNWINDERS, exits, landings
from pyperfbpf.live.gates.machine_code import MachineCode
from pyperfbpf.symbols.binaries.elf import Elf


def run(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


def library(name):
    return run("gcc", f"-print-file-name={name}").strip()


def functions(path):
    rows = re.findall(r"(?m)^(\w+) (\w+) [TW] (\w+)", run("nm", "-DS", "--defined-only", path))
    return {name: range(int(start, 16), int(start, 16) + int(size, 16)) for start, size, name in rows}


def listing(path):
    rows = re.findall(r"(?m)^ +(\w+):\t(.*)", run("objdump", "-d", "--no-show-raw-insn", path))
    return {int(address, 16): text for address, text in rows}


def test_exits_are_instructions_and_include_every_return():
    path = library("libgcc_s.so.1")
    instructions = listing(path)
    with open(path, "rb") as file:
        code = MachineCode(Elf(file.fileno()), path)
        assert len(functions(path)) > 100
        for name, extent in functions(path).items():
            found = exits(code, extent)
            returns = {a for a in extent if re.match(r"(repz )?ret", instructions.get(a, ""))}
            assert returns <= found <= instructions.keys(), name


@pytest.mark.parametrize(
    ("name", "jumpers", "depth"), [("libc.so.6", JUMPERS, 2), ("libgcc_s.so.1", UNWINDERS, 0)]
)
def test_each_way_to_unwind_has_a_landing(name, jumpers, depth):
    path = library(name)
    known = functions(path)
    with open(path, "rb") as file:
        code = MachineCode(Elf(file.fileno()), path)
        for jumper in jumpers:
            found = landings(code, [known[jumper].start], depth)
            assert found, jumper
            for address in found:
                text = run(
                    "objdump", "-d", f"--start-address={address}", f"--stop-address={address + 4}", path
                )
                assert re.search(rf"{address:x}:\t.*\t(ret|jmp +\*|br\t)", text)
