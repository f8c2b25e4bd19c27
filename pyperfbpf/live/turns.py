"""One call at a time, from threads and from signal handlers."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

from pyperfbpf.errors import UsageError
from pyperfbpf.live.system import interrupts
from pyperfbpf.privileges import explains_shortage

T = TypeVar("T")


class Turns:
    """Another thread waits for its turn. A signal handler cannot, since it interrupts the thread that has it.

    These are not context managers, because a KeyboardInterrupt can come between one's steps.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._taken = False
        self._waiting: list[Callable[[], None]] = []

    @explains_shortage
    def now(self, action: Callable[[], T]) -> T:
        with self._lock:
            if self._taken:
                raise UsageError(
                    "a signal handler cannot take samples while the Profiler is in the middle of a call. "
                    "Call stop() or close() in the handler, and take them outside it."
                )
            try:
                self._taken = True
                return action()
            finally:
                self._taken = False
                if self._waiting:
                    self.now(self._waiting.pop(0))

    def anytime(self, look: Callable[[], T]) -> T:
        """For what is safe in the middle of another turn."""
        with self._lock:
            return look() if self._taken else self.now(look)

    def soon(self, action: Callable[[], None]) -> None:
        """Now, or as the interrupted turn ends. Such an action opens or closes things, so handlers wait for it."""
        action = interrupts.held(action)
        with self._lock:
            if self._taken:
                self._waiting.append(action)
            else:
                self.now(action)
