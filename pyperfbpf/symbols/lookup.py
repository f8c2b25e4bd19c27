"""From names to addresses, in files that are about to run or are running."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from pyperfbpf.errors import UsageError, printable
from pyperfbpf.fields.store import Array
from pyperfbpf.symbols import debugfiles, files, kernel, procfs
from pyperfbpf.symbols.binary import Binary
from pyperfbpf.symbols.demangle import readable, unversioned
from pyperfbpf.symbols.table import SymbolTable

#: What compilers add to the parts and copies of a function: `parse.cold`, `parse.constprop.0`.
_CLONE = re.compile(r"(\.(cold|part|isra|constprop|lto_priv|llvm|localalias)(\.\d+)*| \[clone [^\]]*\])+$")
_LOADER = re.compile(r"/ld[-.][^/]*$")
_REMEMBERED_GLOBS = 256


class Symbol(NamedTuple):
    path: str
    name: str
    address: int
    offset: int  # in the file; for .bss, as if the file went on
    size: int
    is_function: bool
    in_bss: bool


def glob_matcher(glob: str) -> Callable[[str], bool]:
    """A name also matches itself, so that `operator[]` and `[heap]` can be written as they are."""
    pattern = re.compile(fnmatch.translate(glob))
    return lambda name: name == glob or pattern.match(name) is not None


def path_matcher(glob: str) -> Callable[[str], bool]:
    """Matches a file's base name, or its whole path if the glob has a slash."""
    matches = glob_matcher(glob)
    if "/" not in glob:
        return lambda path: matches(os.path.basename(files.plain_path(path)))
    # Mappings are recorded under their real, absolute paths.
    real = glob_matcher(os.path.realpath(glob) if "\0" not in glob else glob)
    return lambda path: matches(files.plain_path(path)) or real(files.plain_path(path))


def matching_entries(table: SymbolTable, glob: str) -> Array:
    """The entries whose mangled or demangled name matches. A stub is not the function that it leads to."""
    if glob not in table.matches:
        if len(table.matches) >= _REMEMBERED_GLOBS:
            table.matches.clear()
        table.matches[glob] = _search(table, glob)
    return table.matches[glob]


def _search(table: SymbolTable, glob: str) -> Array:
    matches = glob_matcher(glob)
    # Demangling everything is slow, and a plain word of the glob is mostly spelled out in the mangled name.
    words = re.findall(r"[A-Za-z_]\w*", re.sub(r"\[.+?\]", "*", glob), re.ASCII)
    clue = max((w for w in words if w not in _ABBREVIATED), key=len, default="").encode()
    found = []
    for index, raw in enumerate(table.raw_names()):
        if clue in raw and raw.endswith(b"@plt") == glob.endswith("@plt"):
            name = unversioned(raw)
            if matches(name) or matches(name := readable(raw)) or matches(_CLONE.sub("", name)):
                found.append(index)
    entries: Array = table.entries[np.array(found, np.intp)]
    return entries


#: Words of demangled names that mangling shortens or leaves out. It is one string, so that `in` also finds
#: the part of one that stands before or after a `*`.
_ABBREVIATED = """
    operator new delete std allocator basic_string basic_istream basic_ostream basic_iostream char_traits
    anonymous namespace lambda closure shim unnamed type const volatile restrict unsigned signed void bool
    wchar_t char8_t char16_t char32_t short long __int128 float double __float128 decltype nullptr auto
    true false vtable VTT typeinfo name for guard variable virtual non thunk to offset construction
    reference temporary TLS init initialization wrapper function clone abi impl dyn as mut fn str unsafe
    extern usize isize u8 u16 u32 u64 u128 i8 i16 i32 i64 i128 f32 f64 noexcept sizeof parm
    decimal32 decimal64 decimal128 half _Float16 string ostream istream iostream transaction
"""


def refuse_indirect(glob: str, binaries: Iterable[Binary]) -> None:
    """Raises if a glob comes only to indirect functions, whose own code runs once, to choose other code.

    Their namesakes do not count: a version kept for old programs, or the dynamic loader's private copy.
    """
    indirect: set[str] = set()
    private: set[str] = set()
    for binary in binaries:
        table = binary.symbols
        entries = matching_entries(table, glob)
        own = {table.name_of(name) for name in entries["name"][entries["indirect"]].tolist()}
        others = (table.name_of(name) for name in entries["name"].tolist())
        if _LOADER.search(binary.path):
            private.update(others)
        elif any(name not in own for name in others):
            return
        indirect |= own
    if indirect and private <= indirect:
        name = printable(min(indirect))
        raise UsageError(
            f"`{name}` is an indirect function: calls go to a version that the loader picks for this CPU\n"
            f"Name the versions with a glob: `__{name}_*` in glibc, which needs its debug symbols, "
            f"or `{name}.*` for target_clones."
        )


@lru_cache(maxsize=256)
def _binary(path: str, version: files.Version) -> Binary:
    return Binary(partial(files.open_file, path), os.path.realpath(path))


def binaries_at(paths: Iterable[str]) -> Iterable[tuple[str, Binary]]:
    """Those of the files that can be read, and that a process could map: a debug file is not one."""
    for path in paths:
        with suppress(OSError):
            if not debugfiles.is_debug_file(path):
                yield path, _binary(path, files.open_file(path).version)


def find_symbols(glob: str, paths: Iterable[str]) -> list[Symbol]:
    """One for each matching range, in the order of `paths`. What is not a readable ELF file has none."""
    found: dict[tuple[str, int, int], Symbol] = {}
    for path, binary in binaries_at(paths):
        table = binary.symbols
        for start, end, name, _, _, is_function, _ in matching_entries(table, glob).tolist():
            segment = next((s for s in binary.segments if 0 <= start - s.address < s.size), None)
            if segment:
                within = start - segment.address
                symbol = Symbol(
                    path, table.name_of(name), start, segment.offset + within, end - start, is_function,
                    within >= segment.file_size,
                )  # fmt: skip
                found.setdefault((path, start, end), symbol)
    return list(found.values())


def readable_names(table: SymbolTable) -> set[str]:
    return {readable(raw) for raw in set(table.raw_names()) if not raw.endswith(b"@plt")}


def symbol_names(paths: Iterable[str]) -> list[str]:
    return sorted({name for _, binary in binaries_at(paths) for name in readable_names(binary.symbols)})


def kernel_symbols(glob: str) -> list[tuple[int, int]]:
    """Ranges in the running kernel and its modules; none where their addresses are hidden from us."""
    tables = kernel.running().tables.values()
    return sorted(
        {(start, end) for table in tables for start, end, *_ in matching_entries(table, glob).tolist()}
    )


def process_files(pid: int) -> list[str]:
    """Paths that open the program and the libraries of a running process, whatever its mount namespace."""
    code = [m for m in procfs.mappings(pid) if files.is_code(m) and files.is_file(m.path)]
    with suppress(OSError):
        program = os.readlink(f"/proc/{pid}/exe")
        code.sort(key=lambda mapping: mapping.path != program)
    found: dict[files.Identity, str] = {}
    for mapping in code:
        by_range, by_root, by_exe = files.paths_in_process(mapping)
        versions = {}
        for path in (files.plain_path(mapping.path), by_root, by_range, by_exe):
            with suppress(OSError):
                status = os.stat(path)
                if status.st_ino == mapping.inode:
                    versions[path] = status.st_dev
        # Ours may be another file with the same inode number, on another device than the process's.
        device = versions.get(by_root, versions.get(by_range))
        for path in (path for path in versions if device in (None, versions[path])):
            found.setdefault(files.identity(mapping), path)
    return list(found.values())
