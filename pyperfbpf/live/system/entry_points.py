"""Which of the symbols that bear a function's name are where calls of it begin."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from pyperfbpf.errors import TargetError, printable
from pyperfbpf.symbols.binaries.elf import SHT_DYNSYM, SHT_SYMTAB, Elf, string_at
from pyperfbpf.symbols.search.lookup import Symbol

COLD = re.compile(r"\.cold\b")  # entered by a jump, in the middle of a call
PARTS = re.compile(r"\.(cold|part)\b")  # a call may enter both a function and its part, and so count twice
_STT_GNU_IFUNC = 10


def without(parts: re.Pattern[str], symbols: Sequence[Symbol]) -> list[Symbol]:
    """Leaves out the parts that a compiler has split off, and refuses what calls never reach."""
    kept = []
    for path in dict.fromkeys(symbol.path for symbol in symbols):
        names = {s.address: s.name for s in symbols if s.path == path and s.is_function}
        unwanted = {address for address, name in names.items() if parts.search(name)}
        with open(path, "rb") as file:
            tables = [Elf(file.fileno()).symbols(kind) for kind in (SHT_DYNSYM, SHT_SYMTAB)]
        for table, strings in tables:
            for entry in table[np.isin(table["value"], np.array(list(names), np.uint64))]:
                address = int(entry["value"])
                if parts.search(string_at(strings, int(entry["name"])).decode("latin-1")):
                    unwanted.add(address)  # demangling drops the suffix
                elif entry["info"] & 15 == _STT_GNU_IFUNC:
                    raise TargetError(
                        f"`{printable(names[address])}` is an indirect function: calls go to a version that "
                        "the loader picks for this CPU. Name that version, or a caller."
                    )
        kept += [s for s in symbols if s.path == path and s.address not in unwanted]
    return kept
