"""Names and lines agree with perf and binutils, on Debian's python3 and on C++ and Rust."""

import os
import random
import re
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.symbols.binaries.binary import Binary
from pyperfbpf.symbols.binaries.files import open_file
from pyperfbpf.symbols.search.lookup import kernel_symbols
from pyperfbpf.symbols.stacks.resolve import resolve_stacks
from tests.support import ROOT, workload
from tests.symbols.places import PERF_RECORD, only_stack, places, record, run, stacks, tool

PYTHON = "/usr/bin/python3"
WORK = "import json, re; [re.findall('[a-z]+', json.dumps(list(map(str, range(30000))))) for _ in range(12)]"


def binary_at(path):
    return Binary(partial(open_file, path), os.path.realpath(path))


def same_function(frame, symbol):
    """Of a kernel function's aliases perf takes the last, and we the plainest."""
    return frame.symbol == symbol or set(kernel_symbols(symbol)) & set(kernel_symbols(frame.symbol or ""))


@pytest.mark.parametrize("graph", ["fp", "dwarf"])
def test_stacks_agree_with_perf_script(tmp_path, graph):
    path = tmp_path / "perf.data"
    run(*PERF_RECORD, "-ecpu-clock", "-F999", "--call-graph", graph, "-o", path, PYTHON, "-c", WORK)
    text = run("perf", "script", "-i", path, "--no-inline", "-F", "ip,sym,dso")
    theirs = [re.findall(r"(?m)^\s*([0-9a-f]+) (.*) \((.*)\)$", block) for block in text.split("\n\n")[:-1]]
    samples = pb.load(path)
    ours = resolve_stacks(samples._store, samples._history, lines=False)
    assert len(theirs) == len(samples) > 20
    named, differing = 0, []
    for row, their_stack in zip(ours.ids, theirs, strict=True):
        for index, (_, symbol, module) in zip(ours.stacks.row(row), their_stack, strict=False):
            frame = ours.frames[index]
            if frame.symbol in ("_dl_call_fini", "_dl_fini"):
                break  # perf skips frames here, above destructors that have no unwinding rules
            if symbol != "[unknown]" and not symbol.endswith("@plt"):
                named += 1
                if frame.module != module or not same_function(frame, symbol.partition("@")[0]):
                    differing.append((frame, symbol, module))
    # perf names a return address itself, and we the call before it. They differ only at a function's start.
    assert named > 20
    unaligned = {symbol for frame, symbol, _ in differing if frame.address % 16}
    assert unaligned <= {"_dl_start_user"}  # which is written to start right after a call
    assert len(differing) < named / 10
    if graph == "dwarf":
        assert ours.stacks.lengths[ours.ids].sum() >= 0.98 * sum(len(stack) for stack in theirs) - len(theirs)


def addr2line(path, addresses):
    places = defaultdict(list)
    lines = iter(run("addr2line", "-afie", path, *map(hex, addresses)).splitlines())
    for line in lines:
        if line.startswith("0x"):
            address = int(line, 16)
        else:
            file, _, number = next(lines).split(" (")[0].rpartition(":")
            places[address].append((line, os.path.basename(file), int(number) if number.isdigit() else 0))
    return places


@pytest.mark.parametrize("path", [PYTHON, f"/usr/lib/{os.uname().machine}-linux-gnu/libc.so.6"])
def test_lines_and_inlines_agree_with_addr2line(path):
    binary, rng = binary_at(path), random.Random(1)
    entries = binary.symbols.entries[binary.symbols.entries["function"]]
    addresses = sorted({rng.randrange(entry[0], entry[1]) for entry in rng.sample(entries.tolist(), 300)})
    theirs = addr2line(path, addresses)
    ours = dict(zip(addresses, binary.source_lines(np.array(addresses, np.uint64), lines=True), strict=True))
    known = [address for address in addresses if theirs[address][0][2]]
    if len(known) < 200:
        pytest.skip(f"{path} has no debug file: see tests/packages.txt")
    assert any(len(ours[address]) > 1 for address in known)
    for address in known:
        assert [line or 0 for *_, line in ours[address]] == [line for *_, line in theirs[address]], hex(
            address
        )
        # The outermost function can have aliases, and binutils misreads DWARF 5's number of the first file.
        assert [name for name, *_ in ours[address][:-1]] == [name for name, *_ in theirs[address][:-1]]
        assert [os.path.basename(p[1]) for p in ours[address][1:]] == [p[1] for p in theirs[address][1:]]


@pytest.mark.parametrize("flags", [(), ("-fcf-protection=none", "-Wl,-z,now")])
def test_stubs_agree_with_objdump(flags):
    listed = re.findall(r"(?m)^([0-9a-f]+) <(\w+@plt)>:", run("objdump", "-d", places(*flags)))
    addresses = np.array([int(address, 16) for address, _ in listed], np.uint64)
    assert len(listed) > 10
    assert binary_at(places(*flags)).symbols.names_at(addresses) == [name for _, name in listed]


def test_dwarf_stacks_of_debians_python_reach_its_entry_point():
    samples = pb.record("cpu-clock:u", pb.Command([PYTHON, "-c", WORK]), stacks="dwarf")
    found = stacks(samples)
    whole = sum(count for stack, count in found.items() if "Py_BytesMain" in stack and stack[-1] == "_start")
    assert whole > 0.6 * len(samples) > 10
    assert all("_start" in stack[-1] or stack[-1] in ("...", "_dl_start_user") for stack in found)


@pytest.mark.parametrize("kind", [True, "dwarf"])
def test_python_functions_with_x_perf(kind):
    pythons = [sys.executable] if sys.version_info >= (3, 12) else []
    pythons += [
        *Path("/usr/bin").glob("python3.1[2-9]"),
        *Path.home().glob(".pyenv/versions/3.1[2-9]*/bin/python"),
    ]
    if not pythons:
        pytest.skip("-X perf needs Python 3.12 or later")
    code = "def busy():\n    return sum(i * i for i in range(2_000_000))\nbusy()"
    samples = pb.record("cpu-clock:u", pb.Command([str(pythons[0]), "-X", "perf", "-c", code]), stacks=kind)
    try:
        found = stacks(samples)
    finally:
        Path(f"/tmp/perf-{samples['pid'][0]}.map").unlink()
    inside = [n for stack, n in found.items() if any((name or "").startswith("py::busy") for name in stack)]
    assert sum(inside) > len(samples) / 2
    assert any("py::<module>:<string>" in stack and "py::busy:<string>" in stack for stack in found)


def test_cplusplus():
    program = workload("shapes.cc")
    samples = record(program, stacks="dwarf")
    assert only_stack(samples)[:3] == ("shapes::Grid<int>::set", "shapes::Grid<int>::fill", "main")
    for glob in ("shapes::Grid<int>::fill", "shapes::*", "_ZNK6shapes4GridIiE4fillEl"):
        assert len(samples.where(f"ip in symbol('{glob}')")) == 7


@pytest.mark.parametrize("flags", [[], ["-Csymbol-mangling-version=v0"]], ids=["default", "v0"])
def test_rust(tmp_path, flags):
    run(tool("rustc"), "-g", *flags, ROOT / "tests/workloads/pages.rs", "-o", tmp_path / "pages")
    samples = record(tmp_path / "pages", stacks="dwarf")
    assert {"pages::arena::Pages::touch", "<pages::arena::Pages>::touch"} & set(only_stack(samples))
    assert "pages::main" in only_stack(samples) and only_stack(samples)[-1] == "_start"
    assert len(samples.where("stack has symbol('*arena::Pages*::touch')")) == 7
