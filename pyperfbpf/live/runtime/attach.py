"""Opens a Profiler's events on threads, processes and CPUs."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from pyperfbpf.errors import TargetError, printable
from pyperfbpf.live.runtime.descriptors import make_room
from pyperfbpf.live.runtime.pump import THREAD_NAME as PUMP_NAME
from pyperfbpf.live.runtime.sampler import Sampler
from pyperfbpf.live.runtime.sideband import SidebandEvents
from pyperfbpf.live.system import threads
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.perf.drain import THREAD_NAME as DRAIN_NAME
from pyperfbpf.perf.drain import Drain
from pyperfbpf.perf.sideband import Sideband
from pyperfbpf.perf.syscall import PID_CGROUP
from pyperfbpf.symbols.history.procfs import snapshot

_ROUNDS = 4


class Contested(Exception):
    """A thread was born as we attached, and there is no telling which events it inherited."""


@dataclass
class Attacher:
    """The steps from which each Target makes its own way of attaching. Each step serves all of the samplers.

    A `group` names events that can be closed together, and `flags` are added to each event's attributes.
    """

    stack: ExitStack
    subject: Subject
    cpus: Sequence[int]
    samplers: Sequence[Sampler]
    sideband: SidebandEvents
    drain: Drain
    remember: Callable[[Iterable[Sideband]], None]

    @property
    def on_tasks(self) -> list[Sampler]:
        """The samplers whose events are opened on the target's threads."""
        return [sampler for sampler in self.samplers if not sampler.plan.conditions.whole_cpus]

    @property
    def standing_in(self) -> list[Sampler]:
        """The samplers whose events are opened on whole CPUs, and whose dispatchers pick out the target."""
        return [sampler for sampler in self.samplers if sampler.plan.conditions.whole_cpus]

    @property
    def contested(self) -> bool:
        return self.samplers[0].plan.conditions.contested

    @contextmanager
    def then_enable(self) -> Iterator[None]:
        """Enables the events that the block opens. Contested ones start enabled, or copies would be missed."""
        for sampler in self.samplers:
            sampler.set_enabled(self.contested)
        yield
        for sampler in self.samplers:
            if not self.subject.contested and not list(sampler.events):
                raise TargetError(
                    f"none of the CPUs asked for can sample {printable(sampler.plan.event.name)}."
                )
            sampler.set_enabled(True)

    def open_thread(self, group: int, tid: int, flags: int) -> bool:
        """The result is False if the thread has exited."""
        self.sideband.follow(group, tid, flags)
        return all(sampler.open(group, tid, flags, self.cpus) for sampler in self.on_tasks)

    def open_process(self, pid: int, flags: int, *, children: bool) -> bool:
        """Opens events on each thread of a running process. The result is False if none was alive.

        A thread born meanwhile may have inherited all of its parent's events, some, or none, and may have missed
        the filter. So it gets its own as well, and the dispatcher heeds one of each.
        """
        older = threads.children_of(pid) if children else set()
        family, done, alive = {pid}, _own_threads(pid), False
        for round_ in range(_ROUNDS):
            if children:
                family |= {child for member in family for child in threads.children_of(member)} - older
            new = {tid for member in family for tid in threads.threads_of(member)} - done
            if not new:
                break
            if round_ and self.on_tasks and not self.contested:
                raise Contested
            self.make_room(len(new))
            for tid in sorted(new):
                alive |= self.open_thread(pid, tid, flags)
            done |= new
            threads.await_clones(new - {threading.get_native_id()})
        for member in family:
            self.remember(snapshot(member))
        return alive

    def open_cpus(self, cpus: Sequence[int], cgroup: int | None = None) -> None:
        """Samples all that runs on those CPUs, or only the cgroup whose folder has that descriptor."""
        self.sideband.follow(None, -1, 0)  # This covers every process, since any may move into the cgroup.
        for sampler in self.samplers:
            sampler.open(None, -1 if cgroup is None else cgroup, 0, cpus, 0 if cgroup is None else PID_CGROUP)
        for pid in threads.processes():
            self.remember(snapshot(pid))

    def stand_in(self, pidfd: int, *, from_exec: bool) -> None:
        """Opens the events that cannot follow threads, for a process and its later children."""
        for sampler in self.standing_in:
            sampler.dispatcher.admit(pidfd, from_exec=from_exec)
            sampler.open(None, -1, 0, self.cpus)

    def close_group(self, group: int) -> None:
        self.sideband.close_group(group)
        for sampler in self.samplers:
            sampler.close_group(group)

    def make_room(self, thread_count: int) -> None:
        """Each thread and CPU takes a side-band event, and for each sampler an event and perhaps its leader."""
        make_room(thread_count * len(self.cpus) * (1 + 2 * len(self.samplers)))


def _own_threads(pid: int) -> set[int]:
    """The threads that drain rings, for this Profiler or another."""
    mine = threads.threads_of(pid) if pid == os.getpid() else ()
    pumps = {thread.native_id for thread in threading.enumerate() if thread.name == PUMP_NAME}
    return {tid for tid in mine if tid in pumps or threads.thread_name(tid) == DRAIN_NAME}
