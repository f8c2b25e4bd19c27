"""The pace of `Profiler.windows`."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Callable, Iterator

from pyperfbpf.recording import Recording


class Windows:
    """A Profiler's samples as one Recording after another, for `for` or `async for`.

    `advance(due)` gives the present window if it is due or is the last, and says whether it is the last. It is
    called at least every `tick` seconds.
    """

    def __init__(
        self, seconds: float, tick: float, advance: Callable[[bool], tuple[Recording | None, bool]]
    ) -> None:
        self._seconds, self._tick, self._advance = seconds, tick, advance

    def __iter__(self) -> Iterator[Recording]:
        for step in self._steps():
            if isinstance(step, Recording):
                yield step
            else:
                time.sleep(step)

    async def __aiter__(self) -> AsyncIterator[Recording]:
        import asyncio

        for step in self._steps():
            if isinstance(step, Recording):
                yield step
            else:
                await asyncio.sleep(step)

    def _steps(self) -> Iterator[Recording | float]:
        """Gives windows, and between them the seconds to sleep. A slow reader gets longer windows, on the beat."""
        due, last = time.monotonic() + self._seconds, False
        while not last:
            yield min(max(due - time.monotonic(), 0), self._tick)
            late = time.monotonic() - due
            window, last = self._advance(late >= 0)
            if window is not None:
                due += (late // self._seconds + 1) * self._seconds
                yield window
