"""Our BPF objects pass the verifier, and work, whichever clang built them."""

import mmap
import os
import signal

import pytest

import pyperfbpf as pb
from pyperfbpf.build import compile_bpf
from pyperfbpf.filters.kernel.frame import Function
from pyperfbpf.filters.kernel.linker import link
from pyperfbpf.live.runtime import dispatcher
from pyperfbpf.live.sources.perf_event import PerfEvent
from pyperfbpf.live.system import probes
from tests.expected import expected
from tests.labels.scenes import here
from tests.support import ROOT
from tests.vm import tour

pytestmark = pytest.mark.kernel

KEEP = """
#include "pyperfbpf.h"
#include "pyperfbpf/stack.h"
SEC("perf_event") int keep(void *ctx) { return ppb_stack(ctx) != NULL; }
"""
#: Fields that some kernels refuse, and the feature that each needs.
OPTIONAL = dict.fromkeys(("phys_addr", "code_pgsz", "data_pgsz"), "prepared_sample") | {
    "value": "watch_value"
}
TERMS = [
    *("ip", "pid", "tid", "cpu", "time", "period", "id", "uid", "gid", "kernel", "user", "comm == 'x'"),
    *("cgroup == /", "weight", "weight2", "weight3", "txn", "data_src", "mem_lvl == l2", "reg.sp"),
    *("raw.size", "raw.u32(4)", "mem.u64(addr)", "ibs.dc_miss", "branch.from has 1..2", "branch.to has 1..2"),
    *("stack has symbol('touch')", "addr in mapping('[heap]')", "ip in mapping('libc*')"),
    *(name for name, feature in OPTIONAL.items() if expected(feature)),
]


@pytest.fixture(scope="module", params=["clang-14", "clang-19"])
def objects(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLANG", request.param)
        for source in (ROOT / "csrc/bpf").glob("*.bpf.c"):
            compile_bpf(source, folder / f"{source.stem}.o", flags=["-Werror"])
        patch.setattr(probes, "OBJECTS", folder)
        yield folder


def test_every_object_loads(objects):
    paths = sorted(objects.iterdir())
    assert objects / "sampler.bpf.o" in paths
    for path in paths:
        with pb.BpfObject(path) as loaded:
            assert all(program.fileno() > 0 for program in loaded.programs.values())


def test_every_routine_passes_the_verifier(objects, monkeypatch, tmp_path):
    """The verifier sees only the routines that a filter calls, so these filters call them all."""
    defined, used = set(), set()
    routine = Function.routine

    def call_and_note(function, name, *arguments, **first):  # a short routine is copied in, and never linked
        used.add(name)
        routine(function, name, *arguments, **first)

    def link_and_note(main, functions, maps):
        defined.update(name for name in functions if isinstance(name, str))
        pending, reached = [main], set()
        while pending:
            names = set(pending.pop().references.values()) - reached - set(maps)
            reached |= names
            pending += (functions[name] for name in names)
        used.update(reached)
        return link(main, functions, maps)

    monkeypatch.setattr(Function, "routine", call_and_note)
    monkeypatch.setattr(dispatcher, "link", link_and_note)
    monkeypatch.setattr(PerfEvent, "why_not", lambda self, name: None)  # page faults have no weight, for one
    command = pb.Command(tour.argv(min(os.sched_getaffinity(0))))
    where = f"{tour.WHERE} or addr == 1 and {' and '.join(TERMS)}"
    options = {"fields": ["addr", "raw", "branches", "stack"], "limit": 1000, "signal": signal.SIGURG}
    kept = pb.record("page-faults", command, period=1, where=where, **options)
    assert kept["addr"].tolist() == [address for address, _ in tour.faults(0)]

    source = tmp_path / "keep.bpf.c"
    source.write_text(KEEP)
    with pb.BpfObject(compile_bpf(source)) as own:
        options = {"count_by": ["stack"], "program": own.programs["keep"]}
        counted = pb.record("page-faults", command, period=1, where=tour.WHERE, **options)
    assert counted.counts["count"].tolist() == [tour.PAGES]

    searched = f"{tour.WHERE} and stack has symbol('touch')"
    counted = pb.record("page-faults", command, period=1, where=searched, count_by=["stack"], stacks="fp")
    assert counted.counts["count"].tolist() == [tour.PAGES]
    unused = defined - used
    assert unused == {f"read_{name}" for name, feature in OPTIONAL.items() if not expected(feature)}


def test_labels_are_read(objects):
    assert dict(here("nesting", count_by="label.tenant")[0].counts.top("label.tenant")) == {"t": 3, None: 2}


def test_the_routines_for_python_pass_the_verifier(objects):
    def touch():
        mmap.mmap(-1, mmap.PAGESIZE)[0] = 1

    options = {"period": 1, "where": "stack has python('*touch')"}
    with pb.Profiler("page-faults", pb.Thread(), stacks="python", **options) as sampled:
        touch()
    with pb.Profiler("page-faults", pb.Thread(), stacks="mixed", count_by="stack", **options) as counted:
        touch()
    place = f"{__file__}:{touch.__code__.co_firstlineno + 1}"
    assert place in dict(sampled.recording().top("line"))
    assert place in dict(counted.recording().counts.top("line"))
