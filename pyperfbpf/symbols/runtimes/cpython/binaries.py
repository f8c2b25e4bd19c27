"""Tells which of the files that a live recording holds open are interpreters of Python, and of what version."""

from __future__ import annotations

from contextlib import suppress

from pyperfbpf.symbols.binaries.elf import PT_LOAD, SHT_DYNSYM, Elf
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.mappings import plain_path
from pyperfbpf.symbols.runtimes.cpython.layouts import NEWEST, OLDEST

_RELEASE_CANDIDATE = 0xC


def interpreters(history: History) -> dict[str, int | None]:
    """By path, each interpreter's minor version. It is None for one whose stacks we cannot read."""
    found = {}
    for (path, *_), file in history.held.binaries.copy().items():
        with suppress(OSError):
            elf = Elf(file.fd)
            exports = _exports(elf, b"Py_GetVersion", b"PyPy_GetVersion", b"Py_Version", b"PyIter_Send")
            if exports.keys() & {b"Py_GetVersion", b"PyPy_GetVersion"}:
                found[plain_path(path)] = _minor(elf, exports) if elf.is_64 else None
    return found


def _exports(elf: Elf, *names: bytes) -> dict[bytes, int]:
    """The addresses of those of these names that the file defines."""
    entries, strings = elf.symbols(SHT_DYNSYM)
    defined = entries[entries["section"] != 0]
    places = {name: strings.find(b"\0" + name + b"\0") + 1 for name in names}
    matches = {name: defined["value"][defined["name"] == place] for name, place in places.items() if place}
    return {name: int(values[0]) for name, values in matches.items() if len(values)}


def _minor(elf: Elf, exports: dict[bytes, int]) -> int | None:
    """Py_Version came with 3.11, and PyIter_Send with 3.10."""
    if (address := exports.get(b"Py_Version")) is None:
        return OLDEST if b"PyIter_Send" in exports else None
    for segment in elf.segments:
        if segment.kind == PT_LOAD and 0 <= address - segment.address < segment.file_size:
            release, _, minor, major = elf.read(address - segment.address + segment.offset, 4)
            return minor if major == 3 and minor <= NEWEST and release >> 4 >= _RELEASE_CANDIDATE else None
    return None
