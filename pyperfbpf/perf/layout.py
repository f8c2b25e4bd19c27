"""Where each value lies in a sample, as steps that csrc/decode.c and csrc/encode.c follow.

A step names a Store array. A name that begins with a dot is working data, and never reaches a Store.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.fields.bits import Sample
from pyperfbpf.fields.store import BRANCH, Array
from pyperfbpf.fields.table import REGISTERS
from pyperfbpf.perf.attr import Attr
from pyperfbpf.perf.pointers import pointer

BRANCH_HW_INDEX = 1 << 17
BRANCH_COUNTERS = 1 << 19


class ReadFormat(enum.IntFlag):
    """What reading a counter gives besides its value. These are the PERF_FORMAT_* constants."""

    TIME_ENABLED = 1 << 0
    TIME_RUNNING = 1 << 1
    ID = 1 << 2
    GROUP = 1 << 3
    LOST = 1 << 4


class Step(NamedTuple):
    """One field of a sample's layout. It mirrors struct ppb_step in csrc/records.h, but names its column."""

    kind: int
    name: str | None = None
    size: int = 0
    span: int = 0
    extra: int = 0


Layout = tuple[Step, ...]


@dataclass(frozen=True)
class Payload:
    """What our BPF program sends as a sample's raw data.

    First a u64 whose bit i says that slot i is absent; then a u64 a slot (two for "comm"); then for each
    section a u64 size (all ones: absent) and its bytes, padded to 8.
    """

    slots: tuple[str, ...]
    sections: tuple[str, ...] = ()


#: The sections that hold the texts of a payload's first label, of its second, and so on.
LABEL_TEXTS = tuple(f".label {index}" for index in range(lib.PPB_LABEL_COLUMNS))

#: The type of an item of each array whose rows vary in length.
RAGGED: dict[str, np.dtype[Any]] = {
    "raw": np.dtype("u1"),
    "branches": BRANCH,
    "callchain": np.dtype("u8"),
    "python_stack": np.dtype("u8"),
    "user_regs": np.dtype("u8"),
    "user_stack": np.dtype("u1"),
    "stack_copy": np.dtype("u1"),
    ".group": np.dtype("u8"),
    **dict.fromkeys(LABEL_TEXTS, np.dtype("u1")),
}
_NARROW = {
    **dict.fromkeys(("pid", "tid", "cpu", "uid", "gid"), "u4"),
    **dict.fromkeys(("weight2", "weight3", "misc", "event"), "u2"),
    "comm": "S16",
}


def dtype_of(name: str) -> np.dtype[Any]:
    return RAGGED[name] if name in RAGGED else np.dtype(_NARROW.get(name, "u8"))


def number(name: str) -> Step:
    """A value in a field of whole words."""
    size = dtype_of(name).itemsize
    return Step(lib.PPB_STEP_NUMBER, name, size, max(size, 8))


def skip(size: int) -> Step:
    return Step(lib.PPB_STEP_NUMBER, None, 0, size)


def _part(name: str, size: int) -> Step:
    return Step(lib.PPB_STEP_NUMBER, name, size, size)


def sample_layout(attr: Attr, arch: str | None) -> Layout:
    """A PERF_RECORD_SAMPLE, in the order of the kernel's perf_output_sample()."""
    weights = (_part("weight", 4), _part("weight2", 2), _part("weight3", 2))
    branches = Step(
        lib.PPB_STEP_LIST,
        "branches",
        BRANCH.itemsize,
        span=8 if attr.branch_sample_type & BRANCH_HW_INDEX else 0,
        extra=8 if attr.branch_sample_type & BRANCH_COUNTERS else 0,
    )
    fields: tuple[tuple[int, Sequence[Step]], ...] = (
        (Sample.IDENTIFIER, [number("id")]),
        (Sample.IP, [number("ip")]),
        (Sample.TID, [_part("pid", 4), _part("tid", 4)]),
        (Sample.TIME, [number("time")]),
        (Sample.ADDR, [number("addr")]),
        (Sample.ID, [number("id")]),
        (Sample.STREAM_ID, [skip(8)]),
        (Sample.CPU, [number("cpu")]),
        (Sample.PERIOD, [number("period")]),
        (Sample.READ, _read_steps(attr.read_format)),
        (Sample.CALLCHAIN, [Step(lib.PPB_STEP_LIST, "callchain", 8)]),
        (Sample.RAW, [Step(lib.PPB_STEP_RAW, "raw")]),
        (Sample.BRANCH_STACK, [branches]),
        (Sample.REGS_USER, [Step(lib.PPB_STEP_REGS, "user_regs", 8 * attr.sample_regs_user.bit_count())]),
        (Sample.STACK_USER, [Step(lib.PPB_STEP_STACK, "user_stack")]),
        (
            Sample.WEIGHT | Sample.WEIGHT_STRUCT,
            [number("weight")] if attr.sample_type & Sample.WEIGHT else weights,
        ),
        (Sample.DATA_SRC, [number("data_src")]),
        (Sample.TRANSACTION, [number("txn")]),
        (Sample.REGS_INTR, list(_register_steps(attr.sample_regs_intr, arch))),
        (Sample.PHYS_ADDR, [number("phys_addr")]),
        (Sample.CGROUP, [number("cgroup")]),
        (Sample.DATA_PAGE_SIZE, [number("data_pgsz")]),
        (Sample.CODE_PAGE_SIZE, [number("code_pgsz")]),
        (Sample.AUX, [Step(lib.PPB_STEP_LIST, None, 1)]),
    )
    header = (skip(4), Step(lib.PPB_STEP_NUMBER, "misc", 2, 4))
    return (*header, *(step for bits, steps in fields if attr.sample_type & bits for step in steps))


def read_entry_words(read_format: int) -> int:
    """The words that each counter of a group takes: its value, and perhaps its id and its losses."""
    return 1 + (read_format & (ReadFormat.ID | ReadFormat.LOST)).bit_count()


def _read_steps(read_format: int) -> list[Step]:
    times = 8 * (read_format & (ReadFormat.TIME_ENABLED | ReadFormat.TIME_RUNNING)).bit_count()
    entry = 8 * read_entry_words(read_format)
    if read_format & ReadFormat.GROUP:
        return [Step(lib.PPB_STEP_LIST, ".group", entry, times)]
    if read_format & ReadFormat.ID:
        return [number(".count"), skip(times), number(".counter"), skip(entry - 16)]
    return [skip(times + entry)]


def _register_steps(mask: int, arch: str | None) -> Iterator[Step]:
    names = REGISTERS.get(arch or "", {})
    yield Step(lib.PPB_STEP_IF, ".abi", 8, mask.bit_count())
    for index in range(mask.bit_length()):
        if mask >> index & 1:
            yield number(f"reg.{names[index]}") if index in names else skip(8)


def payload_layout(payload: Payload) -> Layout:
    sections = (Step(lib.PPB_STEP_SECTION, name, RAGGED[name].itemsize) for name in payload.sections)
    return (number(".absent"), *map(number, payload.slots), *sections)


class Steps:
    """The layouts of one or more events, in the form that the C code takes. Column i is `names[i]`."""

    def __init__(self, layouts: Sequence[Layout]) -> None:
        self.names = list(dict.fromkeys(step.name for layout in layouts for step in layout if step.name))
        columns = {None: -1} | {name: index for index, name in enumerate(self.names)}
        steps: list[tuple[int, ...]] = []
        firsts = {}
        for layout in dict.fromkeys(layouts):
            firsts[layout] = len(steps)
            steps += [(s.kind, columns[s.name], *s[2:]) for s in (*layout, Step(lib.PPB_STEP_END))]
        self.native = ffi.new("struct ppb_step[]", steps)
        self._firsts = np.array([firsts[layout] for layout in layouts], np.int32)

    def choose(self, events: Array | None) -> Any:
        """Where the layout of each sample starts."""
        return ffi.NULL if events is None else pointer("int32_t", self._firsts[events])
