"""The interface that every source of samples has."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import MappingProxyType

from pyperfbpf.fields.arguments import Argument
from pyperfbpf.fields.bits import Sample
from pyperfbpf.fields.store import Store
from pyperfbpf.filters.tree import Condition
from pyperfbpf.live.sources.rate import Rate
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.perf.events import Event

#: The fields that the kernel works out as it prepares a sample, and that a BPF program cannot.
PREPARED = Sample.PHYS_ADDR | Sample.DATA_PAGE_SIZE | Sample.CODE_PAGE_SIZE


class Source:
    """Something that makes samples. Checking and planning ask it these questions, and never look at its class."""

    #: The attributes that open it, and its name in a recording.
    event: Event
    #: The fields that a program can read only if the event has them in its `sample_type`.
    own_fields = PREPARED
    #: The PMU records the sampled instruction, so the registers of the interrupt are those of a later one.
    is_exact = False
    #: It can be opened for one thread. If not, it samples whole CPUs, and the dispatcher picks out the target.
    follows_tasks = True
    #: It is an address in the program that is running now, so it ends at an exec.
    in_one_program = False
    #: Its name is settled, and does not change when its address is found.
    is_named = False
    #: It says by itself how often it samples, so a rate that is meant for several events is not for it.
    has_own_rate = False
    #: It is a `Hook`, and no perf event of its own writes its samples.
    is_hook = False
    #: It works only through events on the target's threads, however many they are.
    needs_tasks = False
    #: Its samples are waits, of which some have not ended when we stop.
    sees_waits = False
    #: What has passed of those waits is also reported with each read, and not only when we stop.
    reports_as_it_goes = False
    #: Its own fields, which its samples have without being asked for.
    columns: tuple[str, ...] = ()
    #: A tracepoint's arguments.
    arguments: Mapping[str, Argument] = MappingProxyType({})

    def why_not(self, name: str) -> str | None:
        """Why its samples never have a field, and the cure; None if they may have it."""
        raise NotImplementedError

    def rate(self, period: int | None, frequency: int | None) -> Rate:
        """How often to sample, given what the user asked for."""
        raise NotImplementedError

    def remarks(self, where: Condition | None) -> Iterable[str]:
        """What the user should be told of a filter that is valid, such as that it can never be true here."""
        return ()

    def less_precise(self) -> Sequence[Source]:
        """What may take its place, best first, if the kernel refuses it as it is planned."""
        return ()

    def check_signal(self, number: int, limit: int | None) -> None:
        """Raises if it would do harm to send this signal for each sample."""

    def finish(self, store: Store) -> Store:
        """Turns what the kernel sent for its own fields, in samples or in counts, into their columns."""
        return store

    def locate(self, subject: Subject) -> AbstractContextManager[int | None]:
        """Gives the event's address, if only a running process can tell it. The target waits until the block ends."""
        return nullcontext()
