"""`with gate:`, as stores to memory that the kernel shares with us.

Python counts the nesting itself and shows the kernel only a flag. Each thread has two closures for that,
which keeps a `with` under twice the cost of an empty one.
"""

from __future__ import annotations

import mmap
import os
import struct
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from pyperfbpf.bpf.object import BpfObject
from pyperfbpf.bpf.raw import run_program
from pyperfbpf.errors import BpfError, UsageError

SCOPES = ("thread", "cpu", "all")  # these, and the layouts, are those of pyperfbpf/gate.h
_STATE = struct.Struct("IIIIQ")
_SCOPE, _EPOCH, _HELD = range(3)
_SLOT = struct.Struct("IIII")
_SLOTS = 16384
CLOSED = "this Gate has been released by close(). Make a new one."


class _Flag(Protocol):
    def __setitem__(self, index: int, value: int, /) -> None: ...


class _Hold:
    """The nesting of `with` blocks on one flag. It stops at zero, and Python's integers have no top."""

    def __init__(self, flag: _Flag, gate: object) -> None:
        depth = 0

        def enter() -> object:
            nonlocal depth
            depth += 1
            flag[0] = 1
            return gate

        def leave(kind: object, error: object, traceback: object) -> None:
            nonlocal depth
            if depth > 1:
                depth -= 1
            else:
                flag[0] = depth = 0

        def move(new: _Flag, keep: bool) -> _Flag:
            """Returns the old flag, as it stands."""
            nonlocal flag, depth
            old, flag, depth = flag, new, depth if keep else 0
            flag[0] = min(depth, 1)
            return old

        self.enter, self.leave, self.move = enter, leave, move


class _CountedFlag:
    """A forked child's hold on a gate for everyone: the flag is its parent's, so it uses the count."""

    def __init__(self, bpf: BpfObject) -> None:
        self._bpf, self._value = bpf, 0

    def __setitem__(self, index: int, value: int) -> None:
        if value != self._value:
            self._value = value
            run_program(self._bpf.programs["ppb_gate_up" if value else "ppb_gate_down"].fileno())


class _Released:
    """The flag of a gate that has been closed for good."""

    def __setitem__(self, index: int, value: int) -> None:
        if value:
            raise UsageError(CLOSED)


class Flags:
    """A gate's memory, and the holds on it."""

    def __init__(self, bpf: BpfObject, scope: str, gate: object) -> None:
        self._bpf, self._gate = bpf, gate
        self._state = memoryview(mmap.mmap(bpf.maps["ppb_gate_state"].fileno(), _STATE.size))
        self._slots = memoryview(mmap.mmap(bpf.maps["ppb_gate_slots"].fileno(), _SLOT.size * _SLOTS))
        self._state.cast("I")[_SCOPE] = SCOPES.index(scope)
        self._everyone = _Hold(self._state[4 * _HELD :], gate) if scope == "all" else None
        self._holds: weakref.WeakKeyDictionary[_Hold, int] = weakref.WeakKeyDictionary()
        _all_flags.add(self)

    def hold(self) -> _Hold:
        """The calling thread's."""
        if self._everyone:
            return self._everyone
        hold = _Hold(self._claim_slot(), self._gate)
        self._holds[hold] = threading.get_ident()
        return hold

    def forget_probes(self) -> None:
        self._state.cast("I")[_EPOCH] += 1

    def _claim_slot(self) -> memoryview:
        for _ in range(_SLOTS):
            ticket = run_program(self._bpf.programs["ppb_gate_ticket"].fileno())
            if not ticket:
                raise BpfError("the kernel has no memory to note that this thread uses the gate. Try again.")
            slot = self._slots[ticket % _SLOTS * _SLOT.size :]
            _, shown, owner, _ = _SLOT.unpack_from(slot)
            if shown == ticket or not owner or not os.path.exists(f"/proc/{owner}"):
                _SLOT.pack_into(slot, 0, 0, ticket, threading.get_native_id(), 0)
                return slot
        raise UsageError(
            f"{_SLOTS:,} living threads have used this gate, which is the most that it can hold."
        )

    def _after_fork(self) -> None:
        """The memory is still shared, and a child that leaves a block must not close its parent's gate."""
        if self._everyone:
            self._everyone.move(_CountedFlag(self._bpf), False)
        for hold, thread in self._holds.items():
            survives = thread == threading.get_ident()
            hold.move(self._claim_slot() if survives else bytearray(1), survives)

    def close(self) -> None:
        _all_flags.discard(self)
        for hold in filter(None, [self._everyone, *self._holds]):
            hold.move(_Released(), False)[0] = 0


_all_flags: weakref.WeakSet[Flags] = weakref.WeakSet()


def _after_fork() -> None:
    for flags in _all_flags:
        flags._after_fork()


os.register_at_fork(after_in_child=_after_fork)


class Forward(property):
    """A method that is looked up afresh, without a Python frame. ExitStack calls it through the class."""

    fget: Callable[[Any], Any]

    def __call__(self, owner: object, *arguments: object) -> Any:
        return self.fget(owner)(*arguments)
