"""Names the addresses that a user's own BPF program collected."""

from __future__ import annotations

import ctypes
import operator
import os
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import SupportsIndex

import numpy as np

from pyperfbpf.errors import PrivilegeError, TargetError, UsageError
from pyperfbpf.fields.machine import this_machine
from pyperfbpf.fields.store import EventInfo, Ragged, Store
from pyperfbpf.perf.sideband import Mmap
from pyperfbpf.symbols.history import procfs
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.mappings import is_code
from pyperfbpf.symbols.stacks import chains
from pyperfbpf.symbols.stacks.resolve import Frame, resolve_stacks


class Symbolizer:
    """Turns the addresses of one process, and of the kernel, into functions, files and lines.

    Make it while the process runs; by default that is this one. It looks at the process's mappings as it is made
    and each time that it is asked, and holds those files open, so it goes on working after the process has exited.
    """

    def __init__(self, pid: int | None = None) -> None:
        if isinstance(pid, bool) or not isinstance(pid, SupportsIndex | None):
            raise UsageError(f"a pid is a whole number, not {pid!r:.60}.")
        self._pid = os.getpid() if pid is None else operator.index(pid)
        self._birth = _birth(self._pid)
        if self._birth is None:
            raise TargetError(f"there is no process {self._pid}. Make the Symbolizer while it runs.")
        try:
            open(f"/proc/{self._pid}/maps").close()
        except PermissionError:
            raise PrivilegeError(
                f"cannot read the mappings of process {self._pid}. Run as its user, or with CAP_SYS_PTRACE."
            ) from None
        self._history = History(this_machine(), live=True)
        self._mapped: set[Mmap] = set()
        self._has_kernel = False
        self._lock = threading.Lock()
        self._look_again()

    def frames(self, addresses: Iterable[SupportsIndex]) -> tuple[Frame, ...]:
        """Returns the frames of one stack, as in a Recording's `stack` column.

        The addresses come leaf first, as `bpf_get_stack` and stack-trace maps give them, and the first 0 ends
        them. An inlined function adds a frame, and what is unknown in a frame is None.
        """
        return self.stacks([addresses])[0]

    def stacks(self, stacks: Iterable[Iterable[SupportsIndex]]) -> list[tuple[Frame, ...]]:
        """Returns the frames of many stacks, much sooner than `frames` would one by one."""
        rows = [_chain(addresses) for addresses in stacks]
        words = np.array([word for row in rows for word in row], np.uint64)
        arrays = {
            "pid": np.full(len(rows), self._pid, np.uint32),
            "callchain": Ragged.packed(words, np.array([len(row) for row in rows], np.int64)),
        }
        with self._lock:
            self._look_again()
            if not self._has_kernel and (words == chains.KERNEL).any():
                self._history.add(procfs.kernel_snapshot())
                self._has_kernel = True
            store = Store(len(rows), arrays, (EventInfo("", b""),), self._history.machine)  # type: ignore[arg-type]
            named = resolve_stacks(store, self._history)
        return [
            tuple(named.frames[at] for at in named.stacks.row(row).tolist()) for row in named.ids.tolist()
        ]

    def __repr__(self) -> str:
        return f"<Symbolizer of process {self._pid}>"

    def _look_again(self) -> None:
        mapped = {mapping for mapping in procfs.mappings(self._pid) if is_code(mapping)}
        if (
            mapped - self._mapped and _birth(self._pid) == self._birth
        ):  # or the id is another process's by now
            now = time.monotonic_ns()
            self._history.add(mapping._replace(time=now) for mapping in mapped - self._mapped)
        self._mapped = mapped or self._mapped


def _birth(pid: int) -> bytes | None:
    """Returns when the process started, which tells it from a later one with the same id."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19]
    except (FileNotFoundError, ProcessLookupError):
        return None


def _chain(addresses: Iterable[SupportsIndex]) -> list[int]:
    """Returns a stack as perf has it: a marker stands before the kernel's addresses, and another before the user's."""
    if isinstance(addresses, str | bytes | bytearray) or not isinstance(addresses, Iterable | ctypes.Array):
        raise UsageError(
            f"a stack is a sequence of addresses, such as a list, not {type(addresses).__name__}."
        )
    chain, marker = [], 0
    for item in addresses:
        if (
            not isinstance(item, SupportsIndex)
            or not 0 <= (address := operator.index(item)) < chains.FIRST_MARKER
        ):
            raise UsageError(f"{item!r:.60} is not an address.")
        if not address:
            break
        if marker != (own := int(chains.KERNEL if address >> 63 else chains.USER)):
            chain.append(marker := own)
        chain.append(address)
    return chain
