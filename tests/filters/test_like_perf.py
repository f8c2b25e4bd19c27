"""Expressions in perf's own syntax keep the same samples here as under perf 6.12's --filter."""

import mmap
import os
import random
import subprocess

import pytest

import pyperfbpf as pb
from tests.peers import perf
from tests.support import workload

START, STOP = 0x500000000, 0x500000000 + 256 * mmap.PAGESIZE
INSIDE = f"addr >= {START:#x}, addr < {STOP}"


@pytest.fixture(scope="module")
def program():
    return workload("scatter.c", "-no-pie")


@pytest.fixture(scope="module")
def everything(program):
    fields = ["addr", "uid", "gid", "code_pgsz", "cgroup"]
    return pb.record("page-faults", pb.Command([program]), period=1, fields=fields)


def kept_by_perf(expression, program, path):
    options = [
        "-e",
        "page-faults",
        "-c",
        "1",
        "-d",
        "--code-page-size",
        "--sample-cpu",
        "--all-cgroups",
        "-P",
    ]
    command = [
        perf(),
        "record",
        "-q",
        "-N",
        "-B",
        "--no-bpf-event",
        *options,
        "--filter",
        expression,
        "-o",
        path,
    ]
    subprocess.run([*command, "--", program], check=True)
    script = subprocess.run([perf(), "script", "-i", path, "-F", "addr"], check=True, capture_output=True)
    return sorted(int(word, 16) for word in script.stdout.split())


def compare(expression, program, everything, tmp_path):
    expected = kept_by_perf(expression, program, tmp_path / "perf.data")
    ours = pb.record("page-faults", pb.Command([program]), period=1, where=expression, fields=["addr"])
    assert sorted(ours["addr"].tolist()) == expected, expression
    assert sorted(everything.where(expression)["addr"].tolist()) == expected, expression
    return len(expected)


def test_random_expressions(program, everything, tmp_path):
    rng, rows = random.Random(0), list(everything.where(INSIDE))
    assert len(rows) == 256

    def term():
        name = rng.choice(["addr", "addr", "addr", "ip", "ip", "period", "uid", "gid", "code_pgsz"])
        op = rng.choice(["==", "!=", "<", "<=", ">", ">=", "&", "&"])
        number = rng.getrandbits(14) & rng.getrandbits(14) if op == "&" else rng.choice(rows)[name]
        return f"{name} {op} {rng.choice([str(number), hex(number), f'0{number}'])}"

    counts = set()
    for _ in range(8):
        groups = [" || ".join(term() for _ in range(rng.randint(2, 3))) for _ in range(rng.randint(1, 3))]
        counts.add(compare(", ".join([INSIDE, *groups]), program, everything, tmp_path))
    assert len(counts) > 3


def test_ids_and_constants(program, everything, tmp_path):
    expression = f"{INSIDE}, pid > {os.getpid()} || tid > 0, cpu < 65536, time > 0, addr & l2_miss"
    assert 0 < compare(expression, program, everything, tmp_path) < 256


@pytest.mark.parametrize("op", ["==", "!="])
def test_cgroup_paths_without_quotes(program, everything, tmp_path, op):
    with open("/proc/self/cgroup") as file:
        path = next(line[3:].strip() for line in file if line.startswith("0::"))
    assert compare(f"cgroup {op} {path}, {INSIDE}", program, everything, tmp_path) == (
        256 if op == "==" else 0
    )
