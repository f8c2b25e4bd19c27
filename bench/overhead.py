"""What profiling adds to each event of the target."""

from functools import partial

import pyperfbpf as pb
from bench.contestants import (
    STRAY,
    bcc_stacks,
    bpftrace_by_page,
    checkouts,
    floor,
    gdb_watch,
    ours,
    ours_from,
    perf_record,
)
from bench.results import Row, benchmark
from bench.turns import DEPTH, KEPT, PAGES, added_costs

_WRITES = 200  # a round; gdb takes some 30 ms over them


def _each_checkout(settings, **options):
    """Our contestants, with a filter that keeps 1 fault in 128."""
    options |= {"seen": settings.rounds * PAGES, "kept": settings.rounds * KEPT}
    return {
        name: partial(ours_from, checkout, where="addr in $kept", fields=["addr"], **options)
        for name, checkout in checkouts(settings).items()
    }


@benchmark(beside=True)
def reject(settings):
    """a filter that keeps 1 page fault in 128"""
    kept, scratch = settings.rounds * KEPT, settings.scratch
    contestants = _each_checkout(settings) | {
        "floor": partial(floor, scratch=scratch, kept=kept),
        "perf": partial(perf_record, output=scratch / "perf.data", kept=kept, filtered=True),
    }
    ns = added_costs(contestants, settings.rounds)
    what = "a rejected sample"
    yield Row(what, ns["ours"], "ns", ns["floor"], "hand-written floor", at_most=1.2)
    yield Row(what, ns["ours"], "ns", ns["perf"], "perf record --filter", at_most=0.6)
    if settings.beside:
        yield Row(what, ns["ours"], "ns", ns["beside"], str(settings.beside))


@benchmark()
def plain(settings):
    """no filter"""
    seen, scratch = settings.rounds * PAGES, settings.scratch
    contestants = {
        "ours": partial(
            ours, fields=["addr"], output=scratch / "ours.data", seen=seen, kept=seen, slack=STRAY
        ),
        "perf": partial(perf_record, output=scratch / "perf.data", kept=seen),
    }
    ns = added_costs(contestants, settings.rounds)
    yield Row("a sample with no filter", ns["ours"], "ns", ns["perf"], "perf record", at_most=1.1)


@benchmark(beside=True)
def stacks(settings):
    """frame-pointer stacks 40 deep, for 1 page fault in 128"""
    kept, scratch = settings.rounds * KEPT, settings.scratch
    contestants = _each_checkout(settings, stacks="fp") | {
        "perf": lambda subject: perf_record(
            subject, "-g", output=scratch / "g.data", kept=kept, filtered=True
        ),
        "bcc": partial(bcc_stacks, scratch=scratch, kept=kept),
    }
    ns = added_costs(contestants, settings.rounds, depth=DEPTH)
    what = "40 frames, 1 in 128 kept"
    yield Row(what, ns["ours"], "ns", ns["perf"], "perf record -g --filter", at_most=0.1)
    yield Row(what, ns["ours"], "ns", ns["bcc"], "BCC, unwinding on a match", at_most=1.1)
    if settings.beside:
        yield Row(what, ns["ours"], "ns", ns["beside"], str(settings.beside))


@benchmark()
def regions(settings):
    """rejecting by symbol() and mapping()"""
    plain_range = "addr in 1..2"
    named = ["ip in symbol('write_counter')", "ip in symbol('qsort')"]  # in the program, and in a library
    named += ["addr in mapping('[heap]')", "ip in mapping('libc*')"]
    rejecting = partial(ours, seen=settings.rounds * PAGES, slack=STRAY)
    ns = added_costs(
        {where: partial(rejecting, where=where) for where in [plain_range, *named]}, settings.rounds
    )
    for where in named:
        yield Row(f"rejected by `{where}`", ns[where], "ns", ns[plain_range], "a plain range", at_most=1.3)


@benchmark()
def gate(settings):
    """samples at a closed gate"""

    def used(gate):
        with gate:  # one that has never been used has no flags to read
            return gate

    gates = {
        "Gate.inside()": lambda: pb.Gate.inside("write_counter"),
        "Gate(scope='all')": lambda: used(pb.Gate(scope="all")),
    }
    contestants = {
        name: partial(ours, gate=make(), seen=settings.rounds * PAGES) for name, make in gates.items()
    }
    contestants["floor"] = partial(floor, scratch=settings.scratch, kept=0)
    ns = added_costs(contestants, settings.rounds)
    for name in gates:
        yield Row(
            f"a sample at a closed `{name}`", ns[name], "ns", ns["floor"], "hand-written floor", at_most=1.2
        )


@benchmark()
def count(settings):
    """counting page faults by page, in the kernel"""
    seen = settings.rounds * PAGES
    contestants = {
        "ours": partial(ours, count_by=["addr >> 12"], seen=seen, kept=seen, slack=STRAY),
        "bpftrace": partial(bpftrace_by_page, counted=seen),
    }
    ns = added_costs(contestants, settings.rounds)
    yield Row("counting by page", ns["ours"], "ns", ns["bpftrace"], "bpftrace", at_most=1)


@benchmark()
def watch(settings):
    """a conditional watchpoint"""
    last = settings.rounds * _WRITES
    contestants = {
        "ours": partial(ours, event=pb.Watchpoint("counter"), where=f"value == {last}", seen=last, kept=1),
        "gdb": partial(gdb_watch, last=last),
    }
    # Wall time, since gdb's work is done in another process while the target waits.
    ns = added_costs(contestants, settings.rounds, job="writes", events=_WRITES, clock="wall")
    yield Row("a watchpoint hit that does not match", ns["ours"], "ns", ns["gdb"], "gdb", times_less=15)
