"""The events that have the same name and number on every machine."""

from __future__ import annotations

import re
from typing import NamedTuple

from pyperfbpf.errors import EventError
from pyperfbpf.perf.attr import Attr, Type


class Generic(NamedTuple):
    """An event that the kernel defines for every machine. The first of its names is the usual one."""

    names: tuple[str, ...]
    type: Type
    config: int
    help: str


GENERIC = (
    Generic(("cpu-clock",), Type.SOFTWARE, 0, "CPU time, in ns, by a timer"),
    Generic(("task-clock",), Type.SOFTWARE, 1, "a task's running time, in ns, by a timer"),
    Generic(("page-faults", "faults"), Type.SOFTWARE, 2, "page faults, with their addresses"),
    Generic(("minor-faults",), Type.SOFTWARE, 5, "page faults served from memory"),
    Generic(("major-faults",), Type.SOFTWARE, 6, "page faults that waited for I/O"),
    Generic(("context-switches", "cs"), Type.SOFTWARE, 3, "a task leaves the CPU"),
    Generic(("cpu-migrations", "migrations"), Type.SOFTWARE, 4, "a task moves to another CPU"),
    Generic(("cgroup-switches",), Type.SOFTWARE, 11, "context switches to a task of another cgroup"),
    Generic(("alignment-faults",), Type.SOFTWARE, 7, "unaligned accesses that the kernel fixed up"),
    Generic(("emulation-faults",), Type.SOFTWARE, 8, "instructions that the kernel emulated"),
    Generic(("cycles", "cpu-cycles"), Type.HARDWARE, 0, "core clock cycles"),
    Generic(("instructions",), Type.HARDWARE, 1, "retired instructions"),
    Generic(("cache-references",), Type.HARDWARE, 2, "cache accesses, usually to the last level"),
    Generic(("cache-misses",), Type.HARDWARE, 3, "cache misses, usually in the last level"),
    Generic(("branches", "branch-instructions"), Type.HARDWARE, 4, "retired branches"),
    Generic(("branch-misses",), Type.HARDWARE, 5, "mispredicted branches"),
    Generic(("bus-cycles",), Type.HARDWARE, 6, "bus clock cycles"),
    Generic(("stalled-cycles-frontend", "idle-cycles-frontend"), Type.HARDWARE, 7, "cycles stalled in issue"),
    Generic(
        ("stalled-cycles-backend", "idle-cycles-backend"), Type.HARDWARE, 8, "cycles stalled in retiring"
    ),
    Generic(("ref-cycles",), Type.HARDWARE, 9, "cycles at a fixed reference rate"),
)

# A cache event is CACHE[-OPERATION][-RESULT]. Each part's position in its table is its number, and a cache
# has as many of the operations as are listed with it.
_CACHES = (
    ("L1-dcache|l1-d|l1d|L1-data", (0, 1, 2)),
    ("L1-icache|l1-i|l1i|L1-instruction", (0, 2)),
    ("LLC|L2", (0, 1, 2)),
    ("dTLB|d-tlb|Data-TLB", (0, 1, 2)),
    ("iTLB|i-tlb|Instruction-TLB", (0,)),
    ("branch|branches|bpu|btb|bpc", (0,)),
    ("node", (0, 1, 2)),
)
_OPERATIONS = (
    "load|loads|read",
    "store|stores|write",
    "prefetch|prefetches|speculative-read|speculative-load",
)
_RESULTS = ("refs|reference|ops|access", "misses|miss")


def generic_attr(name: str) -> Attr | None:
    """The type and config of a software, hardware or cache event, whatever the case of its name."""
    name = name.lower()
    for event in GENERIC:
        if name in event.names:
            return Attr(int(event.type), event.config)
    return _cache_attr(name)


def cache_names() -> list[str]:
    names = []
    for spellings, operations in _CACHES:
        cache = spellings.split("|")[0]
        for operation in operations:
            singular, plural = _OPERATIONS[operation].split("|")[:2]
            names += [f"{cache}-{plural}", f"{cache}-{singular}-misses"]
    return names


def _cache_attr(name: str) -> Attr | None:
    operation, result = "|".join(_OPERATIONS), "|".join(_RESULTS)
    for cache, (spellings, operations) in enumerate(_CACHES):
        start = f"(?:{spellings.lower()})"
        parts = re.fullmatch(f"{start}(?:-(?P<op>{operation}))?(?:-(?P<result>{result}))?", name)
        parts = parts or re.fullmatch(f"{start}-(?P<result>{result})-(?P<op>{operation})", name)
        if parts:
            op = _number(parts["op"], _OPERATIONS)
            if op not in operations:
                has = " and ".join(_OPERATIONS[n].split("|")[1] for n in operations)
                raise EventError(f"`{name}` is no event: {spellings.split('|')[0]} has only {has}.")
            return Attr(int(Type.HW_CACHE), cache | op << 8 | _number(parts["result"], _RESULTS) << 16)
    return None


def _number(word: str | None, table: tuple[str, ...]) -> int:
    return next((n for n, spellings in enumerate(table) if word in spellings.split("|")), 0)
