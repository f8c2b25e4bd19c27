"""Decodes the raw records of AMD's instruction-based sampling (IBS), field by field.

include/pyperfbpf/ibs.h does the same in the kernel, and a test holds that the two agree.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pyperfbpf.caching import cached_property
from pyperfbpf.fields.data_src import bits
from pyperfbpf.fields.ragged import load
from pyperfbpf.fields.store import Array, Mask, Ragged

Pmu = Literal["op", "fetch"]

_OP_RIP, _OP_DATA, _OP_DATA2, _OP_DATA3, _OP_LINEAR, _OP_PHYSICAL, _OP_TARGET = range(1, 8)
_FETCH_CTL, _FETCH_LINEAR, _FETCH_PHYSICAL, _FETCH_EXTD = range(4)
_CAP_TARGET, _CAP_RIP_INVALID, _CAP_EXTD, _CAP_ZEN4, _CAP_PAGE_SIZE = 5, 7, 9, 11, 19
_SOURCE_IO = 7
_PAGE_SIZES = np.array([1 << 12, 1 << 21, 1 << 30, 0], np.uint64)
_PAGE_SIZES_1347 = np.array([1 << 12, 1 << 14, 1 << 21, 1 << 30], np.uint64)


class _Records:
    """The raw data of many samples. Each holds a u32 of capabilities and then 64-bit registers.

    A register is extracted when a field first needs it.
    """

    def __init__(self, raw: Ragged, errata: bool) -> None:
        self._raw = raw
        self._registers: dict[int, Array] = {}
        self.errata = errata

    def register(self, index: int) -> Array:
        if index not in self._registers:
            self._registers[index] = load(self._raw, np.uint64(4 + 8 * index), 8)[0]
        return self._registers[index]

    def holds(self, index: int) -> Mask:
        return self._raw.lengths >= 12 + 8 * index

    def bit(self, index: int, bit: int) -> Mask:
        return (self.register(index) & np.uint64(1 << bit)).astype(np.bool_)

    def can(self, capability: int) -> Mask:
        return (self._capabilities & np.uint32(1 << capability)).astype(np.bool_)

    @cached_property
    def _capabilities(self) -> Array:
        return load(self._raw, np.uint64(0), 4)[0]


_Read = Callable[[_Records], Array]


@dataclass(frozen=True)
class Rule:
    """A condition under which a field is valid. `missing` describes, for the docs, the samples that fail it."""

    holds: _Read
    missing: str


@dataclass(frozen=True)
class Decoder:
    """How to read a field from the records of one PMU, and the rules that must all hold for it to be valid."""

    read: _Read
    rules: tuple[Rule, ...] = ()


def _bits(index: int, lowest: int, width: int, *rules: Rule) -> Decoder:
    return Decoder(lambda r: bits(r.register(index), lowest, width), rules)


def _source(r: _Records) -> Array:
    data2 = r.register(_OP_DATA2)
    source: Array = bits(data2, 0, 3) | (bits(data2, 6, 2) << np.uint64(3)) * r.can(_CAP_ZEN4)
    return source


def _op_page_size(r: _Records) -> Array:
    huge, gigantic = (r.bit(_OP_DATA3, l1) | r.bit(_OP_DATA3, l2) for l1, l2 in ((4, 6), (5, 19)))
    coded = bits(r.register(_OP_DATA3), 4, 2).astype(np.intp)
    sizes: Array = _PAGE_SIZES[np.where(r.can(_CAP_PAGE_SIZE), coded, np.where(gigantic, 2, huge))]
    return sizes


def _fetch_page_size(r: _Records) -> Array:
    sizes: Array = (_PAGE_SIZES_1347 if r.errata else _PAGE_SIZES)[bits(r.register(_FETCH_CTL), 53, 2)]
    return sizes


def _width(r: _Records) -> Array:
    width: Array = np.uint64(1) << bits(r.register(_OP_DATA3), 22, 4) >> np.uint64(1)
    return width


def _not_zero(read: _Read, missing: str) -> Rule:
    return Rule(lambda r: read(r) != 0, missing)


_LINEAR = Rule(lambda r: r.bit(_OP_DATA3, 17), "no valid linear address")
_PHYSICAL = Rule(lambda r: r.bit(_OP_DATA3, 18), "no valid physical address")
_LOOKED_UP = (
    _LINEAR,
    Rule(lambda r: _PHYSICAL.holds(r) | ~r.can(_CAP_PAGE_SIZE), "from Zen 5, no valid physical address"),
)
_CACHED = Rule(lambda r: ~r.bit(_OP_DATA3, 14), "uncached access")
_TIMED = Rule(lambda r: r.bit(_OP_DATA3, 0) | ~r.bit(_OP_DATA3, 7), "a miss that is not a load")
_BRANCH = Rule(lambda r: r.bit(_OP_DATA, 37), "not a retired branch")
_RIP = Rule(lambda r: ~(r.can(_CAP_RIP_INVALID) & r.bit(_OP_DATA, 38)), "marked invalid")
_TARGET = Rule(lambda r: r.can(_CAP_TARGET) & r.holds(_OP_TARGET), "a CPU without the register")
_UNSPOILED = Rule(lambda r: ~((r.bit(_OP_DATA3, 16) | r.bit(_OP_DATA3, 21)) & r.errata), "erratum 1293")
_SOURCED = (
    Rule(lambda r: r.bit(_OP_DATA3, 0), "not a load"),
    _not_zero(_source, "no source given"),
    Rule(lambda r: _CACHED.holds(r) | (_source(r) == _SOURCE_IO), "uncached access other than I/O"),
    _UNSPOILED,
)
_FETCHED = Rule(lambda r: r.bit(_FETCH_CTL, 49), _LINEAR.missing)
_TRANSLATED = Rule(lambda r: r.bit(_FETCH_CTL, 52), _PHYSICAL.missing)
_COMPLETE = Rule(lambda r: r.bit(_FETCH_CTL, 50), "incomplete fetch")
_ZEN4 = Rule(lambda r: r.can(_CAP_ZEN4), "before Zen 4")
_EXTD = Rule(lambda r: r.can(_CAP_EXTD) & r.holds(_FETCH_EXTD), _TARGET.missing)
_NO_1238 = Rule(lambda r: r.holds(_FETCH_CTL) & (not r.errata), "erratum 1238")


@dataclass(frozen=True)
class IbsField:
    """One `ibs.*` field, with a decoder for each of the two IBS PMUs that measures it."""

    dtype: str
    help: str
    op: Decoder | None = None
    fetch: Decoder | None = None

    @property
    def decoders(self) -> Mapping[Pmu, Decoder]:
        both: dict[Pmu, Decoder | None] = {"op": self.op, "fetch": self.fetch}
        return {pmu: decoder for pmu, decoder in both.items() if decoder}


def _op_flag(text: str, index: int, bit: int, *rules: Rule) -> IbsField:
    return IbsField("bool", text, op=_bits(index, bit, 1, *rules))


def _op_count(text: str, index: int, lowest: int, *rules: Rule) -> IbsField:
    return IbsField("uint16", text, op=_bits(index, lowest, 16, *rules))


def _fetch_flag(text: str, bit: int, *rules: Rule) -> IbsField:
    return IbsField("bool", text, fetch=_bits(_FETCH_CTL, bit, 1, *rules))


#: In the order of enum ppb_ibs_field.
IBS_FIELDS: Mapping[str, IbsField] = {
    "lin_addr": IbsField(
        "uint64",
        "virtual address of the data or of the fetch",
        _bits(_OP_LINEAR, 0, 64, _LINEAR),
        _bits(_FETCH_LINEAR, 0, 64, _FETCHED),
    ),
    "phys_addr": IbsField(
        "uint64",
        "physical address of the data or of the fetch",
        _bits(_OP_PHYSICAL, 0, 64, _PHYSICAL),
        _bits(_FETCH_PHYSICAL, 0, 64, _TRANSLATED),
    ),
    "page_size": IbsField(
        "uint64",
        "bytes in the page of that address",
        Decoder(_op_page_size, (_PHYSICAL, _not_zero(_op_page_size, "reserved size"))),
        Decoder(_fetch_page_size, (_TRANSLATED, _not_zero(_fetch_page_size, "reserved size"))),
    ),
    "l2_miss": IbsField(
        "bool",
        "missed the L2 cache",
        _bits(_OP_DATA3, 20, 1, _CACHED, _UNSPOILED),
        _bits(_FETCH_CTL, 58, 1, _COMPLETE),
    ),
    "rip": IbsField("uint64", "address of the op's instruction", _bits(_OP_RIP, 0, 64, _RIP)),
    "ld_op": _op_flag("a load", _OP_DATA3, 0),
    "st_op": _op_flag("a store", _OP_DATA3, 1),
    "dc_miss": _op_flag("missed the L1 data cache", _OP_DATA3, 7, _CACHED),
    "dc_miss_lat": _op_count("cycles from that miss until the data came", _OP_DATA3, 32, _CACHED, _TIMED),
    "dc_l1tlb_miss": _op_flag("missed the L1 data TLB", _OP_DATA3, 2, *_LOOKED_UP),
    "dc_l2tlb_miss": _op_flag("missed the L2 data TLB", _OP_DATA3, 3, *_LOOKED_UP),
    "tlb_refill_lat": _op_count("cycles to refill the L1 data TLB", _OP_DATA3, 48, *_LOOKED_UP),
    "dc_mis_acc": _op_flag("a misaligned access", _OP_DATA3, 8),
    "dc_locked_op": _op_flag("a locked access", _OP_DATA3, 15),
    "dc_wc_mem_acc": _op_flag("an access to write-combining memory", _OP_DATA3, 13),
    "dc_uc_mem_acc": _op_flag("an access to uncached memory", _OP_DATA3, 14),
    "dc_miss_no_mab_alloc": _op_flag("a miss that got no miss buffer of its own", _OP_DATA3, 16, _CACHED),
    "sw_pf": _op_flag("a software prefetch", _OP_DATA3, 21),
    "mem_width": IbsField("uint16", "bytes accessed", Decoder(_width, (_not_zero(_width, "no access"),))),
    "open_mem_reqs": IbsField(
        "uint8", "memory requests in flight when the data came", _bits(_OP_DATA3, 26, 6, _CACHED, _UNSPOILED)
    ),
    "data_src": IbsField("uint8", "where the data came from, in AMD's numbers", Decoder(_source, _SOURCED)),
    "rmt_node": _op_flag("the data came from another node", _OP_DATA2, 4, *_SOURCED),
    "comp_to_ret_ctr": _op_count("cycles from completion to retirement", _OP_DATA, 0),
    "tag_to_ret_ctr": _op_count("cycles from tagging to retirement", _OP_DATA, 16),
    "brn_ret": _op_flag("a retired branch", _OP_DATA, 37),
    "brn_taken": _op_flag("the branch was taken", _OP_DATA, 35, _BRANCH),
    "brn_misp": _op_flag("the branch was mispredicted", _OP_DATA, 36, _BRANCH),
    "brn_return": _op_flag("the branch was a return", _OP_DATA, 34, _BRANCH),
    "br_target": IbsField("uint64", "the branch's target", _bits(_OP_TARGET, 0, 64, _BRANCH, _TARGET)),
    "microcode": _op_flag("the op came from microcode", _OP_DATA, 40),
    "fetch_lat": IbsField("uint16", "cycles that the fetch took", fetch=_bits(_FETCH_CTL, 32, 16)),
    "fetch_comp": _fetch_flag("the fetch completed", 50),
    "ic_miss": _fetch_flag("missed the L1 instruction cache", 51, _NO_1238),
    "oc_miss": _fetch_flag("missed the op cache", 60, _ZEN4),
    "l3_miss": _fetch_flag("missed the L3 cache", 61, _ZEN4),
    "l1tlb_miss": _fetch_flag("missed the L1 instruction TLB", 55),
    "l2tlb_miss": _fetch_flag("missed the L2 instruction TLB", 56),
    "itlb_refill_lat": IbsField(
        "uint16", "cycles to refill the L1 instruction TLB", fetch=_bits(_FETCH_EXTD, 0, 16, _EXTD)
    ),
}


def decode(raw: Ragged, name: str, pmu: Pmu, errata: bool) -> tuple[Array, Mask]:
    """Returns one field of records that all come from `pmu`, and a mask of the records that lack it."""
    field = IBS_FIELDS[name]
    records, decoder = _Records(raw, errata), field.decoders[pmu]
    valid = records.holds(_OP_PHYSICAL if pmu == "op" else _FETCH_PHYSICAL)
    for rule in decoder.rules:
        valid &= rule.holds(records)
    values = decoder.read(records).astype(field.dtype)
    values *= valid
    return values, ~valid
