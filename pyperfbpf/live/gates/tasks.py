"""`with gate:` for an asyncio task, as an entry among the labels of its context."""

from __future__ import annotations

import mmap
import os

from pyperfbpf import labels
from pyperfbpf.bpf.object import BpfObject
from pyperfbpf.errors import UsageError
from pyperfbpf.live.gates.flags import SCOPES, STATE
from pyperfbpf.live.system import forks


class TaskFlags:
    """What a task gate has in place of Flags. The generated filter looks for its `id` in the thread's context.

    To the dispatcher it is a gate for all, which stays open until the Gate is released. That is how `close` ends
    the blocks of other tasks, whose contexts it cannot reach.
    """

    def __init__(self, bpf: BpfObject) -> None:
        self.id = int.from_bytes(os.urandom(8), "little") | 1
        self._state = mmap.mmap(bpf.maps["ppb_gate_state"].fileno(), STATE.size)
        self._owner = forks.Owner()
        self._set_open(True)

    @property
    def hold(self) -> TaskFlags:
        """The context has the count of blocks, so one object serves every task."""
        return self

    def enter(self) -> None:
        try:
            labels.hold_gate(self.id, 1)
        except ValueError as error:
            raise UsageError(str(error)) from None

    def leave(self, *error: object) -> None:
        """Leaving more often than entering does nothing."""
        labels.hold_gate(self.id, -1)

    def close(self) -> None:
        if self._owner:  # A forked child shares the memory, and leaves its parent's gate as it is.
            self._set_open(False)
        self._state.close()

    def _set_open(self, is_open: bool) -> None:
        STATE.pack_into(self._state, 0, SCOPES.index("all"), 0, 0, 0, is_open)
