"""Boils records down to those that still matter, so that a long run needs steady memory."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from pyperfbpf.perf.sideband import CgroupName, Comm, Exit, Fork, Mmap, Sideband
from pyperfbpf.symbols import files

#: A process's mappings, newest first. A child shares its parent's links, so a fork costs nothing.
_Chain: TypeAlias = "tuple[Mmap, _Chain] | None"

#: As `parent_tid` in a Fork of time 0: the process has generated code that `parent_pid` mapped. Mappings
#: of time 0 cannot say so themselves, and a Fork can be saved in a perf.data.
_MAKER = -1


class Life(NamedTuple):
    """When a process id was first forked or ran exec, and when it was last given up; 0 for what was not seen."""

    birth: int = 0
    death: int = 0


def lives(records: Iterable[Sideband], before: Mapping[int, Life]) -> dict[int, Life]:
    """By process, from records in time order and what was known `before` them."""
    found = dict(before)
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


def ancestors(records: Iterable[Sideband]) -> dict[int, list[int]]:
    """By process: the others that made the generated code among its mappings of time 0."""
    found: dict[int, list[int]] = {}
    for record in records:
        if isinstance(record, Fork) and not record.time and record.parent_tid == _MAKER:
            found.setdefault(record.pid, []).append(record.parent_pid)
    return found


def makers(mapping: Mmap, ancestry: Mapping[int, list[int]]) -> tuple[int, ...]:
    """The processes whose maps may name the generated code in a mapping."""
    return (mapping.pid,) if mapping.time else (mapping.pid, *ancestry.get(mapping.pid, ()))


def survivors(records: Sequence[Sideband]) -> list[Sideband]:
    """What is so after these records, which are in time order, as records of time 0."""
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
    kept: list[Sideband] = list(cgroups.values())
    visible, ancestry = {pid: _visible(chain) for pid, chain in chains.items()}, ancestors(records)
    for pid, mappings in visible.items():
        generated = (m for m in reversed(mappings) if files.is_code(m) and files.may_be_generated(m.path))
        others = dict.fromkeys(maker for m in generated for maker in makers(m, ancestry) if maker != pid)
        kept += (Fork(0, pid, pid, maker, _MAKER) for maker in others)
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
