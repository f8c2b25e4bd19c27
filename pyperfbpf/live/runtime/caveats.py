"""What the user should know of a finished run, that its Stats do not say."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pyperfbpf.errors import Error, printable
from pyperfbpf.filters import tree
from pyperfbpf.live.planning.plan import Plan
from pyperfbpf.live.planning.request import mapping_globs
from pyperfbpf.live.runtime.collector import Collector
from pyperfbpf.live.runtime.sampler import Sampler
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.perf.attr import Flag
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.search.regions import check_mappings

_WHOLE = 0.99  # of the time


def caveats(
    plan: Plan, samplers: Sequence[Sampler], subject: Subject, collector: Collector, sideband_lost: int
) -> Iterator[str]:
    if sideband_lost:
        yield (
            f"{sideband_lost:,} records of mappings and thread names were lost, so some names may be missing "
            "or stale."
        )
    if unsignalled := sum(sampler.dispatcher.counters()["unsignalled"] for sampler in samplers):
        yield f"the kernel would not signal {unsignalled:,} kept samples: their thread was exiting, or its own."
    if unread := sum(sampler.dispatcher.counters()["unread_labels"] for sampler in samplers):
        yield (
            f"the labels of {unread:,} samples could not be read, and count as missing. The target's pb.label is of "
            "a later release, its context has more than 1,000 variables, or their memory was not present."
        )
    if subject.child and subject.child.status_is_lost:
        yield "the command's status is unknown, since this program has waited for it too, as `os.wait()` does."
    shares = {s.plan.event.name: share for s in samplers if (share := s.share_of_time()) is not None}
    if any(share < _WHOLE for share in shares.values()):
        each = ", ".join(f"{printable(name)} for {share:.0%}" for name, share in shares.items())
        yield (
            f"hardware events took turns on the counters, and ran for only part of the time: {each}. Their "
            "periods are not scaled up. Sample fewer at once."
        )
    if _was_withheld(plan, subject, collector):
        yield (
            "the command could not be sampled: the kernel removes events from a program that is setuid, setgid "
            "or has file capabilities. Attach to it once it runs, or sample its cgroup."
        )
    if collector.interpreters.in_use:
        yield from _about_python(samplers, collector.history)
    # A later filter can name a mapping of data, of which the side-band events were not asked to tell.
    knows_all = collector.is_whole and plan.sideband.flags & Flag.MMAP_DATA
    globs = {glob for s in samplers for glob in s.plan.mappings | mapping_globs([s.where.tree])}
    for glob in sorted(globs) if knows_all else ():
        try:
            check_mappings(collector.history, glob)
        except Error as error:
            yield str(error)


def _about_python(samplers: Sequence[Sampler], history: History) -> Iterator[str]:
    from pyperfbpf.symbols.runtimes.cpython.binaries import interpreters
    from pyperfbpf.symbols.runtimes.cpython.layouts import NEWEST, OLDEST

    nodes = (node for sampler in samplers if sampler.where.tree for node in tree.walk(sampler.where.tree))
    dotted = [node.code.glob for node in nodes if isinstance(node, tree.HasPython) and "." in node.code.glob]
    for path, minor in interpreters(history).items():
        if minor is None:
            yield (
                f"{printable(path)} is not one of CPython 3.{OLDEST} to 3.{NEWEST}, so we cannot read its Python "
                "frames or its labels. Its stacks are native ones."
            )
        elif minor == 10 and dotted:
            yield (
                f"python('{printable(dotted[0])}') matches nothing in {printable(path)}: Python 3.10 does not keep "
                "the qualified names of code. Give the bare name, and the file."
            )


def _was_withheld(plan: Plan, subject: Subject, collector: Collector) -> bool:
    """Any exec that we may watch leaves records of its mappings."""
    child = subject.child
    exited = child is not None and child.returncode is not None and child.returncode >= 0
    return exited and not any(s.source.in_one_program for s in plan.samplers) and not collector.saw_mapping
