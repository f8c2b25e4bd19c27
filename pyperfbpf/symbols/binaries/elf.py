"""The parts of an ELF file that naming needs: segments, sections, notes and symbol tables.

Files are read, never mapped, so that one which is cut short under us raises ElfError rather than SIGBUS.
"""

import os
import struct
from typing import NamedTuple

import numpy as np

from pyperfbpf.caching import cached_property
from pyperfbpf.fields.store import Array

PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE = 1, 2, 3, 4
PF_X = 1
SHT_SYMTAB, SHT_NOBITS, SHT_DYNSYM = 2, 8, 11
SHF_ALLOC, SHF_EXECINSTR = 2, 4
EM_ARM, EM_X86_64, EM_AARCH64 = 40, 62, 183
_NT_GNU_BUILD_ID = 3

_SYMBOL_64 = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("value", "<u8"), ("size", "<u8")]
)
_SYMBOL_32 = np.dtype(
    [("name", "<u4"), ("value", "<u4"), ("size", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2")]
)


class ElfError(OSError):
    """Not an ELF file, or a damaged one. To callers it is one more reason why a file cannot be read."""


class Segment(NamedTuple):
    """A program header: a part of the file that is loaded, or that the loader reads."""

    kind: int
    flags: int
    offset: int
    address: int
    file_size: int
    size: int
    align: int


class Section(NamedTuple):
    """A section header, with its fields in the order of the ELF specification."""

    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    align: int
    entry_size: int


class Elf:
    """A little-endian ELF file, read through a descriptor that the caller owns."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._size = os.fstat(fd).st_size
        header = self.read(0, 64)
        if header[:4] != b"\x7fELF" or header[5] != 1:
            raise ElfError("not a little-endian ELF file")
        self.is_64 = header[4] == 2
        fields = struct.unpack_from("<HHIQQQIHHHHHH" if self.is_64 else "<HHIIIIIHHHHHH", header, 16)
        self.machine: int = fields[1]
        self.entry: int = fields[3]
        self._segment_table = fields[4], fields[9]
        #: The offset of the section headers and their number, and the form of one.
        self.section_table: tuple[int, int] = fields[5], fields[11]
        self.section_layout = "<IIQQQQIIQQ" if self.is_64 else "<10I"
        self._names_section: int = fields[12]

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self._size or len(data := os.pread(self.fd, size, offset)) < size:
            raise ElfError("not a whole ELF file")
        return data

    def contents(self, section: Section) -> bytes:
        return b"" if section.kind == SHT_NOBITS else self.read(section.offset, section.size)

    def _table(self, layout: str, offset: int, count: int) -> list[tuple[int, ...]]:
        return list(struct.iter_unpack(layout, self.read(offset, count * struct.calcsize(layout))))

    @cached_property
    def segments(self) -> list[Segment]:
        if self.is_64:
            return [Segment(*row) for row in self._table("<IIQQ8xQQQ", *self._segment_table)]
        rows = self._table("<III4xIIII", *self._segment_table)
        return [Segment(row[0], row[5], row[1], row[2], row[3], row[4], row[6]) for row in rows]

    @cached_property
    def sections(self) -> list[Section]:
        return [Section(*row) for row in self._table(self.section_layout, *self.section_table)]

    @cached_property
    def named(self) -> dict[bytes, Section]:
        names = self.strings(self._names_section)
        return {string_at(names, section.name): section for section in self.sections}

    @cached_property
    def build_id(self) -> bytes:
        for segment in self.segments:
            if segment.kind == PT_NOTE:
                notes = self.read(segment.offset, segment.file_size)
                if found := build_id_in(notes, 8 if segment.align == 8 else 4):
                    return found
        # Some linkers, Go's among them, leave the note out of every segment.
        section = self.named.get(b".note.gnu.build-id")
        return build_id_in(self.contents(section)) if section else b""

    def strings(self, index: int) -> bytes:
        return self.contents(self.sections[index]) if index < len(self.sections) else b""

    def symbols(self, kind: int) -> tuple[Array, bytes]:
        """The entries of SHT_SYMTAB or SHT_DYNSYM, and the strings that they point into."""
        layout = _SYMBOL_64 if self.is_64 else _SYMBOL_32
        for section in self.sections:
            if section.kind == kind:
                entries = np.frombuffer(self.contents(section), layout, section.size // layout.itemsize)
                return entries, self.strings(section.link)
        return np.empty(0, layout), b""


def string_at(strings: bytes, offset: int) -> bytes:
    return strings[offset : max(strings.find(b"\0", offset), 0)]


def build_id_in(notes: bytes, align: int = 4) -> bytes:
    at = 0
    while at + 12 <= len(notes):
        name_size, size, kind = struct.unpack_from("<III", notes, at)
        start = (at + 12 + name_size + align - 1) & -align
        if kind == _NT_GNU_BUILD_ID and notes[at + 12 : at + 12 + name_size] == b"GNU\0":
            return notes[start : start + size]
        at = (start + size + align - 1) & -align
    return b""


def same_build(one: bytes, other: bytes) -> bool:
    """perf.data holds at most 20 bytes of a build id, and older perfs pad a shorter one with zeros."""
    return bool(one and other) and one[:20].ljust(20, b"\0") == other[:20].ljust(20, b"\0")
