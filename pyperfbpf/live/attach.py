"""Puts the events on each kind of target."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from pyperfbpf.errors import TargetError, UnsupportedError, notice, printable
from pyperfbpf.live import threads
from pyperfbpf.live.child import open_pidfd
from pyperfbpf.live.descriptors import Descriptors, make_room
from pyperfbpf.live.dispatcher import Dispatcher
from pyperfbpf.live.named import Named
from pyperfbpf.live.place import Place
from pyperfbpf.live.plan import Plan
from pyperfbpf.live.pump import THREAD_NAME as PUMP_NAME
from pyperfbpf.live.targets import Cgroup, Command, Process, System, Thread
from pyperfbpf.perf.attr import Flag
from pyperfbpf.perf.cgroups import sampled_cgroup
from pyperfbpf.perf.cpus import not_online
from pyperfbpf.perf.drain import THREAD_NAME as DRAIN_NAME
from pyperfbpf.perf.drain import Drain
from pyperfbpf.perf.sideband import Sideband
from pyperfbpf.perf.syscall import PID_CGROUP
from pyperfbpf.symbols.history.procfs import snapshot

_ROUNDS = 4
_DESCRIPTORS_PER_CPU = 3
_COST_OF_COPIES = {
    "hardware": "The copies compete for the PMU, so samples may be missed, and no count shows it.",
    "breakpoint": "Each copy takes one of the thread's few debug registers.",
}


class Contested(Exception):
    """A thread was born as we attached, and there is no telling which events it inherited."""


@dataclass
class Attacher:
    stack: ExitStack
    plan: Plan
    place: Place
    cpus: Sequence[int]
    events: Descriptors
    dispatcher: Dispatcher
    drain: Drain
    remember: Callable[[Iterable[Sideband]], None]
    #: The event is an address in the program that is running now. A Command is held, past its exec.
    this_program: bool

    def attach(self) -> None:
        """Leaves the events enabled, or set to be at a Command's exec."""
        target, pid = self.place.target, self.place.pid or 0
        if isinstance(target, Command) and not self.this_program:
            self._command(pid)
            return
        # Enabling them afterwards would miss the copies that are being made just then.
        self.events.set_enabled(self.plan.conditions.contested)
        if isinstance(target, Command | Process):
            self._process(pid)
        elif isinstance(target, Thread):
            self._thread(target._tid, pid)
        elif isinstance(target, Named):
            self._named(target)
        else:
            self._machine(target)
        if self.events.first_sampler() is None and not isinstance(target, Named):
            raise TargetError(f"none of the CPUs asked for can sample {printable(self.plan.event.name)}.")
        self.events.set_enabled(True)

    def _command(self, pid: int) -> None:
        assert self.place.child
        flags = Flag.INHERIT | Flag.ENABLE_ON_EXEC
        self.events.open_sideband(pid, pid, flags)
        if self.plan.conditions.whole_cpus:
            self._stand_in(self.place.child.pidfd, from_exec=True)
            self.events.set_enabled(True)
        elif not self.events.open_samplers(pid, pid, flags, self.cpus):
            raise TargetError("the command was killed before it began.")
        self.drain.end_on_exit(self.place.child.pidfd)

    def _process(self, pid: int) -> None:
        try:
            pidfd = open_pidfd(pid)
        except ProcessLookupError:
            raise _gone("process", pid) from None
        self.stack.callback(os.close, pidfd)
        if self.plan.conditions.whole_cpus:
            self._stand_in(pidfd, from_exec=False)
        if not self._threads(pid, Flag.INHERIT | self._on_exec, children=True):
            raise _gone("process", pid)
        self.drain.end_on_exit(pidfd)
        if self.plan.conditions.contested and (cost := _COST_OF_COPIES.get(self.plan.event.kind)):
            notice(
                f"process {pid} started threads as we attached, so some may carry the event twice or more. "
                f"{cost} To avoid that, start it as a Command, or sample its cgroup."
            )

    def _threads(self, pid: int, flags: int, *, children: bool) -> bool:
        """Whether any was alive.

        A thread born meanwhile may have inherited all of its parent's events, some, or none, and may have missed
        the filter. So it gets its own as well, and the dispatcher heeds one of each.
        """
        older = threads.children_of(pid) if children else set()
        family, done, alive = {pid}, self._own_threads(pid), False
        for round_ in range(_ROUNDS):
            if children:
                family |= {child for member in family for child in threads.children_of(member)} - older
            new = {tid for member in family for tid in threads.threads_of(member)} - done
            if not new:
                break
            if round_ and not self.plan.conditions.contested and not self.plan.conditions.whole_cpus:
                raise Contested
            make_room(len(new) * len(self.cpus) * _DESCRIPTORS_PER_CPU)
            for tid in sorted(new):
                self.events.open_sideband(pid, tid, flags)
                alive |= self.plan.conditions.whole_cpus or self.events.open_samplers(
                    pid, tid, flags, self.cpus
                )
            done |= new
            threads.await_clones(new - {threading.get_native_id()})
        for member in family:
            self.remember(snapshot(member))
        return alive

    def _thread(self, tid: int, pid: int) -> None:
        # Its siblings can map code that it runs.
        siblings = threads.threads_of(pid)
        make_room((len(siblings) + _DESCRIPTORS_PER_CPU) * len(self.cpus))
        for sibling in siblings:
            self.events.open_sideband(pid, sibling, Flag.INHERIT | Flag.INHERIT_THREAD)
        self.remember(snapshot(pid))
        owner = -1 if self.plan.conditions.whole_cpus else tid
        if not self.events.open_samplers(pid, owner, self._on_exec, self.cpus):
            raise _gone("thread", tid)
        try:
            self.drain.end_on_hangup(self.events.open_sentinel(pid, tid))
        except ProcessLookupError:
            raise _gone("thread", tid) from None

    def _named(self, target: Named) -> None:
        if self.plan.conditions.whole_cpus:
            raise UnsupportedError("IBS for processes by name needs Linux 6.2. Sample the System, by `comm`.")

        def found(pid: int) -> None:
            self._threads(pid, Flag.INHERIT | Flag.INHERIT_THREAD | Flag.REMOVE_ON_EXEC, children=False)

        def gone(pid: int) -> None:
            self.events.close_group(pid)
            self.dispatcher.control.epoch += 1

        self.stack.enter_context(target._follow(found, gone))

    def _machine(self, target: System | Cgroup) -> None:
        self.events.open_sideband(None, -1, 0)  # for a cgroup too, since a process can move into it
        if isinstance(target, Cgroup):
            folder = os.open(sampled_cgroup(target._path), os.O_RDONLY | os.O_DIRECTORY)
            self.stack.callback(os.close, folder)
            self.events.open_samplers(None, folder, 0, self.cpus, PID_CGROUP)
        else:
            if offline := {*(target._cpus or ())} - {*self.cpus}:
                raise not_online(min(offline))
            self.events.open_samplers(None, -1, 0, target._cpus or self.cpus)
        for pid in threads.processes():
            self.remember(snapshot(pid))

    def _stand_in(self, pidfd: int, *, from_exec: bool) -> None:
        self.dispatcher.admit(pidfd, from_exec=from_exec)
        self.events.open_samplers(None, -1, 0, self.cpus)

    def _own_threads(self, pid: int) -> set[int]:
        """Those that drain rings, for this Profiler or another."""
        mine = threads.threads_of(pid) if pid == os.getpid() else ()
        pumps = {thread.native_id for thread in threading.enumerate() if thread.name == PUMP_NAME}
        return {tid for tid in mine if tid in pumps or threads.thread_name(tid) == DRAIN_NAME}

    @property
    def _on_exec(self) -> int:
        return Flag.REMOVE_ON_EXEC if self.this_program else 0


def _gone(kind: str, number: int) -> TargetError:
    return TargetError(f"{kind} {number} has exited.")
