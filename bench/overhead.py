"""What profiling adds to each event of the target."""

import statistics
from functools import partial

import pyperfbpf as pb
from bench.contestants import STRAY, bcc_stacks, bpftrace_by_page, floor, gdb_watch, ours, perf_record
from bench.results import Row
from bench.turns import DEPTH, KEPT, PAGES, added_costs

_WRITES = 200  # a round; gdb takes some 30 ms over them
_GATE_COPIES = 4  # two copies of one gate can differ by as much as the goal allows


def reject(settings):
    """a filter that keeps 1 page fault in 128"""
    seen, kept, scratch = settings.rounds * PAGES, settings.rounds * KEPT, settings.scratch
    contestants = {
        "ours": partial(ours, where="addr in $kept", fields=["addr"], seen=seen, kept=kept),
        "floor": partial(floor, scratch=scratch, kept=kept),
        "perf": partial(perf_record, output=scratch / "perf.data", kept=kept, filtered=True),
    }
    ns = added_costs(contestants, settings.rounds)
    yield Row("a rejected sample", ns["ours"], "ns", ns["floor"], "hand-written floor", at_most=1.2)
    yield Row("a rejected sample", ns["ours"], "ns", ns["perf"], "perf record --filter", at_most=0.6)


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


def stacks(settings):
    """stacks 40 deep, for 1 page fault in 128"""
    seen, kept, scratch = settings.rounds * PAGES, settings.rounds * KEPT, settings.scratch
    contestants = {
        "ours": partial(ours, where="addr in $kept", fields=["addr"], stacks=True, seen=seen, kept=kept),
        "perf": lambda subject: perf_record(
            subject, "-g", output=scratch / "g.data", kept=kept, filtered=True
        ),
        "bcc": partial(bcc_stacks, scratch=scratch, kept=kept),
    }
    ns = added_costs(contestants, settings.rounds, depth=DEPTH)
    what = "40 frames, 1 in 128 kept"
    yield Row(what, ns["ours"], "ns", ns["perf"], "perf record -g --filter", at_most=0.1)
    yield Row(what, ns["ours"], "ns", ns["bcc"], "BCC, unwinding on a match", at_most=1.1)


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


def gate(settings):
    """samples at a closed gate"""

    def used(gate):
        with gate:  # one that has never been used has no flags to read
            return gate

    gates = {
        "Gate.inside()": lambda: pb.Gate.inside("write_counter"),
        "Gate(scope='all')": lambda: used(pb.Gate(scope="all")),
    }
    contestants = {}
    for copy in range(_GATE_COPIES):
        for name, make in gates.items():
            contestants[name, copy] = partial(ours, gate=make(), seen=settings.rounds * PAGES)
        contestants["floor", copy] = partial(floor, scratch=settings.scratch, kept=0)
    each = added_costs(contestants, settings.rounds)
    ns = {name: statistics.fmean(each[name, copy] for copy in range(_GATE_COPIES)) for name, _ in each}
    for name in gates:
        yield Row(
            f"a sample at a closed `{name}`", ns[name], "ns", ns["floor"], "hand-written floor", at_most=1.2
        )


def count(settings):
    """counting page faults by page, in the kernel"""
    seen = settings.rounds * PAGES
    contestants = {
        "ours": partial(ours, count_by=["addr >> 12"], seen=seen, kept=seen, slack=STRAY),
        "bpftrace": partial(bpftrace_by_page, counted=seen),
    }
    ns = added_costs(contestants, settings.rounds)
    yield Row("counting by page", ns["ours"], "ns", ns["bpftrace"], "bpftrace", at_most=1)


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
