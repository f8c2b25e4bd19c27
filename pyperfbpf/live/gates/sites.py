"""Where a gate on a function needs probes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator

from pyperfbpf.errors import TargetError, UsageError, printable
from pyperfbpf.live.gates.exits import CATCHER, JUMPERS, UNWINDERS, exits, landings
from pyperfbpf.live.gates.machine_code import MachineCode
from pyperfbpf.live.system.entry_points import COLD, PARTS, find_functions, without
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.live.system.uprobes import Site
from pyperfbpf.symbols.binaries.elf import Elf
from pyperfbpf.symbols.search.linking import program_files
from pyperfbpf.symbols.search.lookup import find_symbols


def inside_sites(function: str, binary: str | None, subject: Subject) -> list[Site]:
    """The ways out come before the ways in, so that none is missed while a running target is being probed."""
    files = _files(binary, subject)
    symbols = find_functions(function, files, COLD)
    gated = list(dict.fromkeys(symbol.path for symbol in symbols))
    leaves, entries = [], []
    for path in gated:
        with _code(path) as code:
            ways_out: dict[int, str] = {}
            for symbol in (symbol for symbol in symbols if symbol.path == path):
                extent = range(symbol.address, symbol.address + symbol.size) or code.extent(symbol.address)
                if not extent:
                    raise TargetError(
                        f"{printable(path)} does not say where `{printable(symbol.name)}` ends. "
                        "Give it a .size directive, or use Gate.between."
                    )
                found = exits(code, extent)
                ways_out |= dict.fromkeys(found, symbol.name)
                if symbol.address not in found:  # else it is left as soon as it is entered
                    entries.append(Site(path, symbol.offset, "ppb_gate_enter", None, symbol.name))
            for address, name in ways_out.items():
                leaves += _leave(code, path, address, None, name)
    linked = [file for path in files for file in program_files(path, os.environ)] if binary else []
    return [*_landing_sites([*subject.files(), *linked], gated, subject.pid), *leaves, *entries]


def between_sites(start: str, stop: str, binary: str | None, subject: Subject) -> list[Site]:
    files = _files(binary, subject)
    starts, stops = find_functions(start, files, PARTS), find_functions(stop, files, PARTS)
    if {(s.path, s.offset) for s in starts} & {(s.path, s.offset) for s in stops}:
        raise UsageError(
            f"`{printable(start)}` and `{printable(stop)}` are the same code, so the gate would close as it "
            "opens. If the compiler or linker has merged them, make their bodies differ."
        )
    return [
        *(Site(s.path, s.offset, "ppb_gate_stop", None, s.name) for s in stops),
        *(Site(s.path, s.offset, "ppb_gate_start", None, s.name) for s in starts),
    ]


def _files(binary: str | None, subject: Subject) -> list[str]:
    files = subject.files(binary)
    if not files:
        raise TargetError(
            "this target has no one program in which to find the gate's function. Pass binary=."
        )
    if binary is not None:
        with _code(files[0]):  # a script has no symbols, which would be the wrong thing to say
            pass
    return files


def _landing_sites(files: list[str], gated: list[str], pid: int | None) -> list[Site]:
    """Every process maps the C library, so it is probed in the target alone."""

    def sites(names: tuple[str, ...], find: Callable[[MachineCode, int], set[int]]) -> Iterator[Site]:
        symbols = [symbol for name in names for symbol in find_symbols(name, dict.fromkeys(files))]
        for symbol in without(PARTS, symbols):
            with _code(symbol.path) as code:
                for address in find(code, symbol.address):
                    yield from _leave(
                        code, symbol.path, address, None if symbol.path in gated else pid, symbol.name
                    )

    jumps = sites(JUMPERS, lambda code, address: landings(code, [address], depth=2))
    throws = list(sites(UNWINDERS, lambda code, address: landings(code, [address])))
    return [*jumps, *(throws or sites((CATCHER,), lambda _, address: {address}))]


def _leave(code: MachineCode, path: str, address: int, pid: int | None, function: str) -> list[Site]:
    offset = code.offset(address)
    return [] if offset is None else [Site(path, offset, "ppb_gate_leave", pid, function)]


@contextlib.contextmanager
def _code(path: str) -> Iterator[MachineCode]:
    try:
        with open(path, "rb") as file:
            yield MachineCode(Elf(file.fileno()), path)
    except OSError as error:
        raise TargetError(f"cannot read the code in {printable(path)}: {error.strerror or error}.") from None
