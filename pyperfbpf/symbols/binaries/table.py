"""A file's symbols, sorted so that many addresses can be named at once."""

import re
import struct
from collections.abc import Iterable, Iterator

import numpy as np

from pyperfbpf.caching import cached_property
from pyperfbpf.fields.store import Array
from pyperfbpf.symbols.binaries import elf
from pyperfbpf.symbols.binaries.demangle import readable
from pyperfbpf.symbols.binaries.elf import Elf, string_at

_NOTYPE, _OBJECT, _FUNC, _IFUNC = 0, 1, 2, 10
_GLOBAL, _WEAK = 1, 2

#: `end` is a guess where `sized` is false. `name` points into the table's strings. The range of an
#: `indirect` function is that of its resolver.
ENTRY = np.dtype([
    ("start", "u8"), ("end", "u8"), ("name", "i8"), ("binding", "u1"), ("sized", "?"), ("function", "?"),
    ("indirect", "?"),
])  # fmt: skip


class SymbolTable:
    """Named ranges of addresses. Each of `parts` is an array of ENTRY, with the strings that it points into."""

    def __init__(self, parts: Iterable[tuple[Array, bytes]]) -> None:
        arrays: list[Array] = [np.empty(0, ENTRY)]
        self.strings = b""
        for entries, strings in parts:
            entries["name"] += len(self.strings)
            arrays.append(entries)
            self.strings += strings + b"\0"
        entries = np.concatenate(arrays)
        entries = entries[np.lexsort((entries["end"], entries["start"]))]
        starts, ends, sized = entries["start"], entries["end"], entries["sized"]
        # A label without a size runs to the next symbol, unless it lies within a symbol that has one.
        following = np.append(starts, np.uint64(2**64 - 1))[np.searchsorted(starts, starts, "right")]
        np.minimum(ends, following, out=ends, where=~sized)
        reach = np.maximum.accumulate(np.where(sized, ends, np.uint64(0)))
        covered = reach[np.searchsorted(starts, starts, "right") - 1] > starts
        self.entries = entries[(sized | ~covered) & (starts < ends)]
        self._names: dict[int, str] = {}
        #: The entries that each glob has matched. `matching_entries` fills this in.
        self.matches: dict[str, Array] = {}

    @cached_property
    def _index(self) -> tuple[Array, Array, Array]:
        """Starts, ends, and for each entry the one up to it that ends last."""
        starts, ends = self.entries["start"].copy(), self.entries["end"].copy()
        leads = ends == np.maximum.accumulate(ends)
        return starts, ends, np.maximum.accumulate(np.where(leads, np.arange(len(ends)), 0))

    def names_at(self, addresses: Array) -> list[str | None]:
        if not len(self.entries):
            return [None] * len(addresses)
        starts, ends, outermost = self._index
        nearest = np.searchsorted(starts, addresses, "right") - 1
        found = np.where(addresses < ends[nearest], nearest, outermost[nearest])
        found[(nearest < 0) | (addresses >= ends[found])] = -1
        return [None if index < 0 else self._name(index) for index in found.tolist()]

    def raw_names(self) -> list[bytes]:
        return [string_at(self.strings, offset) for offset in self.entries["name"].tolist()]

    def starts_of(self, names: re.Pattern[bytes]) -> Array:
        """Returns the addresses of the symbols whose names match. The pattern must end with the name's NUL."""
        offsets = [found.start() for found in names.finditer(self.strings)]
        starts: Array = self.entries["start"][np.isin(self.entries["name"], offsets)]
        return starts

    def name_of(self, offset: int) -> str:
        return readable(string_at(self.strings, offset))

    def _name(self, index: int) -> str:
        """Picks one of several names for a range as perf does: strong, then global, then plain, then long."""
        if index not in self._names:
            starts, ends, _ = self._index
            ranked = []
            first = index
            while first >= 0 and (starts[first], ends[first]) == (starts[index], ends[index]):
                _, _, offset, binding, *_ = self.entries[first].item()
                name = self.name_of(offset)
                underscores = len(name) - len(name.lstrip("_"))
                ranked.append((binding == _WEAK, binding != _GLOBAL, underscores, -len(name), first, name))
                first -= 1
            self._names[index] = min(ranked)[-1]
        return self._names[index]


def symbols_of(file: Elf, kind: int) -> tuple[Array, bytes]:
    """The functions and variables that SHT_SYMTAB or SHT_DYNSYM defines."""
    symbols, strings = file.symbols(kind)
    symbols = symbols[(symbols["section"] < len(file.sections)) & (symbols["name"] < len(strings))]
    sections = np.array(file.sections, np.uint64).reshape(-1, len(elf.Section._fields))
    flags, address, size = sections[:, [2, 3, 5]][symbols["section"]].T
    code, sized, what = flags & elf.SHF_EXECINSTR != 0, symbols["size"] > 0, symbols["info"] & 15
    initial = np.frombuffer(strings, np.uint8)[symbols["name"]]
    label = (what == _NOTYPE) & code & (initial != ord("$"))  # Arm marks code and data with $x and $d
    wanted = (what == _FUNC) | (what == _IFUNC) | label | (what == _OBJECT) & sized
    entries = np.zeros(len(symbols), ENTRY)
    entries["start"] = symbols["value"]
    if file.machine == elf.EM_ARM:
        entries["start"] -= (symbols["value"] & 1) * (what == _FUNC)  # the Thumb bit
    entries["end"] = np.where(sized, entries["start"] + symbols["size"], address + size)
    entries["name"], entries["binding"] = symbols["name"], symbols["info"] >> 4
    entries["sized"], entries["function"], entries["indirect"] = sized, what != _OBJECT, what == _IFUNC
    return entries[wanted & (initial != 0) & (flags & elf.SHF_ALLOC != 0)], strings


def stubs_of(file: Elf) -> tuple[Array, bytes]:
    """`NAME@plt` for each stub that jumps to an imported function."""
    symbols, strings = file.symbols(elf.SHT_DYNSYM)
    imports: dict[int, int] = {}
    for name in (b".rela.plt", b".rela.dyn"):
        if file.is_64 and (section := file.named.get(name)):
            contents = file.contents(section)
            slots, info, _ = np.frombuffer(contents, "<u8", len(contents) // 24 * 3).reshape(-1, 3).T
            index = info >> np.uint64(32)
            named = (index > 0) & (index < len(symbols))
            imports.update(zip(slots[named].tolist(), symbols["name"][index[named]].tolist(), strict=True))
    rows, names = [], bytearray()
    for start, size, slot in _stubs(file):
        if slot in imports:
            rows.append((start, start + size, len(names), _GLOBAL, True, True, False))
            names += string_at(strings, imports[slot]) + b"@plt\0"
    return np.array(rows, ENTRY), bytes(names)


def _stubs(file: Elf) -> Iterator[tuple[int, int, int]]:
    """Each stub's address and size, and the slot of the global offset table that it jumps through."""
    for name in (b".plt", b".plt.sec", b".plt.got"):
        section = file.named.get(name)
        if not section or section.address >= 2**63:
            continue
        code = file.contents(section)
        if file.machine == elf.EM_X86_64:
            size = 8 if section.entry_size == 8 else 16
            for at in range(0, len(code) - size + 1, size):
                jump = code.find(b"\xff\x25", at, at + size - 4)  # jmp *disp32(%rip)
                if jump >= 0:
                    (distance,) = struct.unpack_from("<i", code, jump + 2)
                    yield section.address + at, size, section.address + jump + 6 + distance
        elif file.machine == elf.EM_AARCH64:
            for at in range(0, len(code) - 15, 4):
                page, load = struct.unpack_from("<II", code, at)
                if page & 0x9F00001F == 0x90000010 and load & 0xFFC003FF == 0xF9400211:  # adrp x16; ldr x17
                    pages = ((page >> 3 & 0x1FFFFC | page >> 29 & 3) ^ 0x100000) - 0x100000
                    start = section.address + at
                    yield start, 16, ((start >> 12) + pages << 12) + (load >> 10 & 0xFFF) * 8
