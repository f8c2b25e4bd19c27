"""Carries a plan out: owns everything that is open for one Profiler, from its start to its close."""

from __future__ import annotations

import signal
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from pyperfbpf.bpf.raw import RawMap
from pyperfbpf.errors import Error, UnsupportedError, notice
from pyperfbpf.fields.store import Store, concatenate, side_by_side
from pyperfbpf.filters.tree import searches_stack
from pyperfbpf.live.planning.plan import Plan
from pyperfbpf.live.planning.sampler import SamplerPlan
from pyperfbpf.live.runtime.attach import Attacher, Contested
from pyperfbpf.live.runtime.caveats import caveats
from pyperfbpf.live.runtime.collector import Batch, Collector
from pyperfbpf.live.runtime.dispatcher import Dispatcher, control_map
from pyperfbpf.live.runtime.hook_dispatcher import HookDispatcher
from pyperfbpf.live.runtime.hook_sampler import HookSampler
from pyperfbpf.live.runtime.interpreters import Interpreters
from pyperfbpf.live.runtime.members import Members
from pyperfbpf.live.runtime.pump import Pump
from pyperfbpf.live.runtime.rings import open_rings
from pyperfbpf.live.runtime.sampler import Sampler, blank_store
from pyperfbpf.live.runtime.sideband import SidebandEvents
from pyperfbpf.live.runtime.unwinding import Unwinding
from pyperfbpf.live.system import own_threads, threads
from pyperfbpf.live.system.child import Child
from pyperfbpf.live.system.descriptors import make_room
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.live.targets.target import Target
from pyperfbpf.perf.attr import Flag
from pyperfbpf.perf.cgroups import cgroup_names
from pyperfbpf.perf.cpus import online_cpus
from pyperfbpf.perf.drain import Drain, await_handlers
from pyperfbpf.privileges import require_descriptors
from pyperfbpf.samples.accounts import Account, shared_filter, total
from pyperfbpf.samples.stats import add_up, share_since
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

            blank = side_by_side([blank_store(sampler, sampler.described) for sampler in plan.samplers])[0]
            where = shared_filter(sampler.where.text for sampler in plan.samplers)
            self._writer = Writer(
                plan.output, blank.events, blank.machine, plan.columns, where, keep_old=True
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
        pump = Pump(self._step, self.drain.end, self.drain.bell_fd, self._plan.tick)
        self._pump = self._stack.enter_context(closing(pump))

    def _step(self) -> None:
        """What the pump does. Tables come first, since samples are copied or undecided until they are there."""
        if walks := self._unwinding.is_loaded:
            self.collector.catch_up()
            self._unwinding.update()
        if self._writer:
            self.settle()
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
            members = Members(stack) if subject.crowded or any(plan.picks_members for plan in plans) else None
            make_room(_DESCRIPTORS_PER_CPU * len(cpus) * len(plans))
            control = stack.enter_context(closing(control_map()))
            dispatchers = [self._load(stack, plan, cpus, control, members) for plan in plans]
            spare, *rings = open_rings(stack, self.drain, plans, cpus, self._plan.buffer_size)
            if len(rings) > len(plans):
                self._interpreters.send_names_to(rings.pop())
            self.samplers = [
                # Only the first can be told by the side-band rings that it was throttled, since they don't say who.
                (HookSampler if plan.source.is_hook else Sampler)(
                    stack, plan, dispatcher, own, spare if plan is plans[0] else own, address
                )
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
        self, stack: ExitStack, plan: SamplerPlan, cpus: list[int], control: RawMap, members: Members | None
    ) -> Dispatcher:
        kind = HookDispatcher if plan.source.is_hook else Dispatcher
        dispatcher = kind(stack, plan, cpus, control, self._unwinding, self._interpreters, members)
        with ExitStack() as until_used:  # After that, the kernel keeps the filter alive.
            dispatcher.prepare(until_used, plan.where.tree)()
        return dispatcher

    def set_filter(
        self, numbers: Collection[int], text: str | None, params: Mapping[str, object] | None
    ) -> None:
        """Gives the samplers with these numbers a new filter. If it is wrong for one, none changes."""
        checked = {self.samplers[n]: self.samplers[n].plan.later_filter(text, params) for n in numbers}
        for sampler, where in checked.items():
            for remark in sampler.plan.source.remarks(where.tree):
                notice(remark)
        with ExitStack() as until_used:
            uses = [sampler.dispatcher.prepare(until_used, where.tree) for sampler, where in checked.items()]
            for use, (sampler, where) in zip(uses, checked.items(), strict=True):
                sampler.settle(at_any_cost=True)  # The time so far is for the old filter to judge.
                use()
                sampler.where = where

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

    def accounts(self) -> dict[str, Account]:
        counters = [sampler.dispatcher.counters() for sampler in self.samplers]
        spare, *queues = self.drain.flush()
        queues[0] = queues[0]._replace(
            throttled=queues[0].throttled + spare.throttled, discarded=queues[0].discarded + spare.discarded
        )
        return {
            sampler.blank.events[0].name: Account(
                sampler.stats(own, queue, running=self.running),
                sampler.where.text,
                repr(sampler.plan.gate) if sampler.plan.gate else None,
                sampler.plan.columns,
            )
            for sampler, own, queue in zip(self.samplers, counters, queues, strict=True)
        }

    def counts(self) -> Store | None:
        self.settle()
        tables = [table for sampler in self.samplers if (table := self.collector.counts(sampler)) is not None]
        return concatenate(side_by_side(tables)) if tables else None

    def settle(self) -> None:
        for sampler in self.samplers:
            sampler.settle()

    def keep_watch(self) -> None:
        """What a caller does now and then while it waits for the end, and reads nothing."""
        if self._plan.samplers[0].limit:  # Or threads that stay asleep would never reach it.
            self.settle()
        self.collector.catch_up()

    def take(self) -> Batch:
        """With an output file, the samples go there and the batch is empty."""
        self.settle()
        if not self._writer:
            return self.collector.take()
        return self._write().emptied()

    def finish(self) -> tuple[Batch, dict[str, Account]]:
        """After `end`: what is left, and the final account, which also completes the file."""
        if self._pump:
            self._pump.close()
        accounts = self.accounts()
        try:
            if self._pump and self._pump.failure:
                raise self._pump.failure
            batch = self.take()
        finally:
            if self._writer:
                self._writer.close(total(accounts), self.child.returncode if self.child else None, accounts)
        return batch, accounts

    def caveats(self) -> list[str]:
        """After `finish`."""
        lost = self._sideband.totals()[1] + self.drain.flush()[0].dropped
        undecided = any(
            searches_stack(s.where.tree) and s.dispatcher.counters()["undecided"] for s in self.samplers
        )
        return [
            *caveats(self._plan, self.samplers, self._subject, self.collector, lost),
            *self._unwinding.caveats(undecided=undecided),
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
        if self._pump and not enabled:  # It can work off its backlog while we wait.
            self._pump.hurry()
        await_handlers()
        for sampler in self.samplers:
            sampler.set_enabled(enabled)

    def _write(self) -> Batch:
        assert self._writer
        with self._writing:
            batch = self.collector.take()
            self._written += batch.store.length
            so_far = share_since(add_up([]), total(self.accounts()), self._written)
            self._writer.write(batch.store, batch.sideband, so_far)
            return batch
