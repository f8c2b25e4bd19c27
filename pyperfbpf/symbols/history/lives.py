"""When each process began and ended."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pyperfbpf.perf.sideband import Comm, Exit, Fork, Sideband


class Life(NamedTuple):
    """When a process id was first forked or ran exec, and when it was last given up.

    A time is 0 if we did not see that happen.
    """

    birth: int = 0
    death: int = 0


def lives(records: Iterable[Sideband]) -> dict[int, Life]:
    """Returns each process's life, from records in time order."""
    found: dict[int, Life] = {}
    threads: defaultdict[int, set[int]] = defaultdict(set)
    for record in records:
        if isinstance(record, Exit):
            threads[record.pid].discard(record.tid)
            if record.pid in found and not threads[record.pid]:
                found[record.pid] = found[record.pid]._replace(death=record.time)
        elif isinstance(record, Comm) or (isinstance(record, Fork) and record.time):
            begins = record.exec if isinstance(record, Comm) else record.pid != record.parent_pid
            if begins and record.time:
                threads[record.pid].clear()
            threads[record.pid].add(record.tid)
            found[record.pid] = Life(found.get(record.pid, Life()).birth or record.time * begins)
    return found
