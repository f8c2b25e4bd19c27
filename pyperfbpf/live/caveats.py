"""What the user should know of a finished run, that its Stats do not say."""

from __future__ import annotations

from collections.abc import Iterator

from pyperfbpf.errors import Error
from pyperfbpf.live.collector import Collector
from pyperfbpf.live.job import Job
from pyperfbpf.perf.attr import Flag
from pyperfbpf.symbols.search.regions import check_mappings


def caveats(job: Job, collector: Collector, sideband_lost: int, unsignalled: int) -> Iterator[str]:
    if sideband_lost:
        yield (
            f"{sideband_lost:,} records of mappings and thread names were lost, so some names may be missing "
            "or stale."
        )
    if unsignalled:
        yield f"the kernel would not signal {unsignalled:,} kept samples: their thread was exiting, or its own."
    if _was_withheld(job, collector):
        yield (
            "the command could not be sampled: the kernel removes events from a program that is setuid, setgid "
            "or has file capabilities. Attach to it once it runs, or sample its cgroup."
        )
    # A later filter can name a mapping of data, of which the side-band events were not asked to tell.
    knows_all = collector.is_whole and collector.plan.sideband.flags & Flag.MMAP_DATA
    for glob in sorted(job.request.mappings) if knows_all else ():
        try:
            check_mappings(collector.history, glob)
        except Error as error:
            yield str(error)


def _was_withheld(job: Job, collector: Collector) -> bool:
    """Any exec that we may watch leaves records of its mappings."""
    child = job.place.child
    exited = child is not None and child.returncode is not None and child.returncode >= 0
    return exited and not job.watchpoint and not collector.saw_mapping
