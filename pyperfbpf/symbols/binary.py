"""One program or library: where it loads, and the names, lines and unwinding rules of its addresses."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.fields.store import Array
from pyperfbpf.perf.sideband import Mmap
from pyperfbpf.symbols import debugfiles, elf
from pyperfbpf.symbols.demangle import readable
from pyperfbpf.symbols.elf import Elf, ElfError
from pyperfbpf.symbols.files import OpenFile
from pyperfbpf.symbols.table import SymbolTable, stubs_of, symbols_of

#: A function, with a file and a line in it.
Place = tuple[str | None, str | None, int | None]

#: libdw's handles are not safe to share between threads, and cffi lets go of the GIL.
LIBDW = threading.Lock()


class Binary:
    """Holds no descriptor: `reopen` gives the file again whenever a further part of it is first wanted."""

    def __init__(self, reopen: Callable[[], OpenFile | None], path: str, root: str = "") -> None:
        self._reopen, self.path, self._root = reopen, path, root
        file = self._open()
        self.version = file.version
        self.segments = [segment for segment in Elf(file.fd).segments if segment.kind == elf.PT_LOAD]
        self._places: dict[int, list[Place]] = {}

    def _open(self) -> OpenFile:
        if file := self._reopen():
            return file
        raise ElfError("the file is gone")

    def _debug_file(self, file: OpenFile) -> OpenFile:
        own = Elf(file.fd)
        return (
            file if debugfiles.has_dwarf(own) else debugfiles.debug_file(own, self.path, self._root) or file
        )

    def bias(self, mapping: Mmap) -> int | None:
        """What a mapping of this file's code adds to the file's addresses, modulo 2**64."""
        # Neighbouring segments can share a page of the file, and differ in where it goes.
        for segment in sorted(self.segments, key=lambda segment: not segment.flags & elf.PF_X):
            if mapping.offset - segment.file_size < segment.offset < mapping.offset + mapping.length:
                return (mapping.start - mapping.offset + segment.offset - segment.address) % 2**64
        return None

    @cached_property
    def symbols(self) -> SymbolTable:
        parts = []
        with suppress(OSError):
            file = self._open()
            own = Elf(file.fd)
            parts += [symbols_of(own, elf.SHT_SYMTAB), symbols_of(own, elf.SHT_DYNSYM), stubs_of(own)]
            if not len(parts[0][0]):
                debug = debugfiles.debug_file(own, self.path, self._root) or debugfiles.mini_debug_file(own)
                if debug:
                    parts.append(symbols_of(Elf(debug.fd), elf.SHT_SYMTAB))
        return SymbolTable(parts)

    @cached_property
    def cfi(self) -> Any:
        with suppress(OSError):
            file = self._open()
            debug = self._debug_file(file)
            has_frames = {b".debug_frame", b".zdebug_frame"} & Elf(debug.fd).named.keys()
            if handle := lib.ppb_cfi_open(file.fd, debug.fd if has_frames else -1):
                return ffi.gc(handle, lib.ppb_cfi_close)
        return ffi.NULL

    @cached_property
    def _lines(self) -> Any:
        with suppress(OSError):
            debug = self._debug_file(self._open())
            shared = debugfiles.shared_file(Elf(debug.fd), self._root)
            if handle := lib.ppb_lines_open(debug.fd, shared.fd if shared else -1):
                return ffi.gc(handle, lib.ppb_lines_close)
        return ffi.NULL

    def places(self, addresses: Array, lines: bool) -> list[list[Place]]:
        """For each address, the functions inlined there, innermost first, and then the real one."""
        if not lines or not self._lines:
            return [[(name, None, None)] for name in self.symbols.names_at(addresses)]
        wanted = addresses.tolist()
        with LIBDW:
            if new := sorted(set(wanted) - self._places.keys()):
                self._places.update(zip(new, self._read_places(new), strict=True))
        return [self._places[address] for address in wanted]

    def _read_places(self, addresses: list[int]) -> list[list[Place]]:
        out = ffi.new("struct ppb_place **")
        count = lib.ppb_lines_find(self._lines, addresses, len(addresses), out)
        facts = ffi.gc(out[0], lib.free)
        if count < 0:
            raise MemoryError
        symbols = self.symbols.names_at(np.array(addresses, np.uint64))
        # Outermost first: a function is at the line that calls the next, and the last at the address's own.
        functions: list[list[str | None]] = [[symbol] for symbol in symbols]
        calls: list[list[tuple[str | None, int | None]]] = [[] for _ in addresses]
        own: list[tuple[str | None, int | None]] = [(None, None)] * len(addresses)
        texts = _Texts()
        for fact in (facts[i] for i in range(count)):
            index = fact.index
            if fact.kind == lib.PPB_PLACE_LINE:
                own[index] = texts.path(fact), fact.line or None
            elif fact.kind == lib.PPB_PLACE_FUNCTION:
                functions[index], calls[index] = [symbols[index] or texts.name(fact)], []
            else:
                functions[index].append(texts.name(fact))
                calls[index].append((texts.path(fact), fact.line or None))
        return [
            [(name, *line) for name, line in zip(names, [*sites, last], strict=True)][::-1]
            for names, sites, last in zip(functions, calls, own, strict=True)
        ]


class _Texts:
    """Decodes each of libdw's strings once."""

    def __init__(self) -> None:
        self._seen: dict[Any, str] = {}

    def name(self, fact: Any) -> str | None:
        key = fact.name
        if key and key not in self._seen:
            self._seen[key] = readable(ffi.string(key))
        return self._seen.get(key)

    def path(self, fact: Any) -> str | None:
        key = fact.folder, fact.file
        if fact.file and key not in self._seen:
            folder = ffi.string(fact.folder) if fact.folder else b""
            # libdw has already put a relative folder in front of the files that lie directly in it.
            path = os.path.join(folder if folder.startswith(b"/") else b"", ffi.string(fact.file))
            self._seen[key] = os.fsdecode(path)
        return self._seen.get(key)
