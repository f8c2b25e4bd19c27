"""Finds what a `symbol()` matches, as offsets in files, which hold wherever a process loads those files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from pyperfbpf.errors import UsageError, printable, suggest
from pyperfbpf.filters.build import ranges
from pyperfbpf.filters.tree import Symbols
from pyperfbpf.symbols.binaries.debugfiles import is_debug_file
from pyperfbpf.symbols.search.lookup import binaries_at, find_symbols, kernel_symbols, symbol_names
from pyperfbpf.symbols.search.matching import refuse_indirect

FILE_SHIFT = 48


@dataclass(frozen=True)
class SymbolRanges:
    """The ranges that a `symbol()` matches: in files or, if none has a match, in the kernel."""

    files: tuple[int, ...] = ()  # identities, as the routine locate_file gives them
    # These are as in tree.Ranges. Each is an index into `files`, shifted by FILE_SHIFT, plus an offset in
    # that file.
    bounds: tuple[int, ...] = ()
    bss: int = 0  # how far past a file's last mapping a symbol can lie
    kernel_bounds: tuple[int, ...] = ()  # of addresses


def locate(region: Symbols, files: Sequence[str]) -> SymbolRanges:
    """`files` are those that the region names, or else the target's program and libraries."""
    refuse_indirect(region.glob, (binary for _, binary in binaries_at(files)))
    found = find_symbols(region.glob, files)
    if found:
        paths = {path: index for index, path in enumerate(dict.fromkeys(symbol.path for symbol in found))}
        starts = [paths[symbol.path] << FILE_SHIFT | symbol.offset for symbol in found]
        return SymbolRanges(
            tuple(map(_identity, paths)),
            ranges((start, start + (s.size or 1)) for start, s in zip(starts, found, strict=True)).bounds,
            max((symbol.offset + symbol.size for symbol in found if symbol.in_bss), default=0),
        )
    if region.file is None and (in_kernel := kernel_symbols(region.glob)):
        return SymbolRanges(kernel_bounds=ranges(in_kernel).bounds)
    if region.file and any(map(is_debug_file, files)):
        raise UsageError(
            f"{printable(region.file)} is a debug file, which no process runs\n"
            "Name the program or library itself: its debug file is found from it."
        )
    where = printable(region.file or ("the program, its libraries or the kernel" if files else "the kernel"))
    other = "" if region.file else " For another file, name it: symbol('name', '/path/to/file')."
    near = suggest(region.glob, symbol_names(files))
    raise UsageError(f"no symbol in {where} matches `{printable(region.glob)}`\n{near}{other}")


def _identity(path: str) -> int:
    status = os.stat(path)
    return (status.st_size << 32 | status.st_ino & 0xFFFFFFFF) % (1 << 64)
