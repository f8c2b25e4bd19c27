"""Open perf events, of which there is often one for each thread and CPU."""

from __future__ import annotations

import errno
import os
import threading
from collections.abc import Hashable, Iterator
from dataclasses import replace

from pyperfbpf.live.system import forks, inheritance
from pyperfbpf.perf import syscall
from pyperfbpf.perf.attr import Attr, Flag
from pyperfbpf.perf.events import Event
from pyperfbpf.perf.explain import explain

_SPARE_DESCRIPTORS = 64


class Descriptors:
    """Events in groups that can be closed apart, such as one for each process. Any thread may use this.

    A failure to open one is explained in terms of `event`, which is what the user asked for.
    """

    def __init__(self, event: Event) -> None:
        self._event = event
        self._groups: dict[Hashable, list[int]] = {}
        self.lock = threading.RLock()
        forks.in_children(self, Descriptors._after_fork)

    def open(
        self, group: Hashable, attr: Attr, flags: int, pid: int, cpu: int, leader: int = -1, how: int = 0
    ) -> int:
        """Opens an event disabled. `how` is perf_event_open's own flags. A dead thread is a ProcessLookupError."""
        attr = replace(attr, flags=attr.flags | flags | Flag.DISABLED)
        with self.lock:
            members = self._groups.setdefault(group, [])
            try:
                members.append(syscall.open_event(attr, pid, cpu, leader, how))
            except OSError as error:
                if error.errno == errno.ESRCH:
                    raise
                raise explain(error, self._event, attr, pid, cpu, how) from None
            return members[-1]

    def __iter__(self) -> Iterator[int]:
        return iter([fd for members in list(self._groups.values()) for fd in members])

    def totals(self) -> tuple[int, int]:
        """The events counted, and the records lost."""
        with self.lock:
            readings = [syscall.read_count(fd) for fd in self]
        return sum(reading[0] for reading in readings), sum(reading[-1] for reading in readings)

    def times(self) -> tuple[int, int]:
        """The ns for which the events were enabled, and for which they ran. They must have FORMAT_TIMES."""
        with self.lock:
            readings = [syscall.read_count(fd) for fd in self]
        return sum(reading[1] for reading in readings), sum(reading[2] for reading in readings)

    def close_group(self, group: Hashable) -> None:
        with self.lock:
            for fd in self._groups.pop(group, ()):
                os.close(fd)

    def close(self) -> None:
        for group in list(self._groups):
            self.close_group(group)

    def _after_fork(self) -> None:
        """A child must not keep its parent's events alive. Another thread may have held the lock."""
        self.lock = threading.RLock()
        self.close()


def make_room(descriptors: int) -> None:
    """Raises the soft limit on open files, as far as the hard limit allows, to take that many more."""
    inheritance.raise_open_files(len(os.listdir("/proc/self/fd")) + descriptors + _SPARE_DESCRIPTORS)
