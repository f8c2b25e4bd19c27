"""Which processes made the generated code that a process inherited by fork."""

from collections.abc import Iterable, Mapping

from pyperfbpf.perf.sideband import Fork, Mmap, Sideband

#: In the rotated files of version 0.1, each process has its own copy of the mappings that it inherited, at time
#: 0. A Fork of time 0 with this `parent_tid` says that `parent_pid` mapped generated code among them.
MAKER = -1


def ancestors(records: Iterable[Sideband]) -> dict[int, list[int]]:
    """For each process, lists the others that made the generated code among its mappings of time 0."""
    found: dict[int, list[int]] = {}
    for record in records:
        if isinstance(record, Fork) and not record.time and record.parent_tid == MAKER:
            found.setdefault(record.pid, []).append(record.parent_pid)
    return found


def makers(mapping: Mmap, ancestry: Mapping[int, list[int]]) -> tuple[int, ...]:
    """The processes whose maps may name the generated code in a mapping."""
    return (mapping.pid,) if mapping.time else (mapping.pid, *ancestry.get(mapping.pid, ()))
