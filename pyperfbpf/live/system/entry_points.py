"""Which of the symbols that bear a function's name are where calls of it begin."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from pyperfbpf.errors import TargetError, printable, suggest
from pyperfbpf.live.system.subject import file_name
from pyperfbpf.symbols.binaries.elf import SHT_DYNSYM, SHT_SYMTAB, Elf, string_at
from pyperfbpf.symbols.search.lookup import Symbol, find_symbols, symbol_names

COLD = re.compile(r"\.cold\b")  # entered by a jump, in the middle of a call
PARTS = re.compile(r"\.(cold|part)\b")  # a call may enter both a function and its part, and so count twice
_STT_GNU_IFUNC = 10
_MOST_FUNCTIONS = 64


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


def find_functions(glob: str, files: list[str], unwanted: re.Pattern[str]) -> list[Symbol]:
    """With the copies that a compiler makes of them, and only one of each function's aliases."""
    symbols = find_symbols(glob, files)
    functions = {(s.path, s.offset): s for s in symbols if s.is_function}
    if len(functions) > _MOST_FUNCTIONS:
        raise TargetError(
            f"`{printable(glob)}` matches {len(functions):,} functions, and we probe at most "
            f"{_MOST_FUNCTIONS}. Name fewer. For a gate, what they call is inside too."
        )
    if entries := without(unwanted, list(functions.values())):
        return entries
    if symbols:
        raise TargetError(f"`{printable(glob)}` is not a function, so no call can enter it.")
    where = printable(file_name(files[0])) + (" or its libraries" if len(files) > 1 else "")
    advice = " It may be inlined or stripped; if it is in a file that is loaded or run later, pass binary=."
    hint = suggest(glob, symbol_names(files)) or advice
    raise TargetError(f"there is no function `{printable(glob)}` in {where}.{hint}")
