"""Hardware watchpoints and breakpoints, by address or by symbol."""

from __future__ import annotations

import contextlib
import operator
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import SupportsIndex

from pyperfbpf.errors import EventError, PrivilegeError, TargetError, printable, suggest
from pyperfbpf.live.sources.loading import held_after_loading, load_bias
from pyperfbpf.live.sources.perf_event import PerfEvent
from pyperfbpf.live.system.entry_points import PARTS, without
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.perf.events import Event, breakpoint_event
from pyperfbpf.symbols.search.lookup import Symbol, find_symbols, symbol_names

_SIZES = (1, 2, 4, 8)
_ACCESSES = {"w": "w", "rw": "rw", "wr": "rw", "x": "x"}
_NUMBER = r"0[xX][0-9a-fA-F]+|[0-9]+"


class Watchpoint:
    """An event for each write to some memory (`"w"`), each read or write (`"rw"`), or each execution (`"x"`).

    What to watch is an address, a symbol, or `"symbol+offset"`. `size` is in bytes; a variable that is smaller
    is watched at its own size.
    """

    def __init__(self, address_or_symbol: SupportsIndex | str, size: int = 8, access: str = "w") -> None:
        if not isinstance(access, str) or access.strip().lower() not in _ACCESSES:
            hint = " x86 cannot watch reads alone." if access == "r" else ""
            raise EventError(f"a watchpoint's access is 'w', 'rw' or 'x', not {access!r}.{hint}")
        self._access = _ACCESSES[access.strip().lower()]
        if not isinstance(size, SupportsIndex) or size not in _SIZES:
            raise EventError(f"a debug register watches 1, 2, 4 or 8 bytes, not {size!r}.")
        self._size = operator.index(size)
        self._symbol, self._offset = _parse(address_or_symbol)
        if self._symbol is None:
            self._check_alignment(self._offset, self._size)

    def __repr__(self) -> str:
        what = repr(self._name) if self._symbol else self._name
        return f"Watchpoint({what}, size={self._size}, access={self._access!r})"

    @property
    def _name(self) -> str:
        if self._symbol is None:
            return f"{self._offset:#x}"
        return printable(self._symbol) + (f"+{self._offset}" if self._offset else "")

    def _source(self, subject: Subject) -> PerfEvent:
        """The kernel's accesses count too: read() into the variable is a write like any other."""
        if self._symbol is None:
            return PerfEvent(breakpoint_event(self._offset, self._size, self._access), os.uname().machine)
        if subject.pid is None and not subject.launch:
            raise TargetError(
                f"`{self._name}` has another address in each process. Watch it in a Command, or in one Process or "
                "Thread, or give an address."
            )
        symbol = self._find(self._symbol, subject.files())
        event = breakpoint_event(0, self._fit(symbol), self._access)
        named = replace(event, name=event.name.replace("0x0", self._name))
        return _WatchedSymbol(named, symbol, self._offset)

    def _find(self, name: str, files: list[str]) -> Symbol:
        """The first file that defines it wins, as it does for the dynamic loader."""
        found = find_symbols(name, files)
        if not PARTS.search(name):
            found = without(PARTS, found)
        if not found:
            advice = " It may be stripped, thread-local, or in a library that is loaded later."
            hint = suggest(name, symbol_names(files)) or advice
            raise TargetError(
                f"there is no symbol `{printable(name)}` in the program or its libraries.{hint}"
            )
        path = min((symbol.path for symbol in found), key=files.index)
        symbols = list({symbol.address: symbol for symbol in found if symbol.path == path}.values())
        if len(symbols) > 1:
            some = ", ".join(f"`{printable(s.name)}` at {s.address:#x}" for s in symbols[:4])
            raise TargetError(
                f"`{printable(name)}` names {len(symbols)} things in {printable(path)}, such as {some}. "
                "Give one exact name, or an address."
            )
        return symbols[0]

    def _fit(self, symbol: Symbol) -> int:
        if (self._access == "x" and not symbol.is_function) or (self._access == "w" and symbol.is_function):
            kind, cure = ("a function", "x") if symbol.is_function else ("data", "w")
            raise EventError(f"`{self._name}` is {kind}, so this would never fire. Use access='{cure}'.")
        left = symbol.size - self._offset if symbol.size else self._size
        if left <= 0:
            raise EventError(f"`{self._name}` is past the end of the symbol, which has {symbol.size} bytes.")
        size = max(size for size in _SIZES if size <= min(left, self._size))
        self._check_alignment(symbol.address + self._offset, size)  # files are loaded at whole pages
        return size

    def _check_alignment(self, address: int, size: int) -> None:
        if self._access == "x":
            if os.uname().machine == "aarch64" and address % 4:
                raise EventError(
                    f"{self._name} is not the start of an instruction, which is a multiple of 4."
                )
        elif address % size:
            raise EventError(
                f"{self._name} is misaligned: a debug register watches {size} bytes only at a multiple of "
                f"{size}. Use size={address & -address}, or watch the {size} bytes that start "
                f"{address % size} earlier."
            )


class _WatchedSymbol(PerfEvent):
    """A watchpoint on a symbol. Its file and size are known at once, but its address only in a running process."""

    in_one_program = True

    def __init__(self, event: Event, symbol: Symbol, offset: int) -> None:
        super().__init__(event, os.uname().machine)
        self._symbol, self._offset = symbol, offset

    @contextlib.contextmanager
    def locate(self, subject: Subject) -> Iterator[int]:
        """A command is started, and held from the moment that it has loaded the file."""
        assert subject.pid
        symbol = self._symbol
        with contextlib.ExitStack() as stack:
            try:
                if subject.child:
                    bias = stack.enter_context(held_after_loading(subject.child, subject.pid, symbol.path))
                elif (loaded := load_bias(subject.pid, symbol.path)) is not None:
                    bias = loaded
                else:
                    raise TargetError(f"process {subject.pid} no longer has {printable(symbol.path)} loaded.")
            except OSError as error:
                kind = PrivilegeError if isinstance(error, PermissionError) else TargetError
                raise kind(
                    f"cannot find `{printable(symbol.name)}` in process {subject.pid}: {error}."
                ) from None
            yield bias + symbol.address + self._offset


def _parse(what: SupportsIndex | str) -> tuple[str | None, int]:
    """A symbol and an offset, or None and an address."""
    if isinstance(what, str) and what.strip():
        if not re.fullmatch(_NUMBER, what.strip()):
            name, plus, offset = (part.strip() for part in what.rpartition("+"))
            if plus and name and re.fullmatch(_NUMBER, offset):
                return name, _number(offset)
            return what.strip(), 0
        address = _number(what.strip())
    elif isinstance(what, SupportsIndex) and not isinstance(what, bool) and not getattr(what, "ndim", 0):
        address = operator.index(what)
    else:
        raise EventError(
            f"a watchpoint takes an address or a symbol's name, not {what!r:.60}. For a Python object's "
            "memory, pass ctypes.addressof(x) or array.ctypes.data."
        )
    if not 0 <= address < 1 << 64:
        raise EventError("a watchpoint's address must be from 0 to 2**64 - 1.")
    return None, address


def _number(text: str) -> int:
    if len(text) > 32:
        raise EventError(f"{text[:32]}... is too large for an address.")
    return int(text, 16 if text[:2].lower() == "0x" else 10)
