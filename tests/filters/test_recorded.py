"""Filters on recordings from real hardware keep the samples that `perf script` describes so."""

import re
import subprocess

import pytest

from pyperfbpf.recording import load
from tests.support import data


def script(name, fields, separator="\n"):
    command = ["perf", "script", "-f", "-i", data(name), "-F", fields]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return output.strip("\n").split(separator)


@pytest.mark.parametrize(
    ("expression", "printed"),
    [
        ("mem_op == load, mem_lvl == l1", r"OP LOAD\|LVL L1 "),
        ("mem_lvl == l2 || mem_lvl == l3", r"LVL L[23] "),
        ("mem_lvl == lfb", r"LVL LFB"),
        ("mem_lock == locked", r"LCK Yes"),
        ("weight >= 100", r"\s\d{3,}$"),
    ],
)
def test_pebs(expression, printed):
    name = "pebs_weight_struct.perf.data"
    lines = [line for line in script(name, "addr,data_src,weight") if re.search(printed, line)]
    assert lines
    assert sorted(load(data(name)).where(expression)["addr"]) == sorted(int(s.split()[0], 16) for s in lines)


@pytest.mark.parametrize(("sequence", "part"), [("branch.from", 0), ("branch.to", 1)])
def test_branches(sequence, part):
    name = "lbr_skl.perf.data"
    stacks = [{int(entry.split("/")[part], 16) for entry in line.split()} for line in script(name, "brstack")]
    recording = load(data(name))
    for address in sorted(set().union(*stacks))[::5]:
        assert len(recording.where(f"{sequence} has {{{address}}}")) == sum(address in s for s in stacks)


def test_mappings_in_stacks():
    name = "callchain.perf.data"
    stacks = script(name, "ip,dso", separator="\n\n")
    expected = sum("/libpthread-" in stack for stack in stacks)
    assert 0 < expected == len(load(data(name)).where("stack has mapping('libpthread*')"))


def test_names_of_threads():
    name = "callchain.perf.data"
    names, recording = [line.strip() for line in script(name, "comm")], load(data(name))
    assert 0 < names.count("Compositor") == len(recording.where("comm == 'Compositor'"))
    assert recording.top("comm", 1, weight=None) == [("chrome", names.count("chrome"))]
