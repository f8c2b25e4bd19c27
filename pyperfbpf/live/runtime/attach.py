"""Opens a Profiler's events on threads, processes and CPUs."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain

from pyperfbpf.errors import TargetError, printable
from pyperfbpf.live.runtime.collector import Collector
from pyperfbpf.live.runtime.members import Members
from pyperfbpf.live.runtime.periods import Guards, spans_events
from pyperfbpf.live.runtime.sampler import Sampler
from pyperfbpf.live.runtime.sideband import SidebandEvents
from pyperfbpf.live.system import own_threads, probes, threads
from pyperfbpf.live.system.descriptors import make_room
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.perf.attr import Flag
from pyperfbpf.perf.cpus import online_cpus
from pyperfbpf.perf.drain import Drain
from pyperfbpf.perf.syscall import PID_CGROUP
from pyperfbpf.symbols.history.procfs import mappings, snapshot

_ROUNDS = 4
_FEW_THREADS = 16
_MOST_PAIRS = 256  # of a thread and a CPU


def is_crowd(thread_count: int) -> bool:
    """Whether so many threads are better served by an event on each CPU, which other processes pay for too."""
    return thread_count > _FEW_THREADS and thread_count * len(online_cpus()) > _MOST_PAIRS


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
    collector: Collector
    #: It is there if any event on whole CPUs stands in for events on threads.
    members: Members | None

    def __post_init__(self) -> None:
        self._guards: Guards | None = None
        self._followed: set[int] = set()  # the processes of which `open_thread` has had a thread
        plans = [sampler.plan for sampler in self.on_tasks if spans_events(sampler.plan)]
        if plans and not self.subject.whole_machine and not self.subject.few_threads:
            if probes.can_forbid_swaps():
                self.sideband.forbid_swaps()
            else:
                self._guards = Guards(self.stack, plans, self.cpus[0], self.collector)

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
        return any(sampler.plan.conditions.contested for sampler in self.samplers)

    @contextmanager
    def then_enable(self) -> Iterator[None]:
        """Enables the events that the block opens. Contested ones start enabled, or copies would be missed."""
        for sampler in self.samplers:
            sampler.set_enabled(sampler.plan.conditions.contested)
        yield
        for sampler in self.samplers:
            if not self.subject.contested and not sampler.is_open:
                raise TargetError(
                    f"none of the CPUs asked for can sample {printable(sampler.plan.event.name)}."
                )
            sampler.set_enabled(True)

    def stand_in(self) -> None:
        """Opens the events that are on whole CPUs in the place of threads. Later steps say whom they sample."""
        make_room(len(self.cpus) * (1 + 2 * len(self.standing_in)))
        if self.members and self.subject.crowded:
            self.drain.describe_only(self.members.table)
            self.sideband.follow(None, -1, 0)
        for sampler in self.standing_in:
            sampler.open(None, -1, 0, self.cpus)

    def open_command(self, pid: int) -> bool:
        """Samples a child of ours from its exec on. The result is False if it has exited."""
        if self.members:
            self.members.admit_at_exec(pid)
        for sampler in self.standing_in:
            sampler.set_enabled(True)
        return self.subject.crowded or self._open_inherited(pid, pid, Flag.INHERIT | Flag.ENABLE_ON_EXEC)

    def open_processes(self, pids: Set[int], parents: Set[int] = frozenset(), *, children: bool) -> set[int]:
        """Samples every thread of running processes, and of the descendants that the `parents` among them have.

        With `children`, that goes on through an exec, and in the children that they have from now on.
        The result is all the processes that were taken in. It is empty if none was alive.
        """
        if self.members and self.subject.crowded:
            family: set[int] = set()
            # A parent is admitted before its children are listed, so each child is either listed or follows it.
            for pid in chain(pids, *map(threads.family_of, parents)):
                if pid not in family:
                    family.add(pid)
                    self.members.admit_process(pid, children=children)
            family = family if any(any(threads.living_threads(pid)) for pid in pids) else set()
        else:
            family = self._open_each_thread(pids, parents, children=children)
        for pid in family:
            self._describe(pid)
        for sampler in self.standing_in:
            sampler.note_newcomers()
        return family

    def open_thread(self, pid: int, tid: int) -> bool:
        """Samples one thread of a process. The result is False if it has exited."""
        if self.members:
            self.members.admit_thread(pid, tid)
        if pid not in self._followed:
            self._followed.add(pid)
            siblings = set() if self.subject.crowded else threads.threads_of(pid)
            self.make_room(len(siblings))
            for sibling in siblings:  # They can map code that this thread runs.
                self.sideband.follow(pid, sibling, Flag.INHERIT | Flag.INHERIT_THREAD)
            self._describe(pid)
        if self.on_tasks:
            self.make_room(1)
        return all(sampler.open(pid, tid, 0, self.cpus) for sampler in self.on_tasks)

    def open_cpus(self, cpus: Sequence[int], cgroup: int | None = None) -> None:
        """Samples all that runs on those CPUs, or only the cgroup whose folder has that descriptor."""
        self.sideband.follow(None, -1, 0)  # This covers every process, since any may move into the cgroup.
        for sampler in self.samplers:
            sampler.open(None, -1 if cgroup is None else cgroup, 0, cpus, 0 if cgroup is None else PID_CGROUP)
        for pid in threads.processes():
            self._describe(pid)

    def close_process(self, pid: int) -> None:
        if self.members:
            self.drain.flush()  # Its last records are kept only while it is a member.
            self.members.dismiss(pid)
        self.sideband.close_group(pid)
        for sampler in self.on_tasks:
            sampler.close_group(pid)

    def make_room(self, thread_count: int) -> None:
        """Each thread and CPU takes a side-band event, and for each sampler an event and perhaps its leader."""
        guards = 2 if self._guards else 0
        make_room(thread_count * (len(self.cpus) * (1 + 2 * len(self.on_tasks)) + guards))

    def _open_each_thread(self, pids: Set[int], parents: Set[int], *, children: bool) -> set[int]:
        """A thread born meanwhile may have inherited all of its parent's events, some, or none.

        It may have missed the filter too. So it gets its own as well, and the dispatcher heeds one of each.
        """
        flags = Flag.INHERIT if children else Flag.INHERIT | Flag.INHERIT_THREAD | Flag.REMOVE_ON_EXEC
        whole = {pid for parent in parents for pid in threads.family_of(parent)}
        older = {child for pid in pids - whole for child in threads.children_of(pid)} if children else set()
        family, done, alive = {*pids, *whole}, set[int](), False
        for round_ in range(_ROUNDS):
            if children:
                family |= {child for member in family for child in threads.children_of(member)} - older
            new: set[int] = set()
            for member in family:
                if self.members:
                    self.members.admit_process(member, children=children)
                new |= {t for t in threads.threads_of(member) - done if not own_threads.is_ours(member, t)}
            if not new:
                break
            if round_ and self.on_tasks and not self.contested:
                raise Contested
            self.make_room(len(new))
            for tid in sorted(new):
                alive |= self._open_inherited(min(pids), tid, flags)
            done |= new
            threads.await_clones(new - {threading.get_native_id()})
        return family if alive else set()

    def _open_inherited(self, group: int, tid: int, flags: int) -> bool:
        if self._guards:
            self._guards.guard(tid)
        followed = self.sideband.follow(group, tid, flags)
        return followed and all(sampler.open(group, tid, flags, self.cpus) for sampler in self.on_tasks)

    def _describe(self, pid: int) -> None:
        """Notes the names and mappings that a process had before its side-band events were open."""
        if self.members and threads.thread_count(pid) > _FEW_THREADS:
            self.collector.remember(self.members.thread_names(pid))
            self.collector.remember(mappings(pid, anonymous_data=self.sideband.tells_of_data))
        else:
            self.collector.remember(snapshot(pid))
