"""The open events of one Profiler: for each thread or cgroup and each CPU, a sampler and a side-band event."""

from __future__ import annotations

import errno
import os
import resource
import threading
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from pyperfbpf.filters.kernel.program import Route
from pyperfbpf.live.plan import Plan, quiet_attr
from pyperfbpf.live.rings import Rings
from pyperfbpf.perf import syscall
from pyperfbpf.perf.attr import Attr, Flag
from pyperfbpf.perf.explain import explain

_SPARE_DESCRIPTORS = 64


@dataclass
class _Group:
    samplers: list[int] = field(default_factory=list)
    leaders: list[int] = field(default_factory=list)
    sideband: list[int] = field(default_factory=list)


class Descriptors:
    """Events are opened in groups that can be closed apart, and start as `enabled` says. Any thread may call this."""

    def __init__(self, plan: Plan, rings: Rings, program_fd: int) -> None:
        self._plan, self._rings, self._program_fd = plan, rings, program_fd
        self._groups: dict[Hashable, _Group] = {}
        self.lock = threading.RLock()
        self.enabled = False

    def open_samplers(self, key: Hashable, pid: int, flags: int, cpus: Iterable[int], how: int = 0) -> bool:
        """False if the thread has exited. `how` is perf_event_open's own flags."""
        plain = self._plan.action.route is Route.PLAIN
        with self.lock:
            group = self._groups.setdefault(key, _Group())
            try:
                for variant in self._plan.event.variants:
                    for cpu in (cpu for cpu in cpus if variant.cpus is None or cpu in variant.cpus):
                        leader = -1
                        if variant.leader:
                            leader = self._open(group.leaders, variant.leader, flags, pid, cpu, -1, how)
                        fd = self._open(group.samplers, variant.attr, flags, pid, cpu, leader, how)
                        syscall.set_bpf(fd, self._program_fd)
                        # An event that writes no samples still needs a ring, to say that it was throttled.
                        syscall.set_output(fd, (self._rings.samples if plain else self._rings.sideband)[cpu])
                        for member in (fd, leader) if self.enabled else ():
                            if member >= 0:
                                syscall.enable(member)
            except ProcessLookupError:
                return False
        return True

    def open_sideband(self, key: Hashable, pid: int, flags: int) -> None:
        """On every CPU, since a mapping made on one explains samples on another."""
        with self.lock:
            group = self._groups.setdefault(key, _Group())
            try:
                for cpu, ring in self._rings.sideband.items():
                    fd = self._open(group.sideband, self._plan.sideband, flags, pid, cpu, -1, 0)
                    syscall.set_output(fd, ring)
                    if not flags & Flag.ENABLE_ON_EXEC:
                        syscall.enable(fd)
            except ProcessLookupError:
                pass

    def open_sentinel(self, key: Hashable, tid: int) -> int:
        """An event that does nothing, but hangs up when the thread exits."""
        cpu, ring = next(iter(self._rings.sideband.items()))
        fd = self._open(self._groups[key].sideband, quiet_attr(), 0, tid, cpu, -1, 0)
        syscall.set_output(fd, ring)  # one with no ring always reports a hang-up
        return fd

    def set_enabled(self, enabled: bool) -> None:
        """Side-band events stay on, so that names are still right after a pause.

        A copy that an inherited event is making just then keeps the old state, and hands it on.
        """
        with self.lock:
            self.enabled = enabled
            for group in self._groups.values():
                for fd in (*group.samplers, *group.leaders):
                    (syscall.enable if enabled else syscall.disable)(fd)

    def first_sampler(self) -> int | None:
        return next((fd for group in self._groups.values() for fd in group.samplers), None)

    def sampler_totals(self) -> tuple[int, int]:
        """Events counted, and records lost."""
        with self.lock:
            return _totals(fd for group in self._groups.values() for fd in group.samplers)

    def sideband_lost(self) -> int:
        with self.lock:
            return _totals(fd for group in self._groups.values() for fd in group.sideband)[1]

    def close_group(self, key: Hashable) -> None:
        with self.lock:
            for fd in _each(self._groups.pop(key, _Group())):
                os.close(fd)

    def close(self) -> None:
        for key in list(self._groups):
            self.close_group(key)

    def close_after_fork(self) -> None:
        """So that a child cannot keep its parent's events alive. Another thread may have held the lock."""
        self.lock = threading.RLock()
        self.close()

    def _open(
        self, into: list[int], attr: Attr, flags: int, pid: int, cpu: int, leader: int, how: int
    ) -> int:
        attr = replace(attr, flags=attr.flags | flags | Flag.DISABLED)
        try:
            into.append(syscall.open_event(attr, pid, cpu, leader, how))
        except OSError as error:
            if error.errno == errno.ESRCH:
                raise
            raise explain(error, self._plan.event, attr, pid, cpu, how) from None
        return into[-1]


def make_room(descriptors: int) -> None:
    """Raises the soft limit on open files, as far as the hard limit allows, to take that many more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = len(os.listdir("/proc/self/fd")) + descriptors + _SPARE_DESCRIPTORS
    if needed > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(needed, hard), hard))


def _each(group: _Group) -> Iterator[int]:
    for descriptors in (group.samplers, group.leaders, group.sideband):
        yield from descriptors


def _totals(descriptors: Iterable[int]) -> tuple[int, int]:
    readings = [syscall.read_count(fd) for fd in descriptors]
    return sum(count for count, _ in readings), sum(lost for _, lost in readings)
