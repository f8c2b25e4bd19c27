"""Where generated code keeps things: the context and this CPU's `struct ppb_cpu` in registers, the rest in it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from pyperfbpf._native import ffi, lib
from pyperfbpf.filters.kernel.assembler import (
    R1,
    R2,
    R3,
    R4,
    R5,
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


def offset_of(*member: str) -> int:
    return int(ffi.offsetof("struct ppb_cpu", *member))


class At(int):
    """As an argument: the address of this offset in the CPU's struct."""


def call(asm: Assembler, routine: str, *arguments: Register | int) -> None:
    """Every routine takes the context first. Later arguments are set first, so R0 may be one of them."""
    for register, argument in reversed(list(zip((R2, R3, R4, R5), arguments, strict=False))):
        if isinstance(argument, At):
            asm.address(register, CPU, argument)
        else:
            asm.set(register, argument)
    asm.set(R1, CONTEXT)
    asm.call(routine)


class Frame:
    """What the functions of one program share."""

    def __init__(self) -> None:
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
