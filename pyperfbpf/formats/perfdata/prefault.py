"""Memory for large columns. Its page faults can cost more than all the decoding, so a thread takes them."""

from __future__ import annotations

import mmap
import queue
import threading
from contextlib import suppress
from typing import Any

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.fields.store import Array

#: Bytes faulted in at a time. Smaller arrays get no help.
PIECE = 1 << 20
_AHEAD = 4  # pieces, which is also the most that is faulted in vain, at the end of an array
_POPULATE_WRITE = 23  # from Linux 5.14. It changes no contents, so if it is refused we are only slower.


class Helper:
    """A thread that starts when it is first needed."""

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[tuple[Zeroes, int] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="pyperfbpf-prefault", daemon=True)

    def add(self, zeroes: Zeroes, piece: int) -> None:
        with suppress(RuntimeError):  # Python starts no threads once it is shutting down
            if self._thread.ident is None:
                self._thread.start()
            self._work.put((zeroes, piece))

    def close(self) -> None:
        self._work.put(None)
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        while work := self._work.get():
            Zeroes.populate(*work)


class Zeroes:
    """An array that will be filled from its start."""

    def __init__(self, size: int, dtype: np.dtype[Any], helper: Helper) -> None:
        self._helper, self._current, self._next = helper, 0, 0
        if size * dtype.itemsize < PIECE:
            self.array: Array = np.zeros(size, dtype)
        else:
            # numpy would ask for huge pages. A virtual machine hands its free ones back to the host, so
            # they cost twice as much as small ones, which have mostly just been in use.
            self.array = np.frombuffer(mmap.mmap(-1, size * dtype.itemsize, mmap.MAP_PRIVATE), dtype)

    def reach(self, length: int) -> None:
        """The first `length` elements are about to be written."""
        current = self._current = length * self.array.itemsize // PIECE
        end = min(current + 1 + min(current, _AHEAD), -(-self.array.nbytes // PIECE))
        for piece in range(max(self._next, current + 1), end):
            self._helper.add(self, piece)
        self._next = end

    def populate(self, piece: int) -> None:
        if piece > self._current:  # a helper that has fallen behind goes on to where it is of use
            pages = self.array.view(np.uint8)[piece * PIECE :][:PIECE]
            lib.madvise(ffi.from_buffer(pages), len(pages), _POPULATE_WRITE)
