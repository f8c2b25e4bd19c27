"""The whole program that the dispatcher calls: the filter, then whatever is to be done with a kept sample."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from pyperfbpf._native import lib
from pyperfbpf.filters import tree
from pyperfbpf.filters.kernel import labels, python
from pyperfbpf.filters.kernel.assembler import FP, R0, R1, R2, R3, Code, Label
from pyperfbpf.filters.kernel.expressions import COMM, Expressions
from pyperfbpf.filters.kernel.frame import CONTEXT, CPU, WORD, Frame, Function, offset_of
from pyperfbpf.filters.kernel.regions import Exits
from pyperfbpf.filters.kernel.symbol_ranges import SymbolRanges

CPUS, COUNTS, LENT_STACKS = "cpus", "counts", "ppb_stacks"  # maps

_MAP_LOOKUP_ELEM, _GET_SMP_PROCESSOR_ID = 1, 8


class Route(enum.Enum):
    """How a kept sample leaves."""

    PLAIN = enum.auto()  # the sampling event writes it, having prepared it before the filter ran
    OUTPUT = enum.auto()  # as the payload of an output event, which prepares it only then
    COUNT = enum.auto()  # it does not: the payload is the key under which it is counted


@dataclass(frozen=True)
class Action:
    """The payload is a word of bits for the absent slots, the slots, the sections, and the texts of labels."""

    route: Route
    slots: Mapping[str, tree.Value] = field(default_factory=dict)
    sections: tuple[str, ...] = ()
    program: bool = False
    limit: bool = False
    signal: int = 0
    #: `stack has` and the keys of counts see the whole stack that we unwind, and not the kernel's call chain.
    walks: bool = False
    #: The user's program reads the whole stack, from its map LENT_STACKS.
    lends_stack: bool = False
    #: Beside a section of Python's frames, the native stack is wanted even of a thread that has some.
    mixed: bool = False
    #: For a hook, its kind of program (enum ppb_entry). Such a program is linked with hook.bpf.c's routines.
    entry: int | None = None
    #: How many slots each CPU has.
    lanes: int = 1
    #: For a tracepoint, the size of its record without the strings.
    record_size: int = 0
    #: The id of a gate that follows tasks, or 0. Other gates are the dispatcher's business.
    task_gate: int = 0

    @property
    def labels(self) -> dict[str, str]:
        """The slots that hold the id of a label's value, each with that label's field."""
        reads = ((name, value) for name, value in self.slots.items() if isinstance(value, tree.Read))
        return {name: read.name for name, read in reads if labels.is_label(read)}

    def needs_walker(self, where: tree.Condition | None) -> bool:
        """Whether the program for this filter calls the routines of unwind.bpf.c."""
        searches = tree.searches_stack(where, *self.slots.values())
        counts = self.route is Route.COUNT and "callchain" in self.sections
        return "stack_copy" in self.sections or self.lends_stack or (self.walks and (searches or counts))

    def routine_for(self, section: str) -> str:
        """A call chain that we unwind is followed by the section for what is left to unwind."""
        if section == "python_stack" and self.route is Route.COUNT:
            return "append_python_key"
        if section == "raw" and self.entry is not None:
            return "append_record"
        if section == "callchain" and self.route is Route.COUNT:
            return "append_stack_key" if self.walks else "append_chain_key"
        return (
            "append_stack"
            if section == "callchain" and "stack_copy" in self.sections
            else f"append_{section}"
        )

    @property
    def fixed_size(self) -> int:
        """Of the payload before its sections."""
        return WORD * (1 + sum(1 + (value == COMM) for value in self.slots.values()))

    def offset_of(self, slot: str) -> int:
        """Where a slot is in the payload."""
        before = list(self.slots.values())[: list(self.slots).index(slot)]
        return WORD * (1 + sum(1 + (value == COMM) for value in before))


def generate(
    where: tree.Condition | None,
    action: Action,
    locate: Callable[[tree.Symbols], SymbolRanges],
    routines: Mapping[Hashable, Code],
) -> tuple[Code, Frame]:
    asm, frame = Function(routines), Frame(walks=action.walks, anchors_python=action.mixed)
    frame.record_size = action.record_size
    exits, dropped = Exits(Label(), Label(), Label()), Label()
    _find_cpu(asm, action)
    if action.entry == lib.PPB_ENTRY_ASLEEP:  # An iterator cannot make a tail call, so it has no dispatcher.
        asm.routine("claim_wait", CPU)
        asm.jump_if(R0, "==", 0, dropped)
    if action.task_gate:
        labels.jump_if_inside(asm, frame, action.task_gate, inside := Label())
        _increment(asm, "gated")
        _leave(asm, action)
        asm.place(inside)
    if action.needs_walker(where):
        asm.store(CPU, offset_of("has_stack"), 0)
    expressions = Expressions(asm, frame, [*filter(None, [where]), *action.slots.values()], locate)
    if where is not None:
        expressions.condition(where, exits)
        asm.place(exits.unknown)
        _increment(asm, "undecided")
        asm.place(exits.false)
        _increment(asm, "filtered")
        _leave(asm, action)
    asm.place(exits.true)
    if action.program:
        _ask_program(asm, frame, action)
        asm.jump_if(R0, "==", 0, dropped)
    if action.limit:
        asm.routine("take_one", CPU)
        asm.jump_if(R0, "==", 0, dropped)
    _keep(asm, frame, expressions, action, dropped)
    if action.signal:
        asm.routine("send_signal", CPU, action.signal)
    _leave(asm, action, kept=True)
    asm.place(dropped)
    _leave(asm, action)
    return asm.code, frame


def _find_cpu(asm: Function, action: Action) -> None:
    asm.set(CONTEXT, R1)
    if action.entry in (
        None,
        lib.PPB_ENTRY_TRACEPOINT,
        lib.PPB_ENTRY_RESUME,
    ):  # These work in the first lane.
        asm.call_helper(_GET_SMP_PROCESSOR_ID)
        if action.lanes > 1:
            asm.compute("*", R0, action.lanes)
        asm.store(FP, -WORD, R0)
        asm.load_map(R1, CPUS)
        asm.address(R2, FP, -WORD)
        asm.call_helper(_MAP_LOOKUP_ELEM)
    else:
        asm.call("find_slot")
    asm.jump_if(R0, "!=", 0, found := Label())
    asm.leave(action.entry == lib.PPB_ENTRY_TRACEPOINT)
    asm.place(found)
    asm.set(CPU, R0)
    asm.save_bases()


def _ask_program(asm: Function, frame: Frame, action: Action) -> None:
    """Leaves in R0 whether the user's program keeps the sample."""
    if not action.lends_stack:
        asm.routine("ask_program", CPU)
        return
    with frame.temporary() as verdict:
        asm.load_map(R3, LENT_STACKS)
        asm.routine("lend_stack", CPU, R3)
        asm.routine("ask_program", CPU)
        asm.store(CPU, verdict, R0)
        asm.load_map(R2, LENT_STACKS)
        asm.routine("take_stack_back", R2)
        asm.load(R0, CPU, verdict)


def _leave(asm: Function, action: Action, *, kept: bool = False) -> None:
    """The result tells the kernel to go on with the event: to write our sample, or to show others a tracepoint."""
    if action.entry == lib.PPB_ENTRY_CALL:
        asm.store(CPU, offset_of("hit", "owner"), 0)
    asm.leave(action.entry == lib.PPB_ENTRY_TRACEPOINT or (kept and action.route is Route.PLAIN))


def _increment(asm: Function, counter: str) -> None:
    asm.load(R0, CPU, offset_of("counters", counter))
    asm.compute("+", R0, 1)
    asm.store(CPU, offset_of("counters", counter), R0)


def _keep(asm: Function, frame: Frame, expressions: Expressions, action: Action, dropped: Label) -> None:
    if action.route is Route.PLAIN:
        _increment(asm, "kept")
        return
    if action.labels:
        labels.find(asm, frame)
    _fill_slots(asm, expressions, action.slots)
    if "python_stack" in action.sections:
        python.walk(asm, frame)
        if not action.mixed:
            asm.routine("prefer_python", CPU)
    asm.set(R0, action.fixed_size)
    for section in action.sections:
        if section == "python_stack" and action.route is Route.COUNT:
            # A key has room for the longest chain.
            asm.set(R0, action.fixed_size + WORD * lib.PPB_CHAIN_WORDS)
        asm.routine(action.routine_for(section), CPU, R0)
        if action.route is Route.COUNT and section == "callchain":
            asm.routine("note_files", CPU, action.offset_of("exec_id"))
    if action.labels and action.route is Route.COUNT and action.sections[-1:] == ("callchain",):
        asm.set(R0, action.fixed_size + WORD * lib.PPB_CHAIN_WORDS)
    for label in action.labels.values():
        labels.append(asm, label, as_key=action.route is Route.COUNT)
    if action.entry == lib.PPB_ENTRY_ASLEEP:
        asm.store(CPU, offset_of("scalar"), R0)
        asm.routine("is_still_waiting", CPU)
        asm.jump_if(R0, "==", 0, dropped)
        asm.load(R0, CPU, offset_of("scalar"))
    if action.route is Route.COUNT:
        asm.load_map(R3, COUNTS)
        asm.routine("count", CPU, R3)
    else:
        asm.routine("deliver", CPU, R0)


def _fill_slots(asm: Function, expressions: Expressions, slots: Mapping[str, tree.Value]) -> None:
    absent = offset_of("payload")
    asm.store(CPU, absent, 0)
    at = absent + WORD
    for bit, value in enumerate(slots.values()):
        unknown, filled = Label(), Label()
        expressions.value(value, unknown)
        asm.jump(filled)
        asm.place(unknown)
        asm.load(R0, CPU, absent)
        asm.compute("|", R0, 1 << bit)
        asm.store(CPU, absent, R0)
        asm.set(R0, 0)
        asm.set(R1, 0)
        asm.place(filled)
        for register in (R0, R1) if value == COMM else (R0,):
            asm.store(CPU, at, register)
            at += WORD
