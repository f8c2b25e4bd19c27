"""The BPF side of a hook, whose one filter runs in several kinds of program."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from pyperfbpf._native import ffi, lib
from pyperfbpf.bpf.iterators import iterate, task_iterator_options
from pyperfbpf.bpf.raw import MapType, RawMap, run_program
from pyperfbpf.bpf.ring_buffer import RingBuffer
from pyperfbpf.filters import tree
from pyperfbpf.filters.kernel.assembler import INSTRUCTION, LOAD_WIDE, PSEUDO_MAP, Code
from pyperfbpf.filters.kernel.linker import link
from pyperfbpf.filters.kernel.visiting import visiting
from pyperfbpf.live.runtime.dispatcher import Dispatcher
from pyperfbpf.live.sources.hook import Hook
from pyperfbpf.live.system import threads

_DISPATCHERS = {
    lib.PPB_ENTRY_TRACEPOINT: "on_tracepoint",
    lib.PPB_ENTRY_CALL: "on_call",
    lib.PPB_ENTRY_TICK: "on_tick",
    lib.PPB_ENTRY_RESUME: "on_resume",
}
_MOVE_CONSTANT = 0xB7
_ITERATOR_RING_BYTES = 16 << 20


class HookDispatcher(Dispatcher):
    """Links hook.bpf.c's routines into the programs that a Hook attaches, and into iterators over waiting threads."""

    _OBJECT = "hook.bpf.o"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._filters = {
            entry: self._map(MapType.PROG_ARRAY, "filters", 4, 4, 1)
            for entry in self._source.entries
            if entry in _DISPATCHERS
        }
        self._programs: dict[tuple[str, int], int] = {}
        #: By the id of a perf event array, the ring buffer that an iterator writes to instead.
        self._rings: dict[int, RingBuffer] = {}
        self._sweeper = self._stack.enter_context(ExitStack())
        self._column("period")[:] = 1
        if not threads.in_first_pid_namespace():
            run_program(self.tracer("note_namespace"))
        # These are loaded now, or the events that are opened before this one would sample us as we do it.
        if lib.PPB_ENTRY_TICK in self._source.entries:
            self.dispatcher(lib.PPB_ENTRY_TICK)
        if self._source.sees_waits:
            self._begin_fd = self._program("begin_wait", lib.PPB_ENTRY_ASLEEP, lib.BPF_PROG_TYPE_TRACING)

    @property
    def program_fd(self) -> int:
        return self.dispatcher(lib.PPB_ENTRY_TICK)

    def dispatcher(self, entry: int) -> int:
        return self._program(_DISPATCHERS[entry], entry, self._source.entries[entry])

    def tracer(self, routine: str) -> int:
        return self._program(routine, lib.PPB_ENTRY_RESUME, lib.BPF_PROG_TYPE_RAW_TRACEPOINT)

    def attach(self, program: str) -> None:
        self._object.attach(program)

    def prepare(self, stack: ExitStack, where: tree.Condition | None) -> Callable[[], None]:
        loaded, own = {}, stack.enter_context(ExitStack())
        for entry, kind in self._source.entries.items():
            action = replace(
                self._action, entry=entry, lanes=self._source.lanes, record_size=self._source.record_size
            )
            parts = self._generate(stack, where, action)
            loaded[entry] = self._load_as(stack if entry in self._filters else own, entry, kind, *parts)

        def use() -> None:
            for entry, filters in self._filters.items():
                filters.update(bytes(4), struct.pack("I", loaded[entry]))
            self._sweeper.close()
            self._sweeper.enter_context(own.pop_all())
            self._sweep_fd = loaded.get(lib.PPB_ENTRY_ASLEEP, -1)

        return use

    def enable_on(self, cpus: Sequence[int]) -> None:
        """Takes hits on these CPUs from now on, and on no others."""
        lanes = self._column("enabled")[:-1].reshape(self._cpu_count, -1)
        lanes[:] = [[cpu in cpus] for cpu in range(self._cpu_count)]

    def keep_to_cgroup(self, number: int) -> None:
        self._object.globals["only_cgroup"] = number

    def begin_waits(self) -> None:
        """Starts the clock for those of the target's threads that are waiting already."""
        iterate(self._begin_fd)

    def sweep(self, *, last: bool) -> list[bytes]:
        """Has the filter judge what has passed of each wait, and gives the payloads of the samples that it keeps.

        The `last` sweep also ends those waits.
        """
        self._object.globals["is_last_sweep"] = last
        iterate(self._sweep_fd)
        self._object.globals["epoch"] += last
        samples = self._rings.get(self._maps["outputs"].id)
        for ring in self._rings.values():
            if ring is not samples:  # The only other output is that of Python's names.
                self._interpreters.swept.extend(ring)
        return list(samples or ())

    def missed(self) -> int:
        return int(self._column("missed").sum())

    @property
    def _source(self) -> Hook:
        assert isinstance(self._plan.source, Hook)
        return self._plan.source

    def _slot_count(self) -> int:
        return self._cpu_count * self._source.lanes + 1

    def _more_constants(self) -> Mapping[str, object]:
        """A hook's program runs once for each hit, however many events a thread has, so nothing is contested."""
        own = self._source.constants(self._plan.described.period)
        return {**own, "lanes": self._source.lanes, "asleep_slot": self._slot_count() - 1, "contested": False}

    def _column(self, member: str) -> Any:
        return self._per_cpu[0][:, ffi.offsetof("struct ppb_cpu", "hit", member) // 8]

    def _program(self, routine: str, entry: int, kind: int) -> int:
        """A routine as a whole program."""
        if (routine, entry) not in self._programs:
            main = self._routines[routine]
            self._programs[routine, entry] = self._load_as(self._stack, entry, kind, main, self._routines, {})
        return self._programs[routine, entry]

    def _load_as(
        self,
        stack: ExitStack,
        entry: int,
        kind: int,
        main: Code,
        functions: Mapping[Hashable, Code],
        maps: Mapping[Hashable, int],
    ) -> int:
        if entry != lib.PPB_ENTRY_ASLEEP:
            instructions, starts = link(main, functions, maps)
            return self._load(stack, self._specialise(instructions, entry), starts, kind)
        instructions, starts = link(*visiting(main, functions), maps)
        # Only the filter reads memory. A function that is verified alone could not be given the visited task.
        options = task_iterator_options(sleepable=bool(maps))
        return self._load(stack, self._specialise(instructions, entry), starts, kind, (), **options)

    def _specialise(self, instructions: bytes, entry: int) -> bytes:
        """Tells a program which kind it is, and gives it the maps that go with that kind."""
        program, maps = bytearray(instructions), dict[int, int]()
        for index, (opcode, registers, offset, value) in enumerate(INSTRUCTION.iter_unpack(instructions)):
            if (opcode, value) == (_MOVE_CONSTANT, lib.PPB_ENTRY_MARK):
                value = entry
            elif (opcode, registers >> 4) == (LOAD_WIDE, PSEUDO_MAP):
                value = maps[value] = maps.get(value) or self._map_for(entry, value)
            else:
                continue
            INSTRUCTION.pack_into(program, index * INSTRUCTION.size, opcode, registers, offset, value)
        return bytes(program)

    def _map_for(self, entry: int, fd: int) -> int:
        with closing(RawMap.duplicate(fd, "of a routine")) as found:
            if found.kind == MapType.PROG_ARRAY:
                return self._filters[entry].fileno()
            if found.kind != MapType.PERF_EVENT_ARRAY or entry != lib.PPB_ENTRY_ASLEEP:
                return fd
        if found.id not in self._rings:
            ring = RingBuffer(RawMap(MapType.RINGBUF, "ppb_swept", 0, 0, _ITERATOR_RING_BYTES), None, None)
            self._stack.callback(ring._close)
            self._rings[found.id] = ring
        return self._rings[found.id].fileno()
