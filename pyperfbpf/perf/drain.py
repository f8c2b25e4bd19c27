"""The native thread that empties the rings, and its queue. The work is in csrc/drain.c."""

from __future__ import annotations

import os
import select
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from pyperfbpf._native import ffi, lib

QUEUE_BYTES = 64 << 20
#: In place of a queue: the ring holds samples, which are to join the side-band records.
SIDEBAND_SAMPLES = -1

_LONGEST_HANDLER_SECONDS = 0.02


class Progress(NamedTuple):
    """The account of one queue."""

    queued: int
    #: Records for which the queue had no room.
    dropped: int
    throttled: int
    #: Samples that the PMU took, and its driver threw away.
    discarded: int


class Drain:
    """Moves records from rings to queues: queue 0 for side-band records, and then one for each event's samples.

    It ends, for good, with the target or at the limit. It must not be used after `close`.
    """

    def __init__(self, events: int) -> None:
        self._queues = events + 1
        self._batches = ffi.new("struct ppb_batch[]", self._queues)
        self._native = lib.ppb_drain_open(self._queues)
        if not self._native:
            _check(-ffi.errno)
        #: Readable while samples wait, while paused, and once ended.
        self.ready_fd: int = lib.ppb_drain_ready_fd(self._native)
        self.ended_fd: int = lib.ppb_drain_ended_fd(self._native)
        #: An eventfd for `ring_for`. Whoever waits for it resets it.
        self.bell_fd: int = lib.ppb_drain_bell_fd(self._native)

    def close(self) -> None:
        lib.ppb_drain_close(self._native)

    def add_ring(self, fd: int, size: int, queue: int) -> None:
        _check(lib.ppb_drain_add_ring(self._native, fd, size, queue))

    def remove_rings(self) -> None:
        """Also forgets the counter of `end_at` and the table of `describe_only`."""
        lib.ppb_drain_remove_rings(self._native)

    def describe_only(self, members: memoryview) -> None:
        """Keeps only the side-band records of the processes in this table, which must outlive the rings."""
        lib.ppb_drain_describe_only(self._native, ffi.from_buffer("uint8_t[]", members))

    def end_with(self, pidfds: Sequence[int], sentinels: Sequence[int] = ()) -> None:
        """Ends once all those processes have exited, and all those events have hung up."""
        lib.ppb_drain_await(self._native, len(pidfds) + len(sentinels))
        for descriptors, events in ((pidfds, select.EPOLLIN), (sentinels, 0)):
            for fd in descriptors:
                _check(lib.ppb_drain_end_on(self._native, fd, events))

    def end_at(self, counter: Any, limit: int) -> None:
        lib.ppb_drain_end_at(self._native, ffi.cast("uint64_t *", counter), limit)

    def ring_for(self, word: Any) -> None:
        """Rings the bell while a word that BPF code sets is not 0. The faster samples come, the sooner that is."""
        lib.ppb_drain_ring_for(self._native, ffi.cast("uint64_t *", word))

    def end(self) -> None:
        lib.ppb_drain_end(self._native)

    def set_paused(self, paused: bool) -> None:
        lib.ppb_drain_set_paused(self._native, paused)

    def flush(self) -> list[Progress]:
        """Empties the rings into the queues now, and gives the account of each."""
        counts = ffi.new("struct ppb_drain_counts[]", self._queues)
        lib.ppb_drain_flush(self._native, counts)
        return [Progress(each.queued, each.dropped, each.throttled, each.discarded) for each in counts]

    def has_ended(self) -> bool:
        return bool(lib.ppb_drain_flush(self._native, ffi.NULL))

    def take(self, *, for_later: bool = False) -> list[Any]:
        """Gives a buffer of records for each queue, valid until the next take of any kind.

        From then on no more than QUEUE_BYTES of an event's samples wait. Those taken `for_later` set no such
        bound, and keep `ready_fd` readable as if they still waited.
        """
        return self._take(lib.PPB_TAKE_FOR_LATER if for_later else lib.PPB_TAKE_ALL)

    def take_sideband(self) -> Any:
        return self._take(lib.PPB_TAKE_SIDEBAND)[0]

    def _take(self, what: int) -> list[Any]:
        lib.ppb_drain_take(self._native, what, QUEUE_BYTES, self._batches)
        return [ffi.buffer(batch.data, batch.size) if batch.size else b"" for batch in self._batches]


def await_handlers() -> None:
    """Waits until no CPU is in the middle of taking a sample, which disabling an event does not do."""
    if lib.ppb_await_handlers():  # refused under nohz_full
        time.sleep(_LONGEST_HANDLER_SECONDS)


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
