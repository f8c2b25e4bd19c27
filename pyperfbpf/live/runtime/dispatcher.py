"""The BPF side of one event: the dispatcher, its maps, and the filter that it calls."""

from __future__ import annotations

import mmap
import os
import struct
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.bpf.programs import Program
from pyperfbpf.bpf.raw import MMAPABLE, PRESERVE_ELEMS, RDONLY_PROG, MapType, RawMap, load_program
from pyperfbpf.bpf.template import Instance
from pyperfbpf.caching import cached_property
from pyperfbpf.errors import BpfError, UsageError
from pyperfbpf.fields.bits import Sample
from pyperfbpf.fields.store import Array
from pyperfbpf.filters import tree
from pyperfbpf.filters.kernel import python
from pyperfbpf.filters.kernel.assembler import CALL, INSTRUCTION, Code, too_complex
from pyperfbpf.filters.kernel.frame import TABLE
from pyperfbpf.filters.kernel.linker import GLOBAL_ROUTINES, link, routines_of
from pyperfbpf.filters.kernel.program import COUNTS, CPUS, LENT_STACKS, Action, Route, generate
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
_REGION_ROUTINES = frozenset({"locate_file", "in_special", "in_file", "note_files"})  # of regions.bpf.c
_TOO_COMPLEX = ("too complex", "too large")


def control_map() -> RawMap:
    return RawMap(MapType.ARRAY, "ppb_control", 4, ffi.sizeof("struct ppb_control"), 1, MMAPABLE)


class Dispatcher:
    """The BPF program that one event is attached to. What it opens is closed by `stack`.

    Where its event fires on whole CPUs, it ignores the threads that Profilers run. If it stands in for events on
    the target's threads, it also ignores all but the `members`. All of a Profiler's dispatchers share `control`,
    since they have one limit.
    """

    _OBJECT = "sampler.bpf.o"

    def __init__(
        self,
        stack: ExitStack,
        plan: SamplerPlan,
        cpus: Sequence[int],
        control: RawMap,
        unwinding: Unwinding,
        interpreters: Interpreters,
        members: Members | None = None,
    ) -> None:
        self._action, self._stack, self.unwinding = plan.action, stack, unwinding
        self._plan, self._interpreters, self._cpu_count = plan, interpreters, max(cpus) + 1
        self._per_cpu: list[Array] = []
        # A hook's slots cannot be replaced by larger ones later.
        small = not plan.sends_python_names and not plan.source.is_hook
        maps = {
            CPUS: self._make_slots(ffi.sizeof("struct ppb_cpu") if small else python.SLOT_SIZE),
            "control": control,
            "outputs": self._map(MapType.PERF_EVENT_ARRAY, "outputs", 4, 4, self._cpu_count, PRESERVE_ELEMS),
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
            "members_only": plan.picks_members,
            "contested": plan.conditions.contested,
            "only_mode": _only_mode(plan.excluded),
            "in_one_program": plan.source.in_one_program,
            "max_frames": min(plan.conditions.max_stack, lib.PPB_MAX_FRAMES),
            "own_pid": os.getpid() if plan.picks_members or plan.conditions.whole_machine else 0,
            **self._more_constants(),
        }
        shared: dict[str, Any] = {**maps, **(plan.gate._maps if plan.gate else {})}
        shared |= members.maps if members else {}
        if plan.program and "ppb_consumed" in plan.program._object.maps:
            shared["ppb_consumed"] = plan.program._object.maps["ppb_consumed"]
        self._object = Instance(stack, probes.OBJECTS / self._OBJECT, constants, shared)
        self._routines = routines_of(self._object, "sampler")
        if not plan.source.is_hook:  # Later, any thread may ask for it.
            self._object.program("ppb_dispatch")
        if plan.program:
            _check_unwinding(plan.program, plan)
            self._link(lib.PPB_LINK_PROGRAM, plan.program.fileno())

    @property
    def program_fd(self) -> int:
        """The program to attach to the sampling events."""
        return self._object.program("ppb_dispatch")

    def prepare(self, stack: ExitStack, where: tree.Condition | None) -> Callable[[], None]:
        """Generates and loads a filter. Until `stack` closes, the result puts it in use, in one step."""
        fd = self._load(stack, *link(*self._generate(stack, where, self._action)))
        return lambda: self._link(lib.PPB_LINK_FILTER, fd)

    def _generate(
        self, stack: ExitStack, where: tree.Condition | None, action: Action
    ) -> tuple[Code, dict[Hashable, Code], dict[Hashable, int]]:
        """Gives a filter's main function, the functions that it may call, and the descriptors of its maps."""
        routines = (self.unwinding.routines() if action.needs_walker(where) else {}) | self._routines
        main, frame = generate(where, action, self._plan.checker.symbols.__getitem__, routines)
        if any(
            _REGION_ROUTINES.intersection(code.references.values())
            for code in (main, *frame.callbacks.values())
        ):
            routines |= self._region_routines
        if frame.reads_python:
            routines |= self._interpreters.routines
            if self._maps[CPUS].value_size < python.SLOT_SIZE:
                # The filter gets larger slots. The dispatcher keeps those that it has, in which it only counts.
                self._maps[CPUS] = self._make_slots(python.SLOT_SIZE)
        descriptors: dict[Hashable, int] = {CPUS: self._maps[CPUS].fileno()}
        if self._plan.program and self._action.lends_stack:
            descriptors[LENT_STACKS] = self._plan.program._object.maps[LENT_STACKS]._raw.fileno()
        if self.counts:
            descriptors[COUNTS] = self.counts.fileno()
        if frame.table:
            table = RawMap(MapType.ARRAY, f"ppb_{TABLE}", 4, len(frame.table), 1, RDONLY_PROG)
            descriptors[TABLE] = stack.enter_context(closing(table)).fileno()
            table.update(bytes(4), bytes(frame.table))
        return main, routines | frame.callbacks, descriptors

    @cached_property
    def _region_routines(self) -> Mapping[Hashable, Code]:
        constants = {"page_shift": mmap.PAGESIZE.bit_length() - 1}
        return routines_of(Instance(self._stack, probes.OBJECTS / "regions.bpf.o", constants), "regions")

    def _load(
        self,
        stack: ExitStack,
        instructions: bytes,
        starts: Mapping[Hashable, int],
        kind: int = lib.BPF_PROG_TYPE_PERF_EVENT,
        alone: Collection[str] = GLOBAL_ROUTINES,
        **options: int,
    ) -> int:
        """The verifier checks the functions named in `alone` by themselves. `stack` closes the descriptor."""
        first, static, of_its_own = map(self._object.function_type, _FUNCTION_TYPES)
        types = [(0, first), *((at, of_its_own if name in alone else static) for name, at in starts.items())]
        try:
            fd = load_program("ppb_filter", instructions, self._object.btf_fd(), types, kind, **options)
        except BpfError as error:
            if any(complaint in str(error) for complaint in _TOO_COMPLEX):
                raise too_complex() from error
            raise
        stack.callback(os.close, fd)
        return fd

    def set_output(self, cpu: int, event_fd: int) -> None:
        self._maps["outputs"].update(struct.pack("I", cpu), struct.pack("I", event_fd))

    def counters(self) -> dict[str, int]:
        rows = np.concatenate([slots[:, : len(_COUNTERS)] for slots in self._per_cpu])
        return dict(zip(_COUNTERS, rows.sum(axis=0).tolist(), strict=True))

    @property
    def _counts(self) -> bool:
        return self._action.route is Route.COUNT

    def _make_slots(self, size: int) -> RawMap:
        slots = self._map(MapType.ARRAY, CPUS, 4, size, self._slot_count(), MMAPABLE)
        self._per_cpu.append(np.frombuffer(slots.memory(), np.uint64).reshape(self._slot_count(), -1))
        return slots

    def _slot_count(self) -> int:
        return self._cpu_count

    def _more_constants(self) -> Mapping[str, object]:
        return {}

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
