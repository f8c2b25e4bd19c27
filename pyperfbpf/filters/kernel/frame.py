"""Where generated code keeps its data.

Two registers point at the program's context and at this CPU's `struct ppb_cpu`. Everything else is in that
struct.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager

from pyperfbpf._native import ffi, lib
from pyperfbpf.filters.kernel.assembler import (
    FP,
    INSTRUCTION,
    R1,
    R2,
    R3,
    R4,
    R6,
    R7,
    Assembler,
    Code,
    Register,
    too_complex,
)

CONTEXT, CPU = R6, R7
WORD = 8
TABLE = "table"  # the map that holds a program's constants
BASES = -56  # where the main function's stack has copies of CONTEXT and CPU

_MOST_SPLICES, _LONGEST_SPLICE = 8, 200
_MOVE, _ADD_CONSTANT = 0xBF, 0x07


def offset_of(*member: str) -> int:
    return int(ffi.offsetof("struct ppb_cpu", *member))


class At(int):
    """An offset in the CPU's struct. A routine that is given one as an argument receives its address."""


class Function(Assembler):
    """Code that calls routines.

    With the mitigations of speculative execution, a return costs more than most readers do. So the first few
    calls to `leaves` are replaced by their code, which may use every register and the top of the stack.
    """

    def __init__(self, leaves: Mapping[Hashable, Code]) -> None:
        super().__init__()
        self._leaves, self._splices_left = leaves, _MOST_SPLICES

    def save_bases(self) -> None:
        self.store(FP, BASES, CONTEXT)
        self.store(FP, BASES + WORD, CPU)

    def load_bases(self, pointer: Register, offset: int) -> None:
        self.load(CONTEXT, pointer, offset)
        self.load(CPU, pointer, offset + WORD)

    def routine(self, name: str, *arguments: Register | int, first: Register = CONTEXT) -> None:
        """Calls a routine with `first`, and up to three arguments more: R5 is kept for `visiting`.

        Later arguments are set first, so R0 may be one of them.
        """
        for register, argument in reversed(list(zip((R2, R3, R4)[: len(arguments)], arguments, strict=True))):
            if isinstance(argument, At):
                self.address(register, CPU, argument)
            else:
                self.set(register, argument)
        self.set(R1, first)
        if self._splices_left and name in self._leaves and _can_splice(self._leaves[name]):
            self._splices_left -= 1
            self.splice(self._leaves[name])
            self.load_bases(FP, BASES)
        else:
            self.call(name)


def _can_splice(routine: Code) -> bool:
    """Says whether a routine can be inlined: it is short, calls nothing, and leaves our copies at BASES
    alone.
    """
    if routine.references or len(routine) > _LONGEST_SPLICE:
        return False
    instructions = list(INSTRUCTION.iter_unpack(routine.instructions))
    for (opcode, registers, offset, _), following in itertools.pairwise(instructions):
        if FP.value in (registers & 15, registers >> 4):
            if opcode == _MOVE:  # an address on the stack is a copy of FP, and then an addition
                offset = following[3] if following[:2] == (_ADD_CONSTANT, registers & 15) else BASES
            if offset < BASES + 2 * WORD:
                return False
    return True


class Frame:
    """What the functions of one program share: scratch words in the CPU's struct, and a table of constants."""

    def __init__(self, *, walks: bool = False, anchors_python: bool = False) -> None:
        #: The routines that take the sample's stack, and that say whether it is whole.
        self.stack_routines = ("read_stack", "stack_is_whole") if walks else ("read_chain", "chain_is_whole")
        #: Whether Python's frames are to be placed among the native ones, and whether any code reads them.
        self.anchors_python, self.reads_python = anchors_python, False
        #: How many bytes of a tracepoint's record are always there, in the program's context.
        self.record_size = 0
        self.table = bytearray()
        self.callbacks: dict[Hashable, Code] = {}
        self._used = 0

    def reserve(self, words: int = 1) -> At:
        if self._used + words > lib.PPB_WORDS:
            raise too_complex()
        self._used += words
        return At(offset_of("words") + WORD * (self._used - words))

    @contextmanager
    def temporary(self, words: int = 1) -> Iterator[At]:
        yield self.reserve(words)
        self._used -= words

    def constant(self, data: bytes) -> int:
        """Adds to the table, and gives the offset."""
        self.table += data
        return len(self.table) - len(data)
