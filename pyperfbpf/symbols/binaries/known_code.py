"""Unwinding rules for code that linkers and C libraries supply without any, but whose instructions are well known."""

import re
import struct
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from pyperfbpf._native import ffi, lib
from pyperfbpf.symbols.binaries import arm64_frames, elf
from pyperfbpf.symbols.binaries.elf import Elf

_PLT_SECTIONS = (b".plt", b".plt.sec", b".plt.got", b".iplt")
_PLT_ENTRY = 16
_LONGEST_ENTRY_CODE = 128
_LARGEST_SEARCH = 1 << 18

_ENDBR = rb"(?:\xf3\x0f\x1e\xfa)?"
_PLT_HEADER = re.compile(_ENDBR + rb"(\x41\x53)?(\xff\x35....)", re.DOTALL)  # mold pushes r11 first
_LAZY_STUB = re.compile(_ENDBR + rb"(?:\xff\x25....)?\x68....(\xf2?\xe9)", re.DOTALL)  # push $index; jmp
_INIT = re.compile(
    _ENDBR + rb"\x48\x83\xec\x08(.*\x48\x83\xc4\x08)\xc3", re.DOTALL
)  # sub $8, %rsp ... add; ret
# gcc's __do_global_dtors_aux: cmpb $0, completed; jne; push %rbp; cmpq; mov %rsp, %rbp; ... pop %rbp; ret
_DESTRUCTORS = re.compile(rb"\x80\x3d....\x00\x75.\x55(.{0,8}\x48\x89\xe5.{0,48}?\x01\x5d)\xc3", re.DOTALL)
_HELPERS_BEFORE, _HELPERS_AFTER = 0x80, 0x20  # the frameless functions around it in crtbegin.o
_ARM64_PLT_PUSH = struct.pack("<I", 0xA9BF7BF0)  # stp x16, x30, [sp, #-16]!
# Where a function that glibc's makecontext starts returns to.
_CONTEXT_END = {
    elf.EM_X86_64: re.compile(
        rb"\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff"
    ),  # mov %rbx, %rsp; mov (%rsp), %rdi
    # the second half of a nop or bti; mov x0, x19; cbnz x0, setcontext; b exit
    elf.EM_AARCH64: re.compile(rb"\x03\xd5\xe0\x03\x13\xaa..\xff\xb5...[\x14-\x17]", re.DOTALL),
}
_SIGRETURN = {
    elf.EM_X86_64: b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05",  # mov $15, %rax; syscall
    elf.EM_AARCH64: struct.pack("<II", 0xD2801168, 0xD4000001),  # mov x8, #139; svc #0
}

#: A start, an end, and the rule between them.
_Stretch = tuple[int, int, int]


class Gap(NamedTuple):
    """Addresses of code without rules, and the offset of the first in the file."""

    start: int
    end: int
    offset: int


def rules(file: Elf, gaps: Sequence[Gap]) -> dict[int, int]:
    """Returns each rule by the address from which it holds. A rule of 0 ends the one before it."""
    stretches = [
        *_in_sections(file, gaps),
        *_at_entries(file),
        *(stretch for gap in gaps for stretch in _in_gap(file, gap)),
    ]
    stretches = [(start, end, rule) for start, end, rule in stretches if 0 <= start < end < 2**64]
    return {end: 0 for _, end, _ in stretches} | {start: rule for start, _, rule in stretches}


def corrections(file: Elf) -> dict[int, int]:
    """Returns, in the same form, the rules that take the place of the file's own.

    A coroutine's return address is the first byte of a function, and a return address is looked up one byte back.
    """
    names, text = _dynamic_names(file), file.named.get(b".text")
    is_glibc = b"gnu_get_libc_release\0" in names and b"makecontext\0" in names
    if (
        is_glibc
        and text
        and 0 < text.address < 2**63
        and (found := _CONTEXT_END[file.machine].search(file.contents(text)))
    ):
        start = text.address + found.start() - (2 if file.machine == elf.EM_AARCH64 else 0)
        return {start - 1: word_of(kind=lib.PPB_RULE_OUTERMOST), start: 0}
    return {}


@cache
def word_of(**members: int) -> int:
    """Returns a struct ppb_rule with these members, as a number."""
    return int.from_bytes(ffi.buffer(ffi.new("struct ppb_rule *", members)), "little")


def _pushed(file: Elf, size: int, fp_slot: int = 0) -> int:
    """Returns the rule for a function that has moved the stack pointer down by `size` since it was called."""
    if file.machine == elf.EM_AARCH64:
        return word_of(kind=lib.PPB_RULE_PLAIN, base=31, offset=size)
    return word_of(kind=lib.PPB_RULE_PLAIN, base=7, offset=size + 8, fp_slot=fp_slot)


def _in_sections(file: Elf, gaps: Sequence[Gap]) -> Iterator[_Stretch]:
    for name in (*_PLT_SECTIONS, b".init", b".fini"):
        if section := file.named.get(name):
            code, x86 = file.contents(section), file.machine == elf.EM_X86_64
            if name not in _PLT_SECTIONS and not x86:
                yield from _followed(file, section, [0])
                continue
            if name not in _PLT_SECTIONS:
                depths = _init_depths(code)
            elif any(
                gap.start < section.address + section.size and section.address < gap.end for gap in gaps
            ):
                depths = _x86_plt_depths(code) if x86 else _arm64_plt_depths(code)
            else:
                depths = {0: 0}
            pushed = {depth: _pushed(file, depth) for depth in (0, 8, 16)}
            for (start, depth), end in zip(depths.items(), [*depths, len(code)][1:], strict=True):
                if depth is not None:
                    yield section.address + start, section.address + end, pushed[depth]


def _init_depths(code: bytes) -> dict[int, int | None]:
    """Like the two below, this returns the bytes pushed from each offset on, or None where that is unknown."""
    found = _INIT.fullmatch(code)
    return {0: 0, found.start(1): 8, found.end(1): 0} if found else {0: 0, 1: None}


def _x86_plt_depths(code: bytes) -> dict[int, int | None]:
    """A stub that binds lazily pushes its index and jumps to the header, which pushes one more word."""
    depths: dict[int, int | None] = {0: 0}
    if header := _PLT_HEADER.match(code):
        depths |= {header.start(2): 8, header.end(2): 16, _PLT_ENTRY * (2 if header[1] else 1): 0}
    for start in range(0, len(code), _PLT_ENTRY):
        if stub := _LAZY_STUB.match(code, start):
            depths |= {stub.start(1): 8, start + _PLT_ENTRY: 0}
    return depths


def _arm64_plt_depths(code: bytes) -> dict[int, int | None]:
    push = code.find(_ARM64_PLT_PUSH, 0, 8)
    return {0: 0, push + 4: 16, 2 * _PLT_ENTRY: 0} if push >= 0 else {0: 0}


def _dynamic_names(file: Elf) -> bytes:
    return file.contents(file.named[b".dynstr"]) if b".dynstr" in file.named else b""


def _at_entries(file: Elf) -> Iterator[_Stretch]:
    names = _dynamic_names(file)
    if (
        b"_dl_debug_state\0" in names
    ):  # It is the dynamic loader. The entry of any other library means nothing.
        yield file.entry, file.entry + _LONGEST_ENTRY_CODE, word_of(kind=lib.PPB_RULE_OUTERMOST)
    if file.machine == elf.EM_AARCH64 and b"linux-vdso" in names and (text := file.named.get(b".text")):
        symbols = file.symbols(elf.SHT_DYNSYM)[0]
        # The signal trampoline is no function, and has a rule of its own.
        entries = symbols["value"][symbols["size"] > len(_SIGRETURN[file.machine])].tolist()
        yield from _followed(file, text, [entry - text.address for entry in entries])


def _followed(file: Elf, section: elf.Section, entries: Sequence[int]) -> Iterator[_Stretch]:
    for at, (depth, record) in arm64_frames.states(file.contents(section), entries).items():
        slots = {"fp_slot": record // 8, "other_slot": record // 8 - 1} if record else {}
        yield (
            section.address + at,
            section.address + at + 4,
            word_of(kind=lib.PPB_RULE_PLAIN, base=31, offset=depth, **slots),
        )


def _in_gap(file: Elf, gap: Gap) -> Iterator[_Stretch]:
    code = file.read(gap.offset, min(gap.end - gap.start, _LARGEST_SEARCH))
    trampoline = _SIGRETURN[file.machine]
    if (at := code.find(trampoline)) >= 0:
        # A handler returns to its first byte, and a return address is looked up one byte back.
        yield gap.start + at - 1, gap.start + at + len(trampoline) + 1, word_of(kind=lib.PPB_RULE_SIGNAL)
    if file.machine == elf.EM_X86_64 and (found := _DESTRUCTORS.search(code)):
        pushed, popped = (gap.start + at for at in found.span(1))
        yield max(gap.start, gap.start + found.start() - _HELPERS_BEFORE), pushed, _pushed(file, 0)
        yield pushed, popped, _pushed(file, 8, fp_slot=2)
        yield popped, min(gap.end, popped + _HELPERS_AFTER), _pushed(file, 0)
