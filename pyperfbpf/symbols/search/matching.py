"""Matches globs against paths, and against the names in a symbol table."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable

import numpy as np

from pyperfbpf.errors import UsageError, printable
from pyperfbpf.fields.store import Array
from pyperfbpf.symbols.binaries.binary import Binary
from pyperfbpf.symbols.binaries.demangle import readable, unversioned
from pyperfbpf.symbols.binaries.table import SymbolTable
from pyperfbpf.symbols.history.mappings import plain_path

#: What compilers add to the parts and copies of a function: `parse.cold`, `parse.constprop.0`.
_CLONE = re.compile(r"(\.(cold|part|isra|constprop|lto_priv|llvm|localalias)(\.\d+)*| \[clone [^\]]*\])+$")
_LOADER = re.compile(r"/ld[-.][^/]*$")
_REMEMBERED_GLOBS = 256


def glob_matcher(glob: str) -> Callable[[str], bool]:
    """Returns a test for names. A name also matches itself, so that `operator[]` can be written as it is."""
    pattern = re.compile(fnmatch.translate(glob))
    return lambda name: name == glob or pattern.match(name) is not None


def path_matcher(glob: str) -> Callable[[str], bool]:
    """Matches a file's base name, or its whole path if the glob has a slash."""
    matches = glob_matcher(glob)
    if "/" not in glob:
        return lambda path: matches(os.path.basename(plain_path(path)))
    # Mappings are recorded under their real, absolute paths.
    real = glob_matcher(os.path.realpath(glob) if "\0" not in glob else glob)
    return lambda path: matches(plain_path(path)) or real(plain_path(path))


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


def readable_names(table: SymbolTable) -> set[str]:
    return {readable(raw) for raw in set(table.raw_names()) if not raw.endswith(b"@plt")}
