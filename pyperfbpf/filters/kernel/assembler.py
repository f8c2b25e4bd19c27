"""BPF instructions, for functions that only jump forward."""

from __future__ import annotations

import enum
import struct
from collections.abc import Hashable
from dataclasses import dataclass, field

from pyperfbpf.errors import FilterError
from pyperfbpf.filters.build import as_signed

INSTRUCTION = struct.Struct("<BBhi")  # opcode; source << 4 | destination; offset; immediate
CALL, EXIT, GOTO, LOAD_WIDE = 0x85, 0x95, 0x05, 0x18
PSEUDO_CALL, PSEUDO_FUNCTION = 1, 4

PSEUDO_MAP, _PSEUDO_MAP_VALUE = 1, 2
_FROM_REGISTER = 0x08
_ALU = {"+": 0, "-": 1, "*": 2, "/": 3, "|": 4, "&": 5, "<<": 6, ">>": 7, "%": 9, "^": 10, "=": 11, "s>>": 12}
_JUMP = {"==": 1, ">": 2, ">=": 3, "!=": 5, "s>": 6, "s>=": 7, "<": 10, "<=": 11, "s<": 12, "s<=": 13}
_LONGEST_JUMP = (1 << 15) - 1


class Register(enum.Enum):
    """BPF's registers. R0 holds results, R1 to R5 arguments, R6 to R9 survive calls, and FP is the stack's
    top.
    """

    R0, R1, R2, R3, R4, R5, R6, R7, R8, R9, FP = range(11)


R0, R1, R2, R3, R4, R5, R6, R7, R8, R9, FP = Register


def too_complex() -> FilterError:
    return FilterError(
        "the filter is too complex for one BPF program. Use fewer terms: put alternatives into a set, as in "
        "`addr in {1, 2, 3}`, which can hold a million."
    )


@dataclass
class Code:
    """One function. `references` names, by instruction, the functions and maps that linking fills in."""

    instructions: bytearray = field(default_factory=bytearray)
    references: dict[int, Hashable] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.instructions) // INSTRUCTION.size


class Label:
    """A place to jump to. It collects the jumps to it, which are filled in when the label is placed."""

    def __init__(self) -> None:
        self.jumps: list[int] = []
        self.facts: frozenset[Hashable] | None = None


class Assembler:
    """Builds one BPF function, an instruction at a time.

    `facts` holds what the caller has declared with `know` on every path to the next instruction. It is None
    if no path leads there, and instructions are then left out, because the verifier refuses unreachable code.
    An operand that does not fit in 32 bits is first loaded into R5.
    """

    def __init__(self) -> None:
        self.code = Code()
        self.facts: frozenset[Hashable] | None = frozenset()

    def know(self, fact: Hashable) -> None:
        if self.facts is not None:
            self.facts |= {fact}

    def knows(self, fact: Hashable) -> bool:
        return self.facts is None or fact in self.facts

    def set(self, register: Register, operand: Register | int) -> None:
        self.compute("=", register, operand)

    def compute(self, op: str, register: Register, operand: Register | int) -> None:
        self._with_operand(_ALU[op] << 4 | 0x07, register, operand)

    def address(self, register: Register, base: Register, offset: int) -> None:
        self.set(register, base)
        self.compute("+", register, offset)

    def load(self, register: Register, base: Register, offset: int, size: int = 8) -> None:
        self._emit({1: 0x71, 2: 0x69, 4: 0x61, 8: 0x79}[size], register, base.value, offset)

    def store(self, base: Register, offset: int, operand: Register | int) -> None:
        if isinstance(operand, Register):
            self._emit(0x7B, base, operand.value, offset)
        else:
            self._emit(0x7A, base, 0, offset, operand)

    def load_map(self, register: Register, name: str) -> None:
        self._wide(register, PSEUDO_MAP, 0, name)

    def load_map_address(self, register: Register, name: str, offset: int) -> None:
        """A pointer into the one value of an array."""
        self._wide(register, _PSEUDO_MAP_VALUE, offset << 32, name)

    def load_function(self, register: Register, name: Hashable) -> None:
        self._wide(register, PSEUDO_FUNCTION, 0, name)

    def call(self, routine: str) -> None:
        self._emit(CALL, R0, PSEUDO_CALL, reference=routine)

    def splice(self, leaf: Code) -> None:
        """Copies a function's instructions here, in place of a call to it."""
        if self.facts is None:
            return
        for index, instruction in enumerate(INSTRUCTION.iter_unpack(leaf.instructions), 1):
            to_the_end = (GOTO, 0, len(leaf) - index, 0)
            self.code.instructions += INSTRUCTION.pack(
                *(to_the_end if instruction[0] == EXIT else instruction)
            )

    def call_helper(self, number: int) -> None:
        self._emit(CALL, R0, immediate=number)

    def jump_if(self, register: Register, op: str, operand: Register | int, label: Label) -> None:
        self._with_operand(_JUMP[op] << 4 | 0x05, register, operand)
        self._aim(label)

    def jump(self, label: Label) -> None:
        self._emit(GOTO, R0)
        self._aim(label)
        self.facts = None

    def leave(self, result: int) -> None:
        self.set(R0, result)
        self._emit(EXIT, R0)
        self.facts = None

    def place(self, label: Label) -> None:
        for index in label.jumps:
            distance = len(self.code) - index - 1
            if distance > _LONGEST_JUMP:
                raise too_complex()
            struct.pack_into("<h", self.code.instructions, index * INSTRUCTION.size + 2, distance)
        self.facts = _common(self.facts, label.facts)

    def _aim(self, label: Label) -> None:
        if self.facts is not None:
            label.jumps.append(len(self.code) - 1)
            label.facts = _common(label.facts, self.facts)

    def _with_operand(self, opcode: int, register: Register, operand: Register | int) -> None:
        if isinstance(operand, int):
            if -(1 << 31) <= (signed := as_signed(operand, 64)) < 1 << 31:
                return self._emit(opcode, register, immediate=signed)
            self._wide(R5, 0, operand)
            operand = R5
        return self._emit(opcode | _FROM_REGISTER, register, operand.value)

    def _wide(self, register: Register, kind: int, value: int, reference: Hashable = None) -> None:
        self._emit(LOAD_WIDE, register, kind, immediate=as_signed(value, 32), reference=reference)
        self._emit(0, R0, immediate=as_signed(value >> 32, 32))

    def _emit(
        self,
        opcode: int,
        register: Register,
        source: int = 0,
        offset: int = 0,
        immediate: int = 0,
        reference: Hashable = None,
    ) -> None:
        if self.facts is None:
            return
        if reference is not None:
            self.code.references[len(self.code)] = reference
        self.code.instructions += INSTRUCTION.pack(opcode, source << 4 | register.value, offset, immediate)


def _common(a: frozenset[Hashable] | None, b: frozenset[Hashable] | None) -> frozenset[Hashable] | None:
    return b if a is None else a if b is None else a & b
