"""Boils records down to those that still matter, so that a long run needs steady memory."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from pyperfbpf.perf.sideband import CgroupName, Comm, Exit, Fork, Mmap, PythonCode, Sideband
from pyperfbpf.symbols.history.ancestry import MAKER, ancestors, makers
from pyperfbpf.symbols.history.mappings import is_code, may_be_generated

#: A process's mappings, newest first. A child shares its parent's links, so a fork costs nothing.
_Chain: TypeAlias = "tuple[Mmap, _Chain] | None"


def survivors(records: Sequence[Sideband]) -> list[Sideband]:
    """Returns records of time 0 that describe the state after `records`, which are in time order."""
    chains: dict[int, _Chain] = {}
    threads: defaultdict[int, dict[int, str | None]] = defaultdict(dict)
    cgroups: dict[int, CgroupName] = {}
    for record in records:
        if isinstance(record, Mmap):
            chains[record.pid] = record, chains.get(record.pid)
        elif isinstance(record, Comm):
            if record.exec:
                chains.pop(record.pid, None)
                threads[record.pid].clear()
            threads[record.pid][record.tid] = record.name
        elif isinstance(record, Fork) and record.time:
            name = threads[record.parent_pid].get(record.parent_tid)
            if record.pid != record.parent_pid:
                chains[record.pid] = chains.get(record.parent_pid)
                threads[record.pid].clear()
            threads[record.pid][record.tid] = name
        elif isinstance(record, Exit):
            known = record.tid in threads[record.pid] or record.tid == record.pid
            threads[record.pid].pop(record.tid, None)
            if known and not threads[record.pid]:
                chains.pop(record.pid, None)
        elif isinstance(record, CgroupName):
            cgroups[record.id] = record._replace(time=0)
    kept: list[Sideband] = [*cgroups.values(), *(r for r in records if isinstance(r, PythonCode))]
    visible, ancestry = {pid: _visible(chain) for pid, chain in chains.items()}, ancestors(records)
    for pid, mappings in visible.items():
        generated = (m for m in reversed(mappings) if is_code(m) and may_be_generated(m.path))
        others = dict.fromkeys(maker for m in generated for maker in makers(m, ancestry) if maker != pid)
        kept += (Fork(0, pid, pid, maker, MAKER) for maker in others)
    for pid, names in threads.items():
        kept += (Comm(0, pid, tid, name) for tid, name in names.items() if name is not None)
    for pid, mappings in visible.items():
        kept += (m._replace(time=0, pid=pid, tid=max(pid, 0)) for m in mappings)
    return kept


def _visible(chain: _Chain) -> list[Mmap]:
    """The mappings that later ones do not wholly cover, oldest first."""
    visible = []
    covered: list[int] = []  # the bounds of disjoint ranges
    while chain:
        mapping, chain = chain
        end = mapping.start + mapping.length
        inside = bisect_right(covered, mapping.start)
        if inside % 2 and end <= covered[inside]:
            continue
        visible.append(mapping)
        low, high = bisect_left(covered, mapping.start), bisect_right(covered, end)
        covered[low:high] = [mapping.start] * (1 - low % 2) + [end] * (1 - high % 2)
    return visible[::-1]
