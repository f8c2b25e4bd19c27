"""Which fields an event can give, and what it must be asked for to give them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from pyperfbpf.errors import printable
from pyperfbpf.fields.bits import Sample
from pyperfbpf.fields.table import FIELDS
from pyperfbpf.filters import tree
from pyperfbpf.perf.events import BP_EXECUTE, Event

#: What the kernel works out as it prepares a sample, and a program cannot.
PREPARED = Sample.PHYS_ADDR | Sample.DATA_PAGE_SIZE | Sample.CODE_PAGE_SIZE

_MEMORY = Sample.WEIGHT_STRUCT | Sample.DATA_SRC | Sample.TRANSACTION
_OF_A_PMU = _MEMORY | Sample.RAW | Sample.BRANCH_STACK
_OF_AN_ACCESS = Sample.ADDR | Sample.PHYS_ADDR | Sample.DATA_PAGE_SIZE
_SEE = "See `pyperfbpf list fields`."


def why_not(event: Event, name: str) -> str | None:
    """Why the event never gives a field, and the cure; None if it may."""
    field, attr = FIELDS.get(name), event.variants[0].attr
    if field is None:
        return None
    cure, imprecise = None, event.kind == "hardware" and not (event.ibs or attr.precise)
    if field.ibs and event.ibs not in field.ibs:
        cure = f"{' and '.join(f'ibs_{pmu}//' for pmu in field.ibs)} can, on AMD processors."
    elif name == "value" and (event.kind != "breakpoint" or attr.bp_type == BP_EXECUTE):
        cure = "It is what a watchpoint's memory holds. For other memory, use mem.u64(address)."
    elif field.sample & _MEMORY and event.kind != "hardware":
        cure = "Memory events measure it, such as ibs_op// or mem-loads."
    elif field.sample & _OF_A_PMU and event.kind != "hardware":
        cure = "Only hardware events give it."
    elif field.sample & _OF_AN_ACCESS and event.kind in ("clock", "software"):
        cure = "page-faults, watchpoints and memory events such as mem-loads have a data address."
    elif field.sample & (_MEMORY | _OF_AN_ACCESS) and event.ibs == "fetch":
        cure = "A fetch accesses no data. Its own address and latency are among the ibs.* fields."
    elif name == "weight3" and event.ibs:  # the driver leaves it uninitialised
        cure = "IBS has two weights: `weight`, a load's latency, and `weight2`, from tagging to retirement."
    elif field.sample & (_MEMORY | _OF_AN_ACCESS) and imprecise:
        cure = "Only precise memory events measure it, such as mem-loads:pp or ibs_op//."
    return cure and f"`{name}` is not measured by {printable(event.name)}\n{cure} {_SEE}"


def fields_read(node: tree.Node | None) -> Iterator[str]:
    for part in tree.walk(node) if node else ():
        if isinstance(part, tree.Read):
            yield part.name
        elif isinstance(part, tree.Load):
            yield part.space
        elif isinstance(part, tree.Has):
            yield "stack" if part.sequence == "stack" else "branches"
        elif isinstance(part, tree.CommIn):
            yield "comm"


def sample_bits(names: Iterable[str]) -> Sample:
    bits = Sample(0)
    for name in names:
        bits |= FIELDS[name].sample if name in FIELDS else 0
    return bits


def only_from_event(event: Event, arch: str) -> Sample:
    """The fields that a program can read only if the sampling event has them in its sample_type."""
    if event.kind != "hardware":
        return PREPARED
    # Only the driver has the interrupt's registers, to unwind from.
    of_the_driver = Sample.REGS_INTR | Sample.CALLCHAIN if is_exact(event, arch) else 0
    return PREPARED | _OF_A_PMU | Sample.ADDR | of_the_driver


def is_exact(event: Event, arch: str) -> bool:
    """Whether PEBS or IBS records the sampled instruction, so that its registers are not the interrupt's."""
    return arch == "x86_64" and bool(event.ibs or event.variants[0].attr.precise)
