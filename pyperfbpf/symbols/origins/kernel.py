"""Kernel names, from the running kernel's kallsyms, moved to where a recording's kernel was."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pyperfbpf.perf.sideband import Mmap
from pyperfbpf.symbols.binaries.elf import same_build
from pyperfbpf.symbols.binaries.table import ENTRY, SymbolTable
from pyperfbpf.symbols.history import procfs
from pyperfbpf.symbols.history.history import History

_CODE = b"tTwW"
#: Markers that share an address with a function, or that end the code and name nothing.
_STARTS = (b"_text", b"_stext", b"_sinittext")
_ENDS = (b"_etext", b"_einittext", b"_end")


class Part(NamedTuple):
    """The kernel proper or a module, as a recording saw it."""

    name: str
    start: int
    end: int
    symbols: SymbolTable | None
    bias: int = 0  # what the recording's addresses are above the table's, modulo 2**64


class Running:
    """The symbols of the running kernel and of each of its modules."""

    def __init__(self, modules: tuple[Mmap, ...]) -> None:
        self.modules = {module.path: module for module in modules}
        self.markers: dict[str, int] = {}
        rows: defaultdict[bytes, list[tuple[int, bytes, bytes]]] = defaultdict(list)
        for address, kind, name, owner in _kallsyms():
            rows[owner].append((address, kind, name))
            if not owner and name in (*_STARTS, *_ENDS, b"_edata"):
                self.markers[name.decode()] = address
        self.tables = {procfs.KERNEL: _table(rows[b""], 0)}
        for path, module in self.modules.items():
            # Since Linux 6.4 a module's code and data lie apart, and its size is their sum.
            above = (other.start for other in modules if other.start > module.start)
            self.tables[path] = _table(rows[os.fsencode(path)], min([module.start + module.length, *above]))


def _kallsyms() -> Iterator[tuple[int, bytes, bytes, bytes]]:
    with suppress(OSError), open("/proc/kallsyms", "rb") as file:
        for line in file.read().splitlines():
            address, kind, rest = line.split(b" ", 2)
            name, _, owner = rest.partition(b"\t")
            if address.startswith(b"f"):  # not hidden, and not an offset into per-CPU data
                yield int(address, 16), kind, name, owner


def _table(rows: list[tuple[int, bytes, bytes]], end: int) -> SymbolTable:
    """Builds a table from kallsyms, which has no sizes: a symbol runs to the next, but not across `end`."""
    starts = np.array([row[0] for row in rows], np.uint64)
    bounds = np.append(np.sort(starts), np.uint64(end))
    sizes = np.array([len(row[2]) + 1 for row in rows], np.int64)
    kinds = np.frombuffer(b"".join(row[1] for row in rows), np.uint8)
    entries = np.zeros(len(rows), ENTRY)
    entries["start"], entries["end"] = starts, bounds[np.searchsorted(bounds[:-1], starts, "right")]
    entries["end"][(starts < np.uint64(end)) & (entries["end"] > np.uint64(end))] = end
    entries["name"], entries["sized"] = np.cumsum(sizes) - sizes, True
    entries["function"] = np.isin(kinds, list(_CODE))
    entries["binding"] = np.where(np.isin(kinds, list(b"wW")), 2, kinds < ord("a"))
    markers = frozenset(_STARTS + _ENDS)
    named = np.array([row[2] not in markers for row in rows], bool)
    return SymbolTable([(entries[named], b"\0".join(row[2] for row in rows))])


_running = lru_cache(maxsize=1)(Running)


def running() -> Running:
    """Returns the running kernel's symbols, which are read again only when the modules have changed."""
    return _running(tuple(procfs.kernel_modules()))


def _recorded(history: History) -> tuple[Mmap | None, list[Mmap]]:
    mappings = [r for r in history.records() if isinstance(r, Mmap) and r.pid == -1]
    core = next((m for m in mappings if m.path.startswith(procfs.KERNEL)), None)
    return core, [m for m in mappings if not m.path.startswith(procfs.KERNEL)]


def _anchor(core: Mmap) -> tuple[str, int]:
    """The symbol that the kernel's record is named after, and where it was."""
    return core.path.removeprefix(procfs.KERNEL), core.offset


def same_kernel(history: History) -> bool:
    """Whether a recording was made under this very build of the kernel."""
    core, _ = history.derived(_recorded)
    if history.live or not core:
        return history.live
    if core.build_id:
        return same_build(core.build_id, procfs.kernel_build_id())
    here = os.uname()
    if (history.machine.host, history.machine.release) != (here.nodename, here.release):
        return False
    markers, (name, address) = running().markers, _anchor(core)
    return markers.get(name) == address and core.start + core.length in markers.values()


def kernel_parts(history: History) -> list[Part]:
    """Returns the kernel and its modules as a recording saw them. A later part lies over an earlier one."""
    core, modules = history.derived(_recorded)
    if not same_kernel(history):
        return [Part(procfs.KERNEL, 0, 2**64 - 1, None), *(_module(module, None) for module in modules)]
    now = running()
    symbols: SymbolTable | None = now.tables[procfs.KERNEL]
    bias = 0
    if history.live:
        # Of those loaded since the start, only ones whose addresses were nobody else's can be trusted.
        gone = [old for old in modules if old.path not in now.modules]
        new = (m for m in now.modules.values() if not any(_overlap(m, old) for old in gone))
        modules = list({m.start: m for m in [*new, *modules]}.values())
    elif core:
        name, address = _anchor(core)
        symbols = symbols if address and name in now.markers else None
        bias = (address - now.markers.get(name, 0)) % 2**64
    modules = sorted(modules, key=lambda module: module.start)
    return [Part(procfs.KERNEL, 0, 2**64 - 1, symbols, bias), *(_module(module, now) for module in modules)]


def _overlap(one: Mmap, other: Mmap) -> bool:
    return one.start < other.start + other.length and other.start < one.start + one.length


def _module(then: Mmap, kernel: Running | None) -> Part:
    name = then.path
    if not name.startswith("["):  # perf names a module by its file
        name = f"[{os.path.basename(name).partition('.ko')[0].replace('-', '_')}]"
    part = Part(name, then.start, min(then.start + then.length, 2**64 - 1), None)
    now = kernel.modules.get(name) if kernel else None
    if not kernel or not now:
        return part
    if same_build(then.build_id, now.build_id) if then.build_id else then.start == now.start:
        return part._replace(symbols=kernel.tables[name], bias=(then.start - now.start) % 2**64)
    return part
