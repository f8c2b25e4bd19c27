"""The events that report what processes map, what threads are called, and when they begin and end."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace

from pyperfbpf.fields.bits import Sample
from pyperfbpf.live.planning.plan import Plan
from pyperfbpf.live.planning.sampler import quiet_attr
from pyperfbpf.live.system.descriptors import Descriptors
from pyperfbpf.perf import syscall
from pyperfbpf.perf.attr import Flag


class SidebandEvents(Descriptors):
    """All of a Profiler's samplers share these. They stay on during a pause, so that names are right after it."""

    def __init__(self, plan: Plan, rings: Mapping[int, int]) -> None:
        super().__init__(plan.samplers[0].event)
        self._attr, self._rings = plan.sideband, rings

    @property
    def tells_of_data(self) -> bool:
        """Whether mappings of data are reported, as well as those of code."""
        return bool(self._attr.flags & Flag.MMAP_DATA)

    def forbid_swaps(self) -> None:
        """Later events keep their thread's events from being swapped with another's. See periods.py."""
        self._attr = replace(self._attr, sample_type=self._attr.sample_type | Sample.READ)

    def follow(self, group: Hashable, pid: int, flags: int) -> bool:
        """Opens one on every CPU, since a mapping made on one CPU explains samples on another.

        The result is False if the thread has exited.
        """
        with suppress(ProcessLookupError):
            for cpu, ring in self._rings.items():
                fd = self.open(group, self._attr, flags, pid, cpu)
                syscall.set_output(fd, ring)
                if not flags & Flag.ENABLE_ON_EXEC:
                    syscall.enable(fd)
            return True
        return False

    def open_sentinel(self, group: Hashable, tid: int) -> int:
        """Opens an event that does nothing, but hangs up when the thread exits."""
        cpu, ring = next(iter(self._rings.items()))
        fd = self.open(group, quiet_attr(), 0, tid, cpu)
        syscall.set_output(fd, ring)  # An event with no ring always reports a hang-up.
        return fd
