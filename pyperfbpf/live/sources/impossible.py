"""Finds the conditions of a filter that this processor's samples can never meet, and says what works instead."""

from __future__ import annotations

from collections.abc import Iterator

from pyperfbpf.errors import printable
from pyperfbpf.fields import processors
from pyperfbpf.fields.data_src import VALUES
from pyperfbpf.fields.store import Machine
from pyperfbpf.filters import tree
from pyperfbpf.perf.events import Event

#: The values that the IBS driver never gives, on any processor, and what it gives instead.
_NOT_FROM_IBS = {
    "mem_op": (("pfetch", "exec"), "It gives `load` and `store`; a prefetch is `ibs.sw_pf`."),
    "mem_lvl": (("l0", "l2_mhb", "l4", "msc"), "It has no such level."),
    "mem_snoop": (("none", "hit", "miss", "fwd", "peer"), "Its only snoop is `hitm`, which Zen 3 lacks too."),
    "mem_dtlb": (
        ("any_hit", "any_miss", "l1_miss", "walk", "os"),
        "It gives `l1_hit`, `l2_hit` and `l2_miss`. See also `ibs.dc_l1tlb_miss`.",
    ),
    "mem_blk": (("by_data", "by_addr"), "Only Intel's processors say why a load was blocked."),
}
_ANY_CACHE = "`mem_lvl == any_cache` finds the loads that L3 or another core's cache served."


def impossible(event: Event, machine: Machine, where: tree.Condition) -> Iterator[str]:
    name = printable(event.name)
    nodes = list(tree.walk(where))
    sought = {pair for node in nodes for pair in _sought(node)}
    for field, value, cure in _lacking_values(event, machine.cpuid):
        if (field, VALUES[field][value]) in sought:
            yield f"`{field}` is never `{value}` for {name} on this processor. {cure}"
    for field, cure in _lacking_fields(event, machine):
        if tree.Read(field) in nodes:
            yield f"{name} does not measure `{field}` on this machine, so it is always missing. {cure}"


def _sought(node: tree.Node) -> Iterator[tuple[str, int]]:
    """Each field of `data_src` that the node tests for being a certain value, with that value."""
    if isinstance(node, tree.Compare) and node.op in ("==", "!="):
        for field, value in ((node.left, node.right), (node.right, node.left)):
            if isinstance(field, tree.Read) and isinstance(value, tree.Const):
                yield field.name, value.value
    elif isinstance(node, tree.Member) and isinstance(node.value, tree.Read):
        bounds = node.region.bounds if isinstance(node.region, tree.Ranges) else ()
        for number in VALUES.get(node.value.name, {}).values():
            if sum(bound <= number for bound in bounds) % 2:
                yield node.value.name, number


def _lacking_values(event: Event, cpuid: str | None) -> Iterator[tuple[str, str, str]]:
    if event.ibs != "op":
        return
    for field, (values, cure) in _NOT_FROM_IBS.items():
        yield from ((field, value, cure) for value in values)
    if processors.is_zen3(cpuid):
        yield "mem_snoop", "hitm", f"Zen 3 does not record a line's state. {_ANY_CACHE}"
    if processors.is_before_zen4(cpuid):
        yield "mem_lvl", "l3", f"Before Zen 4, {_ANY_CACHE}"
        yield from (("mem_lvl", value, "That takes Zen 4.") for value in ("cxl", "pmem"))


def _lacking_fields(event: Event, machine: Machine) -> Iterator[tuple[str, str]]:
    for field in ("weight2", "weight3")[processors.pebs_weights(machine) - 1 :]:
        yield field, "`weight` is a load's latency."
    if event.ibs and processors.is_before_zen4(machine.cpuid):
        yield from ((f, "It takes Zen 4. `ibs.l2_miss` works.") for f in ("ibs.oc_miss", "ibs.l3_miss"))
    if event.ibs and processors.has_ibs_errata(machine.cpuid):
        yield "ibs.ic_miss", "Erratum 1238 spoils it. `ibs.fetch_lat` and `ibs.l2_miss` work."
