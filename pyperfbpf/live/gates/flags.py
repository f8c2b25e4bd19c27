"""`with gate:`, as stores to memory that the kernel shares with us.

Python counts each thread's nesting itself and shows the kernel only a flag, so a block makes no system call.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import struct
import threading
import weakref

from pyperfbpf.bpf.object import BpfObject
from pyperfbpf.bpf.raw import run_program
from pyperfbpf.errors import BpfError, Error, UsageError
from pyperfbpf.live.system import forks

SCOPES = ("thread", "cpu", "all")  # these, and the layouts, are those of pyperfbpf/gate.h
STATE = struct.Struct("IIIIQ")
_SCOPE, _EPOCH = range(2)
_SLOT = struct.Struct("IIII")
_THREADS = 16384
CLOSED = "this Gate has been released by close(). Make a new one."


class Hold:
    """The nesting of one thread's `with` blocks, and the byte that tells the kernel whether there are any."""

    def __init__(self) -> None:
        self.flag: memoryview | None = None
        self.depth = 0
        self.owner = forks.Owner()

    def leave(self, *error: object) -> None:
        """Leaving more often than entering does nothing."""
        if self.flag and self.depth:
            self.depth -= 1
            self.flag[0] = self.depth > 0

    def let_go(self) -> None:
        """Gives up the flag, which may become another thread's. A forked child leaves its parent's as it is."""
        flag, self.flag, self.depth = self.flag, None, 0
        if flag and self.owner:
            flag[0] = 0


class _Thread(threading.local):
    """Each thread's own hold. A suspended generator can keep it after the thread has ended."""

    def __init__(self) -> None:
        self.hold = Hold()
        self._alive = _Token()
        weakref.finalize(self._alive, self.hold.let_go).atexit = False


class _Token:
    """An object that lives exactly as long as a thread does."""


class Flags:
    """A gate's shared memory, in which each thread that uses the gate has a flag."""

    def __init__(self, bpf: BpfObject, scope: str) -> None:
        self._bpf, self._for_all = bpf, scope == "all"
        self._state = memoryview(mmap.mmap(bpf.maps["ppb_gate_state"].fileno(), STATE.size + _THREADS))
        self._slots = memoryview(mmap.mmap(bpf.maps["ppb_gate_slots"].fileno(), _SLOT.size * _THREADS))
        self._state.cast("I")[_SCOPE] = SCOPES.index(scope)
        self._thread, self._owner = _Thread(), forks.Owner()
        self._holds: weakref.WeakSet[Hold] = weakref.WeakSet()
        if (
            self._for_all
        ):  # These stay attached, since a worker may die in its block while nothing is sampled.
            bpf.programs["ppb_gate_exit"].attach()
            bpf.programs["ppb_gate_exec"].attach()
        forks.in_children(self, Flags._after_fork)

    @property
    def hold(self) -> Hold:
        """The calling thread's."""
        return self._thread.hold

    def enter(self) -> None:
        hold = self.hold
        flag = hold.flag or self._connect(hold)
        hold.depth += 1
        flag[0] = 1

    def forget_probes(self) -> None:
        self._state.cast("I")[_EPOCH] += 1

    def _connect(self, hold: Hold) -> memoryview:
        flag = self._claim_byte() if self._for_all else self._claim_slot()
        if flag is None:
            forked = "" if self._owner else "this forked process cannot use the gate: "
            raise UsageError(
                f"{forked}{_THREADS:,} living threads have used this gate, which is the most that it can hold."
            )
        hold.flag, hold.owner = flag, forks.Owner()
        self._holds.add(hold)
        return flag

    def _claim_byte(self) -> memoryview | None:
        number = run_program(self._bpf.programs["ppb_gate_place"].fileno())
        return self._state[STATE.size + number - 1 :] if number else None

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
        hold, was_connected, depth = self.hold, self.hold.flag is not None, self.hold.depth
        self.close()
        if was_connected:
            with contextlib.suppress(Error):  # The child's next block will raise it.
                flag = self._connect(hold)
                hold.depth = 0 if self._for_all else depth
                flag[0] = hold.depth > 0

    def close(self) -> None:
        for hold in list(self._holds):
            hold.let_go()
