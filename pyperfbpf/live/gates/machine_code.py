"""The control flow of an x86-64 or arm64 binary, as far as gates need it. Addresses are the file's own."""

from __future__ import annotations

import enum
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyperfbpf.caching import cached_property
from pyperfbpf.errors import UnsupportedError, printable
from pyperfbpf.fields.store import Array
from pyperfbpf.symbols.binaries.elf import EM_AARCH64, EM_X86_64, PF_X, PT_LOAD, SHT_DYNSYM, SHT_SYMTAB, Elf

_PT_GNU_EH_FRAME = 0x6474E550
_SORTED_TABLE = b"\x01\x1b\x03\x3b"  # the version and encodings of the .eh_frame_hdr that linkers write
_STT_FUNC = 2
_STUB_SIZE = 24


class Flow(enum.Enum):
    NEXT = enum.auto()
    CALL = enum.auto()
    RETURN = enum.auto()
    JUMP = enum.auto()
    BRANCH = enum.auto()  # a conditional jump
    SWITCH = enum.auto()  # a jump through a table, within the function
    INDIRECT = enum.auto()  # any other jump to a computed address
    SET_STACK = enum.auto()  # moves the stack pointer by, or to, a computed value
    UNKNOWN = enum.auto()  # nothing is decoded from here on


class Instruction(NamedTuple):
    address: int
    size: int
    flow: Flow
    target: int | None  # of a direct call or jump


class MachineCode:
    def __init__(self, elf: Elf, path: str) -> None:
        import capstone  # type: ignore[import-untyped]

        if not elf.is_64 or elf.machine not in (EM_X86_64, EM_AARCH64):
            raise UnsupportedError(f"{printable(path)} is not x86-64 or arm64 code, which gates need.")
        self._elf = elf
        self._text = [s for s in elf.segments if s.kind == PT_LOAD and s.flags & PF_X]
        self.is_x86 = elf.machine == EM_X86_64
        if self.is_x86:
            self._decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
        else:
            self._decoder = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
            self._decoder.skipdata = True  # instructions have one size, so an unknown one does no harm

    def offset(self, address: int) -> int | None:
        for segment in self._text:
            if 0 <= address - segment.address < segment.file_size:
                return address - segment.address + segment.offset
        return None

    def extent(self, address: int) -> range | None:
        """The function, or the split-off part of one, that holds `address`."""
        return self._unwind_extent(address) or self._symbol_extent(address)

    def instructions(self, extent: range) -> Iterator[Instruction]:
        offset = self.offset(extent.start)
        code = b"" if offset is None else self._elf.read(offset, len(extent))
        classify = _x86_flow if self.is_x86 else _arm64_flow
        summed = ["", "", ""]  # the registers that the last instructions added into
        end = extent.start
        for address, size, mnemonic, operands in self._decoder.disasm_lite(code, extent.start):
            mnemonic = mnemonic.rpartition(" ")[2]  # without bnd, notrack or repz
            flow = classify(mnemonic, operands)
            if flow is Flow.INDIRECT and operands in summed and operands != "x17":
                flow = Flow.SWITCH
            summed = [*summed[1:], operands.partition(",")[0] if mnemonic == "add" else ""]
            direct = flow in (Flow.CALL, Flow.JUMP, Flow.BRANCH)
            yield Instruction(address, size, flow, _number(operands) if direct else None)
            end = address + size
        if end < extent.stop:
            yield Instruction(end, 0, Flow.UNKNOWN, None)

    def is_stub(self, address: int) -> bool:
        """Whether the code there only jumps on through a pointer, as an entry of the PLT does."""
        flows = (i.flow for i in self.instructions(range(address, address + _STUB_SIZE)))
        return next((flow for flow in flows if flow is not Flow.NEXT), None) is Flow.INDIRECT

    def x86_callers(self, addresses: set[int]) -> list[int]:
        """Where the bytes look like a direct call of one of `addresses`. Only decoding can confirm it."""
        found = []
        for segment in self._text:
            code = np.frombuffer(self._elf.read(segment.offset, segment.file_size), np.uint8)
            calls = np.flatnonzero(code[:-4] == 0xE8)
            distances = code[calls[:, None] + np.arange(1, 5)].view("<i4")[:, 0]
            calls += segment.address
            found += calls[np.isin(calls + 5 + distances, list(addresses))].tolist()
        return found

    @cached_property
    def _unwind_table(self) -> tuple[int, Array]:
        """The table's address and, relative to it, each function's start and its unwind entry."""
        for segment in self._elf.segments:
            if segment.kind == _PT_GNU_EH_FRAME and self._elf.read(segment.offset, 4) == _SORTED_TABLE:
                (count,) = struct.unpack("<I", self._elf.read(segment.offset + 8, 4))
                table = np.frombuffer(self._elf.read(segment.offset + 12, 8 * count), "<i4")
                return segment.address, table.reshape(-1, 2).T.astype(np.int64, order="C")
        return 0, np.empty((2, 0), np.int64)

    def _unwind_extent(self, address: int) -> range | None:
        """Stripping leaves the unwind tables, which also know the parts that have no symbol."""
        base, (starts, entries) = self._unwind_table
        index = int(np.searchsorted(starts, address - base, "right")) - 1
        if index < 0:
            return None
        start, field = base + int(starts[index]), base + int(entries[index]) + 8
        for segment in self._elf.segments:
            if segment.kind == PT_LOAD and 0 <= field - segment.address < segment.file_size:
                at = field - segment.address + segment.offset
                distance, size = struct.unpack("<iI", self._elf.read(at, 8))
                if field + distance == start and address < start + size:  # else another encoding
                    return range(start, start + size)
        return None

    @cached_property
    def _functions(self) -> Array:
        symbols = np.concatenate([self._elf.symbols(kind)[0] for kind in (SHT_SYMTAB, SHT_DYNSYM)])
        functions: Array = symbols[(symbols["info"] & 15 == _STT_FUNC) & (symbols["size"] > 0)]
        return functions

    def _symbol_extent(self, address: int) -> range | None:
        starts, sizes = self._functions["value"], self._functions["size"]
        for index in np.flatnonzero((starts <= address) & (address < starts + sizes)):
            return range(int(starts[index]), int(starts[index] + sizes[index]))
        return None


def _number(operands: str) -> int | None:
    last = operands.rpartition(", ")[2].lstrip("#")
    return int(last, 0) if last[:1].isdigit() else None


def _x86_flow(mnemonic: str, operands: str) -> Flow:
    if mnemonic == "ret":
        return Flow.RETURN
    if mnemonic == "call":
        return Flow.CALL
    if mnemonic == "jmp":
        if _number(operands) is not None:
            return Flow.JUMP
        return Flow.SWITCH if "*8 + 0x" in operands else Flow.INDIRECT
    if mnemonic.startswith("j"):
        return Flow.BRANCH
    if mnemonic == "mov" and operands.startswith("rsp,") and operands != "rsp, rbp":
        return Flow.SET_STACK
    return Flow.NEXT


def _arm64_flow(mnemonic: str, operands: str) -> Flow:
    if mnemonic in ("ret", "retaa", "retab"):
        return Flow.RETURN
    if mnemonic in ("bl", "blr"):
        return Flow.CALL
    if mnemonic == "b":
        return Flow.JUMP
    if mnemonic == "br":
        return Flow.INDIRECT
    if mnemonic.startswith(("b.", "cbz", "cbnz", "tbz", "tbnz")):
        return Flow.BRANCH
    if mnemonic in ("mov", "add") and operands.startswith("sp,") and "#" not in operands:
        return Flow.NEXT if operands == "sp, x29" else Flow.SET_STACK
    return Flow.NEXT
