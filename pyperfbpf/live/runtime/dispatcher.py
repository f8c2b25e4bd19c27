"""The BPF side of one event: the dispatcher, its maps, and the filter that it calls."""

from __future__ import annotations

import mmap
import os
import struct
from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.bpf.object import BpfObject
from pyperfbpf.bpf.programs import Program
from pyperfbpf.bpf.raw import MMAPABLE, PRESERVE_ELEMS, RDONLY_PROG, MapType, RawMap, load_program
from pyperfbpf.errors import BpfError, UsageError
from pyperfbpf.fields.bits import Sample
from pyperfbpf.fields.store import Array
from pyperfbpf.filters import tree
from pyperfbpf.filters.kernel import python
from pyperfbpf.filters.kernel.assembler import CALL, INSTRUCTION, too_complex
from pyperfbpf.filters.kernel.frame import TABLE
from pyperfbpf.filters.kernel.linker import GLOBAL_ROUTINES, link, routines_of
from pyperfbpf.filters.kernel.program import COUNTS, CPUS, LENT_STACKS, Route, generate
from pyperfbpf.filters.kernel.symbol_ranges import SymbolRanges
from pyperfbpf.live.planning.sampler import SamplerPlan
from pyperfbpf.live.runtime.counting import count_table
from pyperfbpf.live.runtime.interpreters import Interpreters
from pyperfbpf.live.runtime.members import Members
from pyperfbpf.live.runtime.unwinding import Unwinding
from pyperfbpf.live.system import probes
from pyperfbpf.perf.attr import Flag

_COUNTERS = [name for name, _ in ffi.typeof("struct ppb_counters").fields]
_CLAIM_SIZE, _CLAIMS = 24, 1 << 16
_UNWINDING_HELPERS = (27, 67)  # bpf_get_stackid and bpf_get_stack
_FUNCTION_TYPES = ("ppb_filter", "any_routine", "any_global_routine")
_TOO_COMPLEX = ("too complex", "too large")


class Dispatcher:
    """The BPF program that one event is attached to. What it opens is closed by `stack`.

    Where its event fires on whole CPUs, it ignores the threads that Profilers run. If it stands in for events on
    the target's threads, it also ignores all but the `members`.
    """

    def __init__(
        self,
        stack: ExitStack,
        plan: SamplerPlan,
        cpus: Sequence[int],
        unwinding: Unwinding,
        interpreters: Interpreters,
        members: Members | None = None,
    ) -> None:
        self._action, self._stack, self.unwinding = plan.action, stack, unwinding
        self._program = plan.program
        self._interpreters = interpreters
        self._slots = slots = max(cpus) + 1
        self._per_cpu: list[Array] = []
        maps = {
            CPUS: self._make_slots(
                python.SLOT_SIZE if plan.sends_python_names else ffi.sizeof("struct ppb_cpu")
            ),
            "control": self._map(MapType.ARRAY, "control", 4, ffi.sizeof("struct ppb_control"), 1, MMAPABLE),
            "outputs": self._map(MapType.PERF_EVENT_ARRAY, "outputs", 4, 4, slots, PRESERVE_ELEMS),
            "links": self._map(MapType.PROG_ARRAY, "links", 4, 4, 2),
        }
        if plan.conditions.contested:
            maps["claims"] = self._map(MapType.LRU_HASH, "claims", _CLAIM_SIZE, 8, _CLAIMS)
        self._maps = maps
        self.control = ffi.from_buffer("struct ppb_control *", maps["control"].memory())
        self.counts = stack.enter_context(closing(count_table(plan.action))) if self._counts else None

        constants = {
            "limit": plan.limit,
            "gated": plan.gate is not None,
            "members_only": plan.conditions.whole_cpus,
            "contested": plan.conditions.contested,
            "only_mode": _only_mode(plan.excluded),
            "in_one_program": plan.source.in_one_program,
            "max_frames": min(plan.conditions.max_stack, lib.PPB_MAX_FRAMES),
            "page_shift": mmap.PAGESIZE.bit_length() - 1,
            "own_pid": os.getpid() if plan.conditions.whole_cpus or plan.conditions.whole_machine else 0,
        }
        shared: dict[str, Any] = {**maps, **(plan.gate._maps if plan.gate else {})}
        shared |= members.maps if members else {}
        if plan.program and "ppb_consumed" in plan.program._object.maps:
            shared["ppb_consumed"] = plan.program._object.maps["ppb_consumed"]
        self._object = stack.enter_context(BpfObject(probes.OBJECTS / "sampler.bpf.o", constants, shared))
        self.program = self._object.programs["ppb_dispatch"]
        self._routines = routines_of(self._object, "sampler")
        if plan.program:
            _check_unwinding(plan.program, plan)
            self._link(lib.PPB_LINK_PROGRAM, plan.program.fileno())

    def install(self, where: tree.Condition | None, symbols: Mapping[tree.Symbols, SymbolRanges]) -> None:
        """Generates and loads a filter, which replaces the old one in one step, or not at all."""
        routines = self._routines | (self.unwinding.routines() if self._action.needs_walker(where) else {})
        main, frame = generate(where, self._action, symbols.__getitem__, routines)
        if frame.reads_python:
            routines |= self._interpreters.routines
            if self._maps[CPUS].value_size < python.SLOT_SIZE:
                # The filter gets larger slots. The dispatcher keeps those that it has, in which it only counts.
                self._maps[CPUS] = self._make_slots(python.SLOT_SIZE)
        descriptors: dict[Hashable, int] = {CPUS: self._maps[CPUS].fileno()}
        if self._program and self._action.lends_stack:
            descriptors[LENT_STACKS] = self._program._object.maps[LENT_STACKS]._raw.fileno()
        if self.counts:
            descriptors[COUNTS] = self.counts.fileno()
        with ExitStack() as until_linked:  # after which the kernel keeps them alive
            if frame.table:
                table = RawMap(MapType.ARRAY, f"ppb_{TABLE}", 4, len(frame.table), 1, RDONLY_PROG)
                descriptors[TABLE] = until_linked.enter_context(closing(table)).fileno()
                table.update(bytes(4), bytes(frame.table))
            instructions, starts = link(main, routines | frame.callbacks, descriptors)
            first, static, alone = map(self._object._function_type, _FUNCTION_TYPES)
            types = [
                (0, first),
                *((at, alone if name in GLOBAL_ROUTINES else static) for name, at in starts.items()),
            ]
            try:
                fd = load_program("ppb_filter", instructions, self._object._btf_fd(), types)
            except BpfError as error:
                if any(complaint in str(error) for complaint in _TOO_COMPLEX):
                    raise too_complex() from error
                raise
            until_linked.callback(os.close, fd)
            self._link(lib.PPB_LINK_FILTER, fd)

    def set_output(self, cpu: int, event_fd: int) -> None:
        self._maps["outputs"].update(struct.pack("I", cpu), struct.pack("I", event_fd))

    def counters(self) -> dict[str, int]:
        return dict(zip(_COUNTERS, np.concatenate(self._per_cpu).sum(axis=0).tolist(), strict=True))

    @property
    def _counts(self) -> bool:
        return self._action.route is Route.COUNT

    def _make_slots(self, size: int) -> RawMap:
        slots = self._map(MapType.ARRAY, CPUS, 4, size, self._slots, MMAPABLE)
        self._per_cpu.append(
            np.frombuffer(slots.memory(), np.uint64).reshape(self._slots, -1)[:, : len(_COUNTERS)]
        )
        return slots

    def _map(self, kind: MapType, name: str, key: int, value: int, entries: int, flags: int = 0) -> RawMap:
        return self._stack.enter_context(closing(RawMap(kind, f"ppb_{name}", key, value, entries, flags)))

    def _link(self, slot: int, fd: int) -> None:
        self._maps["links"].update(struct.pack("I", slot), struct.pack("I", fd))


def _only_mode(excluded: int) -> int:
    if excluded & Flag.EXCLUDE_KERNEL:
        return int(lib.PPB_MODE_USER)
    return int(lib.PPB_MODE_KERNEL if excluded & Flag.EXCLUDE_USER else lib.PPB_MODE_ANY)


def _check_unwinding(program: Program, plan: SamplerPlan) -> None:
    """The kernel makes this check when a program is attached, but not when it is called."""
    unwinds = any(
        opcode == CALL and not registers and helper in _UNWINDING_HELPERS
        for opcode, registers, _, helper in INSTRUCTION.iter_unpack(program._instructions())
    )
    if plan.source.is_exact and unwinds and not plan.event.variants[0].attr.sample_type & Sample.CALLCHAIN:
        raise UsageError(
            f"`{program.name}` takes stacks, which for a precise event only its driver can unwind. "
            "Pass stacks=True."
        )
