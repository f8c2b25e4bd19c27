"""The thread that streams samples to a file, or unwinds their copies of stacks, so that they never pile up."""

from __future__ import annotations

import threading
from collections.abc import Callable

THREAD_NAME = "ppb-pump"

_TICK_SECONDS = 0.05


class Pump:
    """Calls `step` regularly from `begin` on. It is made before any event is, so that it inherits none."""

    def __init__(self, step: Callable[[], object], on_failure: Callable[[], None]) -> None:
        self._step, self._on_failure = step, on_failure
        self._begun = False
        self._quit = threading.Event()
        self.failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, name=THREAD_NAME, daemon=True)
        self._thread.start()
        self.tid = self._thread.native_id or 0

    def begin(self) -> None:
        self._begun = True

    def close(self) -> None:
        self._quit.set()
        if self._thread is not threading.current_thread():  # where the garbage collector may have called us
            self._thread.join()

    def _run(self) -> None:
        try:
            while not self._quit.wait(_TICK_SECONDS):
                if self._begun:
                    self._step()
        except Exception as error:
            self.failure = error
            self._on_failure()
