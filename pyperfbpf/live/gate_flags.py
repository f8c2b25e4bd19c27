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
from pyperfbpf.errors import BpfError, Error, UsageError

SCOPES = ("thread", "cpu", "all")  # these, and the layouts, are those of pyperfbpf/gate.h
_STATE = struct.Struct("IIIIQ")
_SCOPE, _EPOCH = range(2)
_SLOT = struct.Struct("IIII")
_THREADS = 16384
CLOSED = "this Gate has been released by close(). Make a new one."


class _Flag(Protocol):
    def __setitem__(self, index: int, value: int, /) -> None: ...


class Hold:
    """The nesting of one thread's `with` blocks. It stops at zero, and Python's integers have no top."""

    def __init__(self, gate: object) -> None:
        flag: _Flag = bytearray(1)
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
        self.process = 0  # whose flag it is

    def __del__(self) -> None:
        """The thread is ending. A generator may leave its block later, when the flag is another thread's."""
        flag = self.move(bytearray(1), False)
        if self.process == os.getpid():  # a forked child drops its parent's other threads
            flag[0] = 0


class _Refusal:
    """The flag of a hold that can no longer open its gate."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __setitem__(self, index: int, value: int) -> None:
        if value:
            raise UsageError(self._reason)


class Flags:
    """A gate's memory, and the holds on it."""

    def __init__(self, bpf: BpfObject, scope: str) -> None:
        self._bpf, self._for_all = bpf, scope == "all"
        self._state = memoryview(mmap.mmap(bpf.maps["ppb_gate_state"].fileno(), _STATE.size + _THREADS))
        self._slots = memoryview(mmap.mmap(bpf.maps["ppb_gate_slots"].fileno(), _SLOT.size * _THREADS))
        self._state.cast("I")[_SCOPE] = SCOPES.index(scope)
        self._holds: weakref.WeakKeyDictionary[Hold, int] = weakref.WeakKeyDictionary()
        if self._for_all:  # until `bpf` is closed: a worker may die in its block while nothing is sampled
            bpf.programs["ppb_gate_exit"].attach()
            bpf.programs["ppb_gate_exec"].attach()
        _all_flags.add(self)

    def connect(self, hold: Hold) -> None:
        """Gives the calling thread's hold a flag that the kernel reads."""
        hold.move(self._claim(), False)
        hold.process, self._holds[hold] = os.getpid(), threading.get_ident()

    def forget_probes(self) -> None:
        self._state.cast("I")[_EPOCH] += 1

    def _claim(self) -> memoryview:
        flag = self._claim_place() if self._for_all else self._claim_slot()
        if flag is None:
            raise UsageError(
                f"{_THREADS:,} living threads have used this gate, which is the most that it can hold."
            )
        return flag

    def _claim_place(self) -> memoryview | None:
        place = run_program(self._bpf.programs["ppb_gate_place"].fileno())
        return self._state[_STATE.size + place - 1 :] if place else None

    def _claim_slot(self) -> memoryview | None:
        for _ in range(_THREADS):
            ticket = run_program(self._bpf.programs["ppb_gate_ticket"].fileno())
            if not ticket:
                raise BpfError("the kernel has no memory to note that this thread uses the gate. Try again.")
            slot = self._slots[ticket % _THREADS * _SLOT.size :]
            _, shown, owner, _ = _SLOT.unpack_from(slot)
            if shown == ticket or not owner or not os.path.exists(f"/proc/{owner}"):
                _SLOT.pack_into(slot, 0, 0, ticket, threading.get_native_id(), 0)
                return slot
        return None

    def _after_fork(self) -> None:
        """The memory is still shared, and a child that leaves a block must not close its parent's gate.

        Nor does it hold a gate for all: a pool's workers never leave the block that they were forked in.
        """
        for hold, thread in self._holds.items():
            hold.process = os.getpid()
            try:
                survives = thread == threading.get_ident()
                hold.move(self._claim() if survives else bytearray(1), survives and not self._for_all)
            except Error as error:
                hold.move(_Refusal(f"this forked process cannot use the gate: {error}"), False)

    def close(self) -> None:
        _all_flags.discard(self)
        for hold in list(self._holds):
            hold.move(_Refusal(CLOSED), False)[0] = 0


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
