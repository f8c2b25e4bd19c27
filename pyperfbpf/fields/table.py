"""The table of fields. It drives the filter checker, the columns, `list fields` and the docs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from pyperfbpf.fields.bits import Sample
from pyperfbpf.fields.data_src import VALUES
from pyperfbpf.fields.ibs import IBS_FIELDS, Pmu

_NO_BIT = Sample(0)


@dataclass(frozen=True)
class Field:
    """Something that a sample can hold, which filters can test and `fields=` can record."""

    name: str
    dtype: str  # of its column
    sample: Sample  # its bit in sample_type, if perf has one
    help: str
    stored: tuple[str, ...]  # the Store arrays that it is computed from
    reader: str  # the reader in pyperfbpf.h
    argument: int = 0  # the reader's: a register's index, an enum ppb_ibs_field or an enum ppb_mem_field
    missing: str = ""  # when a sample lacks it, in words; empty if never
    aliases: tuple[str, ...] = ()
    ibs: tuple[Pmu, ...] = ()  # the IBS PMUs that give it

    @property
    def numeric(self) -> bool:
        return np.dtype(self.dtype).kind in "ub"

    @property
    def bits(self) -> int:
        """The width that `signed()` extends from."""
        return np.dtype(self.dtype).itemsize * 8


def _plain(name: str, dtype: str, sample: Sample, text: str, missing: str = "", *aliases: str) -> Field:
    return Field(name, dtype, sample, text, (name,), name, missing=missing, aliases=aliases)


_WEIGHTS = Sample.WEIGHT_STRUCT
_UNMEASURED = "0; a processor or driver without it"
_GENERAL = (
    _plain("ip", "uint64", Sample.IP, "instruction address"),
    _plain("pid", "uint32", Sample.TID, "process id, as the caller sees it"),
    _plain("tid", "uint32", Sample.TID, "thread id, as the caller sees it"),
    _plain("time", "uint64", Sample.TIME, "nanoseconds; CLOCK_MONOTONIC, unless perf recorded it"),
    _plain("cpu", "uint32", Sample.CPU, "CPU number"),
    _plain("period", "uint64", Sample.PERIOD, "events that the sample stands for"),
    _plain("id", "uint64", Sample.ID, "the kernel's id of the event"),
    _plain("comm", "S16", _NO_BIT, "the thread's name, of at most 15 bytes"),
    _plain("uid", "uint32", _NO_BIT, "real user id"),
    _plain("gid", "uint32", _NO_BIT, "real group id"),
    _plain("cgroup", "uint64", Sample.CGROUP, "cgroup id; a filter can compare it with a path"),
    Field("kernel", "bool", _NO_BIT, "taken in kernel mode", ("misc",), "kernel"),
    Field("user", "bool", _NO_BIT, "taken in user mode", ("misc",), "user"),
    _plain("addr", "uint64", Sample.ADDR, "data address", "0, except on faults and breakpoints"),
    _plain("phys_addr", "uint64", Sample.PHYS_ADDR, "physical address of `addr`", "0"),
    _plain("data_pgsz", "uint64", Sample.DATA_PAGE_SIZE, "bytes in the page of `addr`", "0"),
    _plain("code_pgsz", "uint64", Sample.CODE_PAGE_SIZE, "bytes in the page of `ip`", "0"),
    _plain("weight", "uint64", _WEIGHTS, "the first weight: a load's latency in cycles", "0", "weight1"),
    _plain("weight2", "uint16", _WEIGHTS, "the second weight: instruction latency", _UNMEASURED, "ins_lat"),
    _plain(
        "weight3",
        "uint16",
        _WEIGHTS,
        "the third weight: retirement latency, or cycles in a pipeline stage",
        _UNMEASURED,
        "retire_lat",
        "p_stage_cyc",
    ),
    _plain("txn", "uint64", Sample.TRANSACTION, "flags of a hardware transaction's abort"),
    _plain("value", "uint64", _NO_BIT, "what a watchpoint's memory holds", "unreadable memory"),
    _plain("raw", "object", Sample.RAW, "the PMU's raw data, as bytes"),
    Field("raw.size", "uint32", Sample.RAW, "bytes of raw data", ("raw",), "raw_size"),
    _plain("branches", "object", Sample.BRANCH_STACK, "the last branches, newest first"),
    Field("stack", "object", Sample.CALLCHAIN, "frames, leaf first", ("callchain",), "stack"),
    _plain("data_src", "uint64", Sample.DATA_SRC, "perf's whole word on a memory access"),
)

#: The values of `state`, in the order of enum ppb_state.
STATES = ("running", "sleep", "io", "preempted")

HOOKS_GIVE = (
    "off-cpu gives `wait`, `state` and `waker`, wall-clock gives `state`, and a Call `arg0` to `arg5`."
)

#: The fields that only the scheduler and calls give.
OF_HOOKS = (
    _plain("wait", "uint64", _NO_BIT, "nanoseconds that the thread was off the CPU"),
    _plain("state", "uint8", _NO_BIT, f"what the thread was doing: {', '.join(STATES)}"),
    _plain(
        "waker", "uint32", _NO_BIT, "the thread that ended the wait", "no thread did, or an interrupt did"
    ),
    *(
        Field(f"arg{n}", "uint64", _NO_BIT, f"a call's integer argument {n}", (f"arg{n}",), "arg", n)
        for n in range(6)
    ),
)

_MEMORY_HELP = {
    "mem_op": "kind of access",
    "mem_lvl": "level that served the access",
    "mem_snoop": "result of snooping",
    "mem_remote": "served by another node",
    "mem_lock": "locked access",
    "mem_dtlb": "data TLB lookup",
    "mem_blk": "why the access was blocked",
    "mem_hops": "distance to the source",
}

#: perf's index of each register. A 64-bit x86 kernel refuses ds, es, fs and gs (12 to 15).
REGISTERS: Mapping[str, Mapping[int, str]] = {
    "x86_64": dict(enumerate(("ax", "bx", "cx", "dx", "si", "di", "bp", "sp", "ip", "flags", "cs", "ss")))
    | {n + 8: f"r{n}" for n in range(8, 16)},
    "aarch64": {n: f"x{n}" for n in range(30)} | {30: "lr", 31: "sp", 32: "pc"},
}
_REGISTER_ALIASES = {
    "x86_64": {REGISTERS["x86_64"][n]: "r" + REGISTERS["x86_64"][n] for n in range(10)},
    "aarch64": {"x29": "fp", "lr": "x30"},
}


def _memory_fields() -> Iterator[Field]:
    for index, name in enumerate(VALUES):
        aliases = ("mem_lvlnum",) if name == "mem_lvl" else ()
        yield Field(
            name, "uint8", Sample.DATA_SRC, _MEMORY_HELP[name], ("data_src",), "mem", index, "", aliases
        )


def _ibs_fields() -> Iterator[Field]:
    for index, (name, ibs) in enumerate(IBS_FIELDS.items()):
        reasons = dict.fromkeys(rule.missing for decoder in ibs.decoders.values() for rule in decoder.rules)
        missing, pmus = "; ".join(reasons) or "a cut-off record", tuple(ibs.decoders)
        yield Field(f"ibs.{name}", ibs.dtype, Sample.RAW, ibs.help, ("raw",), "ibs", index, missing, ibs=pmus)


def register_fields(arch: str) -> Iterator[Field]:
    for index, register in REGISTERS.get(arch, {}).items():
        name, alias = f"reg.{register}", _REGISTER_ALIASES[arch].get(register)
        aliases = (f"reg.{alias}",) if alias else ()
        yield Field(
            name, "uint64", Sample.REGS_INTR, "register at the sample", (name,), "reg", index, "", aliases
        )


@cache
def fields_of(arch: str | None) -> Mapping[str, Field]:
    """Every field by its canonical name, with the registers of `arch`, or of this machine for None."""
    registers = register_fields(arch or os.uname().machine)
    return {
        field.name: field for field in (*_GENERAL, *OF_HOOKS, *_memory_fields(), *_ibs_fields(), *registers)
    }


@cache
def spellings(arch: str | None) -> Mapping[str, Field]:
    """Every field by its name and by each alias."""
    return {name: field for field in fields_of(arch).values() for name in (field.name, *field.aliases)}


def find_field(name: str, arch: str | None = None) -> Field | None:
    return spellings(arch).get(name.strip().lower())


FIELDS = fields_of(None)
