"""The native thread that empties the rings, and its queue. The work is in csrc/drain.c."""

from __future__ import annotations

import os
import select
import time
from typing import Any, NamedTuple

from pyperfbpf._native import ffi, lib

THREAD_NAME = "ppb-drain"
QUEUE_BYTES = 64 << 20

_LONGEST_HANDLER_SECONDS = 0.02


class Progress(NamedTuple):
    """What the drain thread has done so far."""

    queued: int
    dropped: int  # for want of room in the queue
    throttled: int
    sideband_dropped: int
    ended: bool


class Drain:
    """A native thread that copies records from the kernel's rings into a queue, without needing the GIL.

    It ends for good when the target exits or the limit is reached. It must not be used after `close`.
    """

    def __init__(self) -> None:
        self._native = lib.ppb_drain_open()
        if not self._native:
            _check(-ffi.errno)
        self.tid: int = lib.ppb_drain_tid(self._native)
        #: Readable while samples wait, while paused, and once ended.
        self.ready_fd: int = lib.ppb_drain_ready_fd(self._native)
        self.ended_fd: int = lib.ppb_drain_ended_fd(self._native)

    def close(self) -> None:
        lib.ppb_drain_close(self._native)

    def add_ring(self, fd: int, size: int, *, sideband: bool) -> None:
        _check(lib.ppb_drain_add_ring(self._native, fd, size, sideband))

    def remove_rings(self) -> None:
        """Also forgets the counter of `end_at`."""
        lib.ppb_drain_remove_rings(self._native)

    def end_on_exit(self, pidfd: int) -> None:
        _check(lib.ppb_drain_end_on(self._native, pidfd, select.EPOLLIN))

    def end_on_hangup(self, event_fd: int) -> None:
        _check(lib.ppb_drain_end_on(self._native, event_fd, 0))

    def end_at(self, counter: Any, limit: int) -> None:
        lib.ppb_drain_end_at(self._native, ffi.cast("uint64_t *", counter), limit)

    def end(self) -> None:
        lib.ppb_drain_end(self._native)

    def set_paused(self, paused: bool) -> None:
        lib.ppb_drain_set_paused(self._native, paused)

    def flush(self) -> Progress:
        """Empties the rings into the queue now."""
        counts = ffi.new("struct ppb_drain_counts *")
        lib.ppb_drain_flush(self._native, counts)
        return Progress(
            counts.queued, counts.dropped, counts.throttled, counts.sideband_dropped, counts.ended
        )

    def take(self, *, for_later: bool = False) -> tuple[Any, Any]:
        """Buffers of sample and side-band records, valid until the next take of any kind.

        From then on no more than QUEUE_BYTES of samples wait. Those taken `for_later` set no such bound, and
        keep `ready_fd` readable as if they still waited.
        """
        return self._take(lib.PPB_TAKE_FOR_LATER if for_later else lib.PPB_TAKE_ALL)

    def take_sideband(self) -> Any:
        return self._take(lib.PPB_TAKE_SIDEBAND)[1]

    def _take(self, what: int) -> tuple[Any, Any]:
        batch = ffi.new("struct ppb_batch *")
        lib.ppb_drain_take(self._native, what, QUEUE_BYTES, batch)
        return _buffer(batch.samples, batch.samples_size), _buffer(batch.sideband, batch.sideband_size)


def await_handlers() -> None:
    """Waits until no CPU is in the middle of taking a sample, which disabling an event does not do."""
    if lib.ppb_await_handlers():  # refused under nohz_full
        time.sleep(_LONGEST_HANDLER_SECONDS)


def _buffer(pointer: Any, size: int) -> Any:
    return ffi.buffer(pointer, size) if size else b""


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
