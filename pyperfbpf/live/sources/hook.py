"""Sources that are not the overflow of a perf event, but a point in the kernel that runs our program."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Protocol

from pyperfbpf.errors import EventError, printable
from pyperfbpf.fields.table import FIELDS
from pyperfbpf.live.sources.rate import Rate
from pyperfbpf.live.sources.source import Source
from pyperfbpf.perf.attr import Attr, Type
from pyperfbpf.perf.events import Event, Variant

#: Fields that any hook can give, since they come from the thread and not from a PMU.
_OF_A_THREAD = frozenset(
    ["ip", "pid", "tid", "time", "cpu", "period", "comm", "uid", "gid", "cgroup", "kernel", "user", "stack"]
)


class Programs(Protocol):
    """The BPF programs that a hook attaches. Each descriptor stays open for as long as the Profiler is."""

    def dispatcher(self, entry: int) -> int:
        """The program that takes one kind of hit, and hands it to the filter."""

    def tracer(self, routine: str) -> int:
        """A routine, as a program for a raw tracepoint."""

    def attach(self, program: str) -> None:
        """Attaches a program of hook.bpf.c where its section says."""


class Hook(Source):
    """A hook fires for every process, so its dispatcher picks out the target. Its code is in csrc/bpf/hooks/.

    A recording describes it as the software event `config`, which perf can show without further ado.
    """

    is_hook = True
    follows_tasks = False
    has_own_rate = True
    #: The kinds of program (enum ppb_entry) that run its filter, and the type of each (enum bpf_prog_type).
    entries: Mapping[int, int]
    #: How many of its programs can be under way on one CPU at once.
    lanes = 1
    #: The bytes of a tracepoint's record, without its strings.
    record_size = 0

    def __init__(self, name: str, config: int) -> None:
        self.event = Event(name, "software", (Variant(Attr(int(Type.SOFTWARE), config)),))

    def constants(self, period: int) -> Mapping[str, object]:
        """Values for the `const volatile` variables of hook.bpf.c."""
        return {}

    def connect(self, stack: ExitStack, programs: Programs) -> Attr | None:
        """Attaches its programs until `stack` closes. It may give an event to be opened on the target's threads."""
        raise NotImplementedError

    def why_not(self, name: str) -> str | None:
        field = FIELDS.get(name)
        if field is None or name in _OF_A_THREAD or name in self.columns or field.reader == "reg":
            return None
        own = f"Its own fields are {', '.join(self.columns)}. " if self.columns else ""
        return f"`{name}` is not measured by {printable(self.event.name)}\n{own}See `pyperfbpf list fields`."

    def rate(self, period: int | None, frequency: int | None) -> Rate:
        if frequency or period not in (None, 1):
            raise EventError(
                f"{printable(self.event.name)} gives a sample every time, so it takes no period or frequency. "
                "Keep fewer with a filter."
            )
        return Rate(1)
