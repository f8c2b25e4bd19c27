"""One program or library: where it loads, and the names, lines and unwinding rules of its addresses."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.caching import cached_property
from pyperfbpf.errors import notice, printable
from pyperfbpf.fields.store import Array
from pyperfbpf.perf.sideband import Mmap
from pyperfbpf.symbols.binaries import debugfiles, elf, go, rules
from pyperfbpf.symbols.binaries.demangle import readable
from pyperfbpf.symbols.binaries.elf import Elf, ElfError
from pyperfbpf.symbols.binaries.files import OpenFile
from pyperfbpf.symbols.binaries.table import SymbolTable, stubs_of, symbols_of
from pyperfbpf.symbols.binaries.zstd_sections import without_zstd

#: The name of a function, a source file and a line number. Each is None if it is unknown.
SourceLine = tuple[str | None, str | None, int | None]

#: libdw's handles are not safe to share between threads, and cffi lets go of the GIL.
LIBDW = threading.RLock()
# A fork waits for it, or the child would inherit it from a thread that is not there to release it.
os.register_at_fork(before=LIBDW.acquire, after_in_parent=LIBDW.release, after_in_child=LIBDW.release)

#: The code that a signal handler returns to: in glibc and musl, in arm64's vdso, and in Go.
_SIGNAL_RETURNS = re.compile(rb"(?:__restore_rt|__kernel_rt_sigreturn|runtime\.sigreturn[\w.]*)\0")


class Binary:
    """A program or library, whose parts are read when they are first wanted.

    It holds no descriptor. It calls `reopen` for the file each time that it reads a further part.
    """

    def __init__(self, reopen: Callable[[], OpenFile | None], path: str, root: str = "") -> None:
        self._reopen, self.path, self._root = reopen, path, root
        file = self._open()
        self.version = file.version
        self.segments = [segment for segment in Elf(file.fd).segments if segment.kind == elf.PT_LOAD]
        self._code_first = sorted(self.segments, key=lambda segment: not segment.flags & elf.PF_X)
        self._source_lines: dict[int, list[SourceLine]] = {}
        self._lacks_split = False

    def _open(self) -> OpenFile:
        if file := self._reopen():
            return file
        raise ElfError("the file is gone")

    def _debug_file(self, file: OpenFile) -> OpenFile:
        own = Elf(file.fd)
        return (not debugfiles.has_dwarf(own) and debugfiles.debug_file(own, self.path, self._root)) or file

    @contextmanager
    def _noticing(self, consequence: str) -> Iterator[None]:
        """Turns a failure to read debug data that is there into a notice."""
        try:
            yield
        except ElfError as error:
            notice(f"cannot read the debug data of {printable(self.path)}: {error}. {consequence}")

    def _notice_missing_split(self) -> None:
        if not self._lacks_split:
            self._lacks_split = True
            packed = os.path.exists(f"{self.path}.dwp")
            cause = "this libdw cannot read its .dwp" if packed else "a .dwo file is gone or unreadable"
            notice(
                f"cannot read the split debug data of {printable(self.path)}: {cause}. Its inlined functions "
                "have no frames. Keep the .dwo files where they were built, or build without -gsplit-dwarf."
            )

    def bias(self, mapping: Mmap) -> int | None:
        """Returns what a mapping of this file's code adds to the file's addresses, modulo 2**64."""
        # Neighbouring segments can share a page of the file, and differ in where it goes.
        for segment in self._code_first:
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
                with self._noticing("Only the functions that it exports have names."):
                    debug = debugfiles.debug_file(own, self.path, self._root) or debugfiles.mini_debug_file(
                        own
                    )
                    if debug:
                        parts.append(symbols_of(Elf(debug.fd), elf.SHT_SYMTAB))
                    elif go.is_go(own):
                        parts.append(go.functions_of(own))
        return SymbolTable(parts)

    @cached_property
    def signal_returns(self) -> Array:
        """The return addresses that no call precedes, so that they are named as they are."""
        return self.symbols.starts_of(_SIGNAL_RETURNS)

    @cached_property
    def cfi(self) -> Any:
        """The handle of the file's unwinding rules, or NULL if it has none. Use it under `LIBDW`."""
        with suppress(OSError):
            file = self._open()
            debug = self._debug_file(file)
            has_frames = {b".debug_frame", b".zdebug_frame"} & Elf(debug.fd).named.keys()
            if has_frames:
                with suppress(ElfError):  # Reading lines gives the notice.
                    debug = without_zstd(debug)
            if handle := lib.ppb_cfi_open(file.fd, debug.fd if has_frames else -1):
                return ffi.gc(handle, lib.ppb_cfi_close)
        return ffi.NULL

    @cached_property
    def compact_rules(self) -> Array:
        """The rules that BPF code follows, which also cover code that libdw has no rules for."""
        with suppress(OSError):
            file = self._open()
            return rules.compact_rules(Elf(file.fd))
        return np.empty(0, rules.ROW)

    @cached_property
    def _lines(self) -> Any:
        with suppress(OSError):
            debug = self._debug_file(self._open())
            if not debugfiles.has_dwarf(Elf(debug.fd)):
                return ffi.NULL
            with self._noticing("Its frames have no lines, and its inlined functions no frames."):
                shared = debugfiles.shared_file(Elf(debug.fd), self._root)
                if not shared and b".gnu_debugaltlink" in Elf(debug.fd).named:
                    raise ElfError("the file that dwz made, which its .gnu_debugaltlink names, is missing")
                debug, shared = without_zstd(debug), shared and without_zstd(shared)
                if handle := lib.ppb_lines_open(debug.fd, shared.fd if shared else -1):
                    return ffi.gc(handle, lib.ppb_lines_close)
                raise ElfError("libdw finds it damaged, or does not know its form")
        return ffi.NULL

    def source_lines(self, addresses: Array, lines: bool) -> list[list[SourceLine]]:
        """For each address, lists the functions inlined there, innermost first, and then the real one."""
        if not lines or not self._lines:
            return [[(name, None, None)] for name in self.symbols.names_at(addresses)]
        wanted = addresses.tolist()
        with LIBDW:
            if new := sorted(set(wanted) - self._source_lines.keys()):
                self._source_lines.update(zip(new, self._read_source_lines(new), strict=True))
        return [self._source_lines[address] for address in wanted]

    def _read_source_lines(self, addresses: list[int]) -> list[list[SourceLine]]:
        out = ffi.new("struct ppb_fact **")
        count = lib.ppb_lines_find(self._lines, addresses, len(addresses), out)
        facts = ffi.gc(out[0], lib.free)
        if count < 0:
            raise MemoryError
        symbols = self.symbols.names_at(np.array(addresses, np.uint64))
        # These lists have the outermost function first. Each function is at the line that calls the
        # next one, and the last is at the line of the address itself.
        functions: list[list[str | None]] = [[symbol] for symbol in symbols]
        calls: list[list[tuple[str | None, int | None]]] = [[] for _ in addresses]
        own: list[tuple[str | None, int | None]] = [(None, None)] * len(addresses)
        name_of, path_of = cache(_name), cache(_path)  # libdw repeats the same few strings
        for fact in (facts[i] for i in range(count)):
            index = fact.index
            if fact.kind == lib.PPB_FACT_LINE:
                own[index] = path_of(fact.folder, fact.file), fact.line or None
            elif fact.kind == lib.PPB_FACT_FUNCTION:
                functions[index], calls[index] = [symbols[index] or name_of(fact.name)], []
            elif fact.kind == lib.PPB_FACT_NO_SPLIT:
                self._notice_missing_split()
            else:
                functions[index].append(name_of(fact.name))
                calls[index].append((path_of(fact.folder, fact.file), fact.line or None))
        return [
            [(name, *line) for name, line in zip(names, [*sites, last], strict=True)][::-1]
            for names, sites, last in zip(functions, calls, own, strict=True)
        ]


def _name(text: Any) -> str | None:
    return readable(ffi.string(text)) if text else None


def _path(folder: Any, file: Any) -> str | None:
    top = ffi.string(folder) if folder else b""
    # libdw has already put a relative folder in front of the files that lie directly in it.
    return os.fsdecode(os.path.join(top if top.startswith(b"/") else b"", ffi.string(file))) if file else None
