"""Ownership of one descriptor or C pointer."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

from pyperfbpf.errors import UsageError

T = TypeVar("T")


class Handle(Generic[T]):
    """Owns a descriptor or a C pointer, and releases it on close() or when it is collected.

    `with handle as value` lends the value out. Calls into C release the GIL, so another thread could close it
    in the middle of one. For that reason close() waits until the block has ended.
    """

    def __init__(self, value: T, release: Callable[[T], object], what: str) -> None:
        self._value = value
        self._what = what
        self._lock = threading.RLock()
        self._release = weakref.finalize(self, release, value)
        # The kernel frees everything at exit; and a forked child's exit must not detach its parent's probes.
        self._release.atexit = False

    @property
    def closed(self) -> bool:
        return not self._release.alive

    def check(self) -> None:
        if self.closed:
            raise UsageError(f"{self._what} is closed. Use it inside its `with` block, or before close().")

    def __enter__(self) -> T:
        self._lock.acquire()
        if self.closed:
            self._lock.release()
            self.check()
        return self._value

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def close(self) -> None:
        with self._lock:
            self._release()


def descriptor(fd: int, what: str) -> Handle[int]:
    return Handle(fd, os.close, what)
