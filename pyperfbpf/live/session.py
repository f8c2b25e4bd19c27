"""Carries a plan out: owns everything that is open for one Profiler, from its start to its close."""

from __future__ import annotations

import signal
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from pyperfbpf.errors import Error, UnsupportedError
from pyperfbpf.fields.store import Store
from pyperfbpf.live.planning.plan import Plan
from pyperfbpf.live.planning.sampler import SamplerPlan
from pyperfbpf.live.runtime.attach import Attacher, Contested
from pyperfbpf.live.runtime.caveats import caveats
from pyperfbpf.live.runtime.collector import Batch, Collector
from pyperfbpf.live.runtime.descriptors import make_room
from pyperfbpf.live.runtime.dispatcher import Dispatcher
from pyperfbpf.live.runtime.interpreters import Interpreters
from pyperfbpf.live.runtime.members import Members
from pyperfbpf.live.runtime.pump import Pump
from pyperfbpf.live.runtime.rings import open_rings
from pyperfbpf.live.runtime.sampler import Sampler, blank_store
from pyperfbpf.live.runtime.sideband import SidebandEvents
from pyperfbpf.live.runtime.unwinding import Unwinding
from pyperfbpf.live.system import own_threads, threads
from pyperfbpf.live.system.child import Child
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.live.targets.target import Target
from pyperfbpf.perf.attr import Flag
from pyperfbpf.perf.cgroups import cgroup_names
from pyperfbpf.perf.cpus import online_cpus
from pyperfbpf.perf.drain import Drain, await_handlers
from pyperfbpf.privileges import require_descriptors
from pyperfbpf.samples.stats import Stats, add_up, share_since
from pyperfbpf.symbols.history.procfs import kernel_snapshot

if TYPE_CHECKING:
    from pyperfbpf.formats.perfdata.writer import Writer

_DESCRIPTORS_PER_CPU = 5
_DESCRIPTORS_FOR_NAMES = 16  # A file that cannot be opened would seem to have no symbols.


class Session:
    """Samples from the moment that it is made. Its Profiler keeps other threads from using it after `close`."""

    def __init__(self, plan: Plan, target: Target, subject: Subject) -> None:
        self._plan, self._target, self._subject = plan, target, subject
        self._stack = ExitStack()
        self._pump: Pump | None = None
        self._writer: Writer | None = None
        self._writing = threading.RLock()
        self._written = 0
        self._may_terminate = True
        self._stops = any(sampler.action.signal == signal.SIGSTOP for sampler in plan.samplers)
        self.child: Child | None = None
        self.running = self._has_begun = False
        try:
            self._start()
        except BaseException as error:
            self._stack.close()
            if isinstance(error, OSError):
                raise Error(f"cannot start sampling: {error}.") from error
            raise

    def _start(self) -> None:
        plan, subject, stack = self._plan, self._subject, self._stack
        if plan.output is not None:
            from pyperfbpf.formats.perfdata.writer import Writer

            first = plan.samplers[0]
            blank = blank_store(first, first.described)
            self._writer = Writer(
                plan.output, blank.events, blank.machine, plan.columns, first.where.text, keep_old=True
            )
            stack.callback(self._writer.abandon)
        if subject.launch:
            self.child = subject.child = Child(subject.launch, own_session=self._stops)
            subject.pid = self.child.pid
            stack.callback(self.child.close)
            stack.callback(self.terminate)
        cpus = online_cpus()
        make_room(_DESCRIPTORS_PER_CPU * len(cpus) * len(plan.samplers))
        require_descriptors(_DESCRIPTORS_FOR_NAMES)
        stack.enter_context(own_threads.nursery())
        self.drain = stack.enter_context(closing(own_threads.create(lambda: Drain(len(plan.samplers)))))
        counts_stacks = any(s.action.walks and "stack" in s.count_columns for s in plan.samplers)
        unwinding = Unwinding(subject, self.drain, self._feed_unwinding, counts_stacks=counts_stacks)
        self._unwinding = stack.enter_context(closing(unwinding))
        if self._writer or any(s.copies_stacks or s.action.needs_walker(s.where.tree) for s in plan.samplers):
            self._start_pump()
        for gate in {sampler.gate for sampler in plan.samplers if sampler.gate}:
            stack.enter_context(gate._attach(subject))
        with ExitStack() as held:
            addresses = [held.enter_context(sampler.source.locate(subject)) for sampler in plan.samplers]
            try:
                self._attach(plan.samplers, addresses, cpus)
            except Contested:
                if isinstance(plan.if_contested, str):
                    raise UnsupportedError(plan.if_contested) from None
                self._attach(plan.if_contested, addresses, cpus)
        require_descriptors(_DESCRIPTORS_FOR_NAMES // 2)
        self.running = self._has_begun = True
        if self.child:
            self.child.release()
        if self._pump:
            self._pump.begin()

    def _start_pump(self) -> None:
        self._pump = self._stack.enter_context(closing(Pump(self._step, self.drain.end, self.drain.bell_fd)))

    def _step(self) -> None:
        """What the pump does. Tables come first, since samples are copied or undecided until they are there."""
        if walks := self._unwinding.is_loaded:
            self.collector.catch_up()
            self._unwinding.update()
        if self._writer:
            self._write()
        elif any(s.copies_stacks for s in self._plan.samplers) or (walks and self._unwinding.take_copied()):
            self.collector.unwind_early()

    def _feed_unwinding(self) -> None:
        """If it is a later filter that first needs whole stacks, the tables have missed the records so far."""
        if not self._has_begun:
            return
        self._unwinding.remember(self.collector.history.records())
        self.collector.catch_up()
        self._unwinding.update()
        if not self._pump:
            self._start_pump()
            assert self._pump
            self._pump.begin()

    def _attach(self, plans: Sequence[SamplerPlan], addresses: Sequence[int | None], cpus: list[int]) -> None:
        """Opens all that depends on the samplers' plans, or leaves none of it open."""
        subject = self._subject
        with ExitStack() as stack:
            self._interpreters = Interpreters(stack, cpus)
            stands_in = subject.crowded or any(plan.conditions.whole_cpus for plan in plans)
            members = Members(stack) if stands_in else None
            make_room(_DESCRIPTORS_PER_CPU * len(cpus) * len(plans))
            dispatchers = [self._load(stack, plan, cpus, members) for plan in plans]
            spare, *rings = open_rings(stack, self.drain, plans, cpus, self._plan.buffer_size)
            if len(rings) > len(plans):
                self._interpreters.send_names_to(rings.pop())
            self.samplers = [
                Sampler(stack, plan, dispatcher, own, spare, address)
                for plan, dispatcher, own, address in zip(plans, dispatchers, rings, addresses, strict=True)
            ]
            if plans[0].limit:
                self.drain.end_at(dispatchers[0].control, plans[0].limit)
            strangers = subject.whole_machine and not threads.in_first_pid_namespace()
            self.collector = Collector(
                self.drain, self._plan, self.samplers, self._interpreters, strangers=strangers
            )
            self.collector.listeners.append(self._unwinding.remember)
            remember = self.collector.remember
            if any(not plan.described.flags & Flag.EXCLUDE_KERNEL for plan in plans):
                remember(kernel_snapshot())
            if any("cgroup" in (*plan.columns, *plan.count_columns) for plan in plans):
                remember(cgroup_names())
            self._sideband = stack.enter_context(closing(SidebandEvents(self._plan, spare)))
            self._target._attach(
                Attacher(
                    stack, subject, cpus, self.samplers, self._sideband, self.drain, self.collector, members
                )
            )
            self._stack.enter_context(stack.pop_all())

    def _load(
        self, stack: ExitStack, plan: SamplerPlan, cpus: list[int], members: Members | None
    ) -> Dispatcher:
        dispatcher = Dispatcher(stack, plan, cpus, self._unwinding, self._interpreters, members)
        dispatcher.install(plan.where.tree, plan.checker.symbols)
        return dispatcher

    def resume(self) -> None:
        if not self.running and not self.drain.has_ended():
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
            self._stops and any(s.dispatcher.counters()["kept"] for s in self.samplers)
        )
        if self.child and not self._may_terminate:
            self.child.reap()
        self.terminate()

    def stats(self) -> Stats:
        counters = [sampler.dispatcher.counters() for sampler in self.samplers]
        spare, *queues = self.drain.flush()
        queues[0] = queues[0]._replace(throttled=queues[0].throttled + spare.throttled)
        each = zip(self.samplers, counters, queues, strict=True)
        return add_up([sampler.stats(own, queue, running=self.running) for sampler, own, queue in each])

    def counts(self) -> Store | None:
        return self.collector.counts(self.samplers[0])

    def take(self) -> Batch:
        """With an output file, the samples go there and the batch is empty."""
        if not self._writer:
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
            if self._writer:
                self._writer.close(stats, self.child.returncode if self.child else None)
        return batch, stats

    def caveats(self) -> list[str]:
        """After `finish`."""
        lost = self._sideband.totals()[1] + self.drain.flush()[0].dropped
        return [
            *caveats(self._plan, self.samplers, self._subject, self.collector, lost),
            *self._unwinding.caveats(),
        ]

    def close(self) -> None:
        for sampler in self.samplers:  # A buffer cannot be resized or closed while a filter holds it.
            sampler.plan.where.pinned.clear()
            sampler.where.pinned.clear()
        if self._pump:
            self._pump.close()
        self._stack.close()

    def _switch(self, enabled: bool) -> None:
        """The second time is for the copies that were being made during the first."""
        for sampler in self.samplers:
            sampler.set_enabled(enabled)
        await_handlers()
        for sampler in self.samplers:
            sampler.set_enabled(enabled)

    def _write(self) -> Batch:
        assert self._writer
        with self._writing:
            batch = self.collector.take()
            self._written += batch.store.length
            so_far = share_since(add_up([]), self.stats(), self._written)
            self._writer.write(batch.store, batch.sideband, so_far)
            return batch
