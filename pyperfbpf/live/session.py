"""Carries a plan out: owns everything that is open for one Profiler, from its start to its close."""

from __future__ import annotations

import errno
import os
import resource
import signal
import threading
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace

from pyperfbpf.errors import Error, PrivilegeError
from pyperfbpf.fields.store import Store
from pyperfbpf.filters.kernel.program import Route
from pyperfbpf.live import threads
from pyperfbpf.live.attach import Attacher, Contested
from pyperfbpf.live.caveats import caveats
from pyperfbpf.live.child import Child
from pyperfbpf.live.collector import Batch, Collector
from pyperfbpf.live.counting import read_counts
from pyperfbpf.live.descriptors import Descriptors, make_room
from pyperfbpf.live.dispatcher import Dispatcher
from pyperfbpf.live.job import Job
from pyperfbpf.live.named import Named
from pyperfbpf.live.plan import Plan
from pyperfbpf.live.pump import Pump, Sink
from pyperfbpf.live.rings import open_rings
from pyperfbpf.live.targets import Cgroup, Command, System, Thread
from pyperfbpf.perf.attr import Flag
from pyperfbpf.perf.cgroups import cgroup_names
from pyperfbpf.perf.cpus import online_cpus
from pyperfbpf.perf.drain import Drain, await_handlers
from pyperfbpf.perf.events import BP_READ
from pyperfbpf.samples.stats import Stats
from pyperfbpf.symbols.history.procfs import kernel_snapshot

_DESCRIPTORS_PER_CPU = 5

_open_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


class Session:
    """Sampling from the moment that it is made. The caller keeps threads from using it after `close`."""

    def __init__(self, job: Job, sink: Sink | None) -> None:
        self._job, self._sink = job, sink
        self._stack = ExitStack()
        self._pump: Pump | None = None
        self._writing = threading.RLock()
        self._written = 0
        self._may_terminate = True
        self.child: Child | None = None
        self.running = False
        try:
            self._start()
        except BaseException as error:
            self._stack.close()
            if isinstance(error, OSError):
                raise _explain(error) from error
            raise
        _open_sessions.add(self)

    def _start(self) -> None:
        job, stack = self._job, self._stack
        if self._sink:
            stack.callback(self._sink.abandon)
        if isinstance(job.place.target, Command):
            self.child = Child(job.place.target, own_session=job.options.signal == signal.SIGSTOP)
            job.place.child, job.place.pid = self.child, self.child.pid
            stack.callback(self.child.close)
            stack.callback(self.terminate)
        cpus = online_cpus()
        make_room(_DESCRIPTORS_PER_CPU * len(cpus))
        self.drain = stack.enter_context(closing(Drain()))
        if self._sink or job.options.stacks == "dwarf":
            step = self._write if self._sink else lambda: self.collector.unwind_early()
            self._pump = Pump(step, self.drain.end)
            stack.callback(self._pump.close)
        if job.options.gate:
            stack.enter_context(job.options.gate._attach(job.place))
        with job.watchpoint._locate(job.place) if job.watchpoint else nullcontext() as address:
            if address is not None:
                job.watch(address)
            try:
                self._attach(job.plan(contested=isinstance(job.place.target, Named)), cpus)
            except Contested:
                self._attach(job.plan(contested=True), cpus)
        self.running = True
        if self.child:
            self.child.release()
        if self._pump:
            self._pump.begin()

    def _attach(self, plan: Plan, cpus: list[int]) -> None:
        job, target = self._job, self._job.place.target
        machine_wide = isinstance(target, System | Cgroup)
        own_threads = [self.drain.tid, *([self._pump.tid] if self._pump else [])]
        only_tid = target._tid if isinstance(target, Thread) and plan.conditions.whole_cpus else 0
        with ExitStack() as stack:
            dispatcher = Dispatcher(
                stack,
                plan,
                job.options,
                cpus,
                own_threads if machine_wide or plan.conditions.whole_cpus else (),
                only_tid,
            )
            dispatcher.install(job.request.where.tree, job.checker.places)
            rings = open_rings(stack, self.drain, plan, cpus, job.options.buffer_size)
            if plan.action.route is Route.OUTPUT:
                for cpu, fd in rings.samples.items():
                    dispatcher.set_output(cpu, fd)
            if job.options.limit:
                self.drain.end_at(dispatcher.control, job.options.limit)
            strangers = machine_wide and not threads.in_first_pid_namespace()
            collector = Collector(
                self.drain, plan, job.blank(), journal=bool(self._sink), strangers=strangers
            )
            if not plan.described.flags & Flag.EXCLUDE_KERNEL:
                collector.remember(kernel_snapshot())
            if "cgroup" in job.request.columns or "cgroup" in job.request.keys:
                collector.remember(cgroup_names())
            events = stack.enter_context(closing(Descriptors(plan, rings, dispatcher.program.fileno())))
            this_program = bool(job.watchpoint and job.watchpoint._symbol)
            Attacher(
                stack, plan, job.place, cpus, events, dispatcher, self.drain, collector.remember, this_program
            ).attach()
            self.plan, self.collector, self._dispatcher, self._events = plan, collector, dispatcher, events
            self._stack.enter_context(stack.pop_all())

    def set_filter(self, where: str | None, params: Mapping[str, object] | None) -> None:
        job = self._job
        checked = job.checker.filter(where, params, self.plan.lacking, self.plan.late)
        self.plan.check_later(checked.tree)
        self._dispatcher.install(checked.tree, job.checker.places)
        job.request = replace(job.request, where=checked)

    def resume(self) -> None:
        if not self.running and not self.drain.flush().ended:
            self.running = True
            self.drain.set_paused(False)
            self._switch(True)

    def pause(self) -> None:
        if self.running:
            self._switch(False)
            self.running = False
            self.drain.set_paused(True)

    def terminate(self) -> None:
        """Ends a Command, unless our signal has stopped it for a debugger."""
        if self.child and self._may_terminate:
            self.child.terminate()

    def end(self) -> None:
        """Stops for good."""
        self.pause()
        self.drain.end()
        self._may_terminate = not (
            self._job.options.signal == signal.SIGSTOP and self._dispatcher.counters()["kept"]
        )
        if self.child and not self._may_terminate:
            self.child.reap()
        self.terminate()

    def stats(self) -> Stats:
        counters = self._dispatcher.counters()
        progress = self.drain.flush()
        lost = counters["lost"] + progress.dropped
        astray = counters["kept"] - progress.queued - progress.dropped
        if self.plan.action.route is Route.PLAIN and astray > 0:
            # The event's own count of lost records includes those that say that it was throttled.
            lost += min(astray, self._events.sampler_totals()[1])
        return Stats(
            **{
                name: counters[name]
                for name in ("seen", "kept", "filtered", "gated", "consumed", "undecided")
            },
            delivered=progress.queued,
            lost=lost,
            throttled=progress.throttled,
            missed=self._missed(counters["seen"] + counters["ignored"]),
        )

    def counts(self) -> Store | None:
        table = self._dispatcher.counts
        if table is None:
            return None
        return read_counts(table, self.plan.action, self._dispatcher.counters(), self._job.blank())

    def take(self) -> Batch:
        """With a sink, the samples go there and the batch is empty."""
        if not self._sink:
            return self.collector.take()
        return self._write().emptied()

    def finish(self) -> tuple[Batch, Stats]:
        """After `end`: what is left, and the final account, which also completes the file."""
        if self._pump:
            self._pump.close()
        stats = self.stats()
        try:
            if self._pump and self._pump.failure:
                raise self._pump.failure
            batch = self.take()
        finally:
            if self._sink:
                self._sink.close(stats, self.child.returncode if self.child else None)
        return batch, stats

    def caveats(self) -> list[str]:
        """After `finish`."""
        lost = self._events.sideband_lost() + self.drain.flush().sideband_dropped
        return list(caveats(self._job, self.collector, lost, self._dispatcher.counters()["unsignalled"]))

    def close(self) -> None:
        _open_sessions.discard(self)
        self._job.unpin()
        if self._pump:
            self._pump.close()
        self._stack.close()

    def _switch(self, enabled: bool) -> None:
        """The second time is for the copies that were being made during the first."""
        self._events.set_enabled(enabled)
        await_handlers()
        self._events.set_enabled(enabled)

    def _write(self) -> Batch:
        assert self._sink
        with self._writing:
            batch = self.collector.take()
            self._written += batch.store.length
            stats = self.stats()
            waiting = stats.delivered - self._written
            so_far = {name: getattr(stats, name) - waiting for name in ("seen", "kept", "delivered")}
            self._sink.write(batch.store, batch.sideband, replace(stats, **so_far))
            return batch

    def _missed(self, reached: int) -> int | None:
        """Known where every event is an overflow, and each thread has the event once."""
        attr = self.plan.described
        counts_overflows = (
            attr.period == 1 and not attr.flags & Flag.FREQ and self.plan.event.kind != "hardware"
        )
        trips_itself = attr.bp_type & BP_READ  # our own reads of the watched memory are events too
        if self.running or not counts_overflows or trips_itself or self.plan.conditions.contested:
            return None
        return self._events.sampler_totals()[0] - reached


def _explain(error: OSError) -> Error:
    if error.errno == errno.EMFILE:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return PrivilegeError(f"out of file descriptors, at the limit of {limit}. Raise `ulimit -n`.")
    return Error(f"cannot start sampling: {error}.")


def _close_inherited_events() -> None:
    for session in list(_open_sessions):
        session._events.close_after_fork()
    _open_sessions.clear()


os.register_at_fork(after_in_child=_close_inherited_events)
