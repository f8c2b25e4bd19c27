"""Stacks of real programs, against libdw's unwinding of a copy of the very same samples."""

import os
from dataclasses import replace

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.fields.bits import Sample
from pyperfbpf.live.planning import sampler
from pyperfbpf.live.runtime.collector import Collector
from pyperfbpf.symbols.stacks import chains
from pyperfbpf.symbols.stacks.unwind import unwind
from tests.live.whole_stacks import names
from tests.support import ROOT, workload
from tests.symbols.places import NO_FRAME_POINTERS, record, run, tool

pytestmark = pytest.mark.needs("host")

SOURCES = ROOT / "tests/workloads"
PYTHON = """
import decimal, hashlib, json, re, subprocess, threading, zlib
def work():
    for i in range(40):
        text = json.dumps([{"n": str(decimal.Decimal(n) / 7)} for n in range(1500)])
        sorted(re.findall(r"\\d+", text), key=int), hashlib.sha256(zlib.compress(text.encode())), json.loads(text)
thread = threading.Thread(target=work)
thread.start(), work(), subprocess.run("true")
"""
QUERY = """
create table t as with recursive n(i) as (select 1 union all select i + 1 from n limit 150000)
    select i, hex(randomblob(12)) as text from n;
create index by_text on t(text);
select count(distinct substr(text, 1, 4)), sum(length(printf('%.3f', i / 7.0))) from t;
"""
#: A stripped program's entry has no name.
ENTRIES = {"_start", "_dl_start_user", "clone", "clone3", "__clone", "__clone3", "thread_start", None}


def argv_of(program, folder):
    if program == "rust":
        run(tool("rustc"), "-O", SOURCES / "containers.rs", "-o", folder / "containers")
        return [folder / "containers"]
    if program == "c++":
        return [workload("containers.cc", *NO_FRAME_POINTERS)]
    return (
        ["/usr/bin/python3", "-c", PYTHON] if program == "python3" else [tool("sqlite3"), ":memory:", QUERY]
    )


def sample(argv, event="cpu-clock", **options):
    with open(os.devnull, "w") as nowhere:
        command = pb.Command(list(map(str, argv)), stdout=nowhere)
        samples = pb.record(event, command, frequency=4999, stacks=True, buffer_size=64 << 20, **options)
    assert samples.returncode == 0 and len(samples) > 300
    return samples


def since_exec(samples):
    """How many were taken once the program ran. Before that, exec frees a copy of our own memory, however large."""
    return len(samples.where("time >= $first", {"first": int(samples.where("user")["time"][0])}))


@pytest.fixture
def by_libdw(monkeypatch):
    """Makes each sample carry a copy of its stack too. Gives the list of their chains as libdw unwinds them."""
    found, output_attr, complete = [], sampler._output_attr, Collector._complete
    registers = sum(
        1 << index
        for index in (range(33) if os.uname().machine == "aarch64" else [*range(9), *range(16, 24)])
    )

    def with_copy(*arguments, **options):
        attr = output_attr(*arguments, **options)
        bits = attr.sample_type | Sample.REGS_USER | Sample.STACK_USER
        return replace(attr, sample_type=bits, sample_regs_user=registers, sample_stack_user=28 << 10)

    def both_ways(self, store, *arguments):
        def without(*unwanted):
            return replace(
                store, arrays={name: rows for name, rows in store.arrays.items() if name not in unwanted}
            )

        attr = replace(self._samplers[0].plan.described, sample_regs_user=registers)
        events = tuple(replace(event, attr=attr.pack()) for event in store.events)
        found.extend(rows_of(unwind(replace(without("stack_copy"), events=events), self.history)))
        return complete(self, without("user_regs", "user_stack"), *arguments)

    monkeypatch.setattr(sampler, "_output_attr", with_copy)
    monkeypatch.setattr(Collector, "_complete", both_ways)
    return found


def rows_of(store):
    rows = chains.rows_of(store, "callchain", np.uint64)
    return [tuple(rows.row(index).tolist()) for index in range(store.length)]


@pytest.mark.parametrize("program", ["python3", "sqlite3", "c++", "rust"])
def test_stacks_reach_the_entry_and_equal_libdws(program, tmp_path, by_libdw):
    samples = sample(argv_of(program, tmp_path))
    # A thread has no user stack in the middle of an exec, or of its exit.
    last = [stack[-1] for stack in samples["stack"] if stack[-1].module != "[kernel.kallsyms]"]
    assert sum(frame.symbol in ENTRIES and frame.module is not None for frame in last) >= 0.995 * len(last)
    assert len(last) > 0.9 * since_exec(samples)

    ours, user = set(rows_of(samples._store)), int(chains.USER)
    whole = [chain for chain in by_libdw if chain and chain[-1] != user]  # Its copy can be too short.
    assert len(whole) > 0.9 * since_exec(samples)
    assert [chain for chain in whole if chain not in ours] == []


def test_a_filter_on_callers_keeps_the_same_samples_live_and_later(tmp_path):
    where = "stack has symbol('sqlite3_step')"
    samples = sample(argv_of("sqlite3", tmp_path), fields=[in_kernel := f"({where}) + 0"])
    kept_live = samples["time"][np.ma.filled(samples[in_kernel], 0) == 1]
    assert kept_live.tolist() == samples.where(where)["time"].tolist()
    assert len(kept_live) > 0.9 * since_exec(samples)
    for event, least in (("cpu-clock", 0.5), ("cpu-clock:u", 0.9)):  # The first also sees the exec.
        filtered = sample(argv_of("sqlite3", tmp_path), event, where=where)
        assert len(filtered.where(where)) == len(filtered) > least * filtered.stats.seen


def test_go(tmp_path):
    program = tmp_path / "callers"
    run(tool("go"), "build", "-o", program, SOURCES / "callers.go")
    found = [names(stack) for stack in record(program, stacks=True)["stack"]]
    assert [stack[:3] for stack in found] == [
        *[("main.touch", "main.middle", "main.main")] * 5,
        *[("main.touch", "main.middle", "main.helper")] * 3,
    ]
    assert all(stack[-1].startswith("runtime.goexit") for stack in found)
    sorting = [names(stack) for stack in sample([program]).where("stack has symbol('sort.Sort')")["stack"]]
    assert sum("main.main" in stack for stack in sorting) == len(sorting) > 30
