"""The names of a Go program's functions, from the table that its runtime needs and that stripping leaves.

The table, "pclntab", has a header, the names, and an entry for each function in the order of their addresses.
Go changed its layout in 1.16 and 1.18. That of 1.20 differs only in parts that we do not read.
"""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pyperfbpf.fields.store import Array
from pyperfbpf.symbols.binaries import elf
from pyperfbpf.symbols.binaries.elf import Elf, ElfError
from pyperfbpf.symbols.binaries.table import ENTRY

_GO_1_2, _GO_1_16 = 0xFB, 0xFA
#: The first byte is the version. The last two are the sizes of an instruction and of a pointer.
_HEADER = re.compile(rb"[\xf0\xf1\xfa\xfb]\xff\xff\xff\0\0[\x01\x02\x04][\x04\x08]")
#: Another linker than Go's own may merge the table into the last of these.
_SECTIONS = (b".gopclntab", b".data.rel.ro.gopclntab", b".data.rel.ro")
_SHF_WRITE = 1
_MIN_PC = 20  # the word of the runtime's `moduledata` that holds the address of the first function


def is_go(file: Elf) -> bool:
    return not file.named.keys().isdisjoint((b".gopclntab", b".go.buildinfo", b".note.go.buildid"))


class Table(NamedTuple):
    """A table that has proved sound."""

    data: bytes  # from its start to the end of its section
    text: int  # the address that its entries count from
    functions: tuple[Array, bytes]  # a part of a SymbolTable


def functions_of(file: Elf) -> tuple[Array, bytes]:
    if table := find_table(file):
        return table.functions
    raise ElfError("its table of Go functions is missing, or in a form that pyperfbpf does not know")


def find_table(file: Elf) -> Table | None:
    for section in filter(None, map(file.named.get, _SECTIONS)):
        contents = file.contents(section)
        for header in _HEADER.finditer(contents):
            with suppress(ValueError, IndexError, OverflowError):  # Other data can look like a header.
                return _read(file, section.address + header.start(), contents[header.start() :])
    return None


def _text_start(file: Elf, address: int, table: bytes) -> int:
    """Returns the address that a table of Go 1.18 or later counts from. Raises ValueError if it is not found.

    The header has it, unless that is left for the loader to fill in, or for good. The runtime's own record of the
    module, which begins with pointers to the table and to its names, then says where the first function is.
    """
    word = f"<u{table[7]}"
    _, _, text, names_at, _, _, _, entries_at = np.frombuffer(table, word, 8, 8).tolist()
    if text:
        return int(text)
    relocations = (
        file.contents(file.named[b".rela.dyn"]) if file.is_64 and b".rela.dyn" in file.named else b""
    )
    slots, _, addends = np.frombuffer(relocations, "<u8").reshape(-1, 3).T
    for section in file.sections:
        if section.flags & _SHF_WRITE and section.kind != elf.SHT_NOBITS:
            words = np.frombuffer(file.contents(section), word, section.size // table[7]).copy()
            inside = slots - np.uint64(section.address) < words.nbytes
            words[(slots[inside] - np.uint64(section.address)) // np.uint64(8)] = addends[inside]
            for at in np.flatnonzero((words[:-1] == address) & (words[1:] == address + names_at)).tolist():
                return int(words[at + _MIN_PC]) - int.from_bytes(table[entries_at : entries_at + 4], "little")
    raise ValueError


def _read(file: Elf, address: int, table: bytes) -> Table:
    width = table[7]
    header = np.frombuffer(table, f"<u{width}", 8, 8).tolist()
    count, text = header[0], 0
    if table[0] == _GO_1_2:
        names, base, entries_at = table, 0, 8 + width
    elif table[0] == _GO_1_16:
        names, base, entries_at = table[header[2] : header[3]], header[6], header[6]
    else:
        names, base, entries_at = table[header[3] : header[4]], header[7], header[7]
        width, text = 4, _text_start(file, address, table)
    # Each entry is a function's address and the offset of its record. One more address ends the last function.
    words = np.frombuffer(table, f"<u{width}", 2 * count + 1, entries_at).astype(np.uint64)
    bounds, records = words[::2] + np.uint64(text), words[1::2].astype(np.int64) + base
    # A record begins with the function's address again, and then the offset of its name.
    at_every_byte: Array = np.ndarray((len(table) - 3,), "<u4", table, strides=(1,))
    entries = np.zeros(count, ENTRY)
    entries["start"], entries["end"], entries["name"] = (
        bounds[:-1],
        bounds[1:],
        at_every_byte[records + width],
    )
    entries["sized"] = entries["function"] = True
    if not count or (bounds[1:] < bounds[:-1]).any() or entries["name"].max() >= len(names):
        raise ValueError
    return Table(table, text, (entries, names))
