"""The thread that streams samples to a file, unwinds their copies of stacks, and loads tables for unwinding."""

from __future__ import annotations

import os
import select
import threading
from collections.abc import Callable

from pyperfbpf.live.planning.plan import TICK_SECONDS
from pyperfbpf.live.system import own_threads

_ONE = (1).to_bytes(8, "little")


class Pump:
    """Calls `step` every `tick` seconds from `begin` on.

    It also calls it at once when the eventfd `bell` is added to.
    """

    def __init__(
        self,
        step: Callable[[], object],
        on_failure: Callable[[], None],
        bell: int,
        tick: float = TICK_SECONDS,
    ) -> None:
        self._step, self._on_failure, self._bell = step, on_failure, bell
        self._begun, self._tick = False, tick
        self._quit = threading.Event()
        self.failure: Exception | None = None
        self._thread = own_threads.start("ppb-pump", self._run)

    def begin(self) -> None:
        self._begun = True

    def hurry(self) -> None:
        os.write(self._bell, _ONE)

    def close(self) -> None:
        if not self._quit.is_set():
            self._quit.set()
            self.hurry()
        own_threads.join(self._thread)

    def _run(self) -> None:
        poller = select.poll()
        poller.register(self._bell, select.POLLIN)
        try:
            while not self._quit.is_set():
                if poller.poll(1000 * self._tick):
                    os.read(self._bell, len(_ONE))
                if self._begun and not self._quit.is_set():
                    self._step()
        except Exception as error:
            self.failure = error
            self._on_failure()
        finally:
            del self._step  # It refers to our owner, whose files would stay open until the next collection.
