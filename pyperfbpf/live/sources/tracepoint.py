"""One of the kernel's tracepoints as a source."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from pyperfbpf._native import lib
from pyperfbpf.errors import EventError, printable
from pyperfbpf.fields.arguments import with_arguments
from pyperfbpf.fields.store import Store
from pyperfbpf.live.sources.hook import Hook, Programs
from pyperfbpf.live.system.descriptors import Descriptors
from pyperfbpf.perf import syscall
from pyperfbpf.perf.attr import BPF_OUTPUT, Attr, Type
from pyperfbpf.perf.cpus import online_cpus
from pyperfbpf.perf.tracefs import find_tracepoint


class Tracepoint(Hook):
    """A kept sample carries the tracepoint's whole record as its raw data, and its arguments are read from that."""

    def __init__(self, text: str) -> None:
        if text.count(":") > 1 or "/" in text:
            raise EventError(
                f"`{printable(text)}`: a tracepoint takes no modifiers or terms. Keep fewer hits with a filter."
            )
        name, found = find_tracepoint(text)
        super().__init__(name, BPF_OUTPUT)
        self.entries = {lib.PPB_ENTRY_TRACEPOINT: lib.BPF_PROG_TYPE_TRACEPOINT}
        if name.startswith("syscalls:"):  # BPF is given a copy of the record that has only its numbers.
            found = replace(found, arguments={n: a for n, a in found.arguments.items() if a.kind == "number"})
        self._format, self.arguments, self.columns = found, found.arguments, tuple(found.columns)
        self.record_size = max((a.offset + a.size for a in self.arguments.values()), default=8)

    def constants(self, period: int) -> Mapping[str, object]:
        arguments = self.arguments.values()
        strings = [a.offset for a in arguments if a.kind == "string"][: lib.PPB_STRINGS]
        return {
            "record_size": self.record_size,
            "string_fields": strings + [0] * (lib.PPB_STRINGS - len(strings)),
        }

    def connect(self, stack: ExitStack, programs: Programs) -> None:
        """The event only holds the program in place. That runs on every CPU, though the event is never enabled."""
        events = stack.enter_context(closing(Descriptors(self.event)))
        fd = events.open(None, Attr(int(Type.TRACEPOINT), self._format.id), 0, -1, online_cpus()[0])
        syscall.set_bpf(fd, programs.dispatcher(lib.PPB_ENTRY_TRACEPOINT))

    def why_not(self, name: str) -> str | None:
        return None if name in ("raw", "raw.size") else super().why_not(name)

    def finish(self, store: Store) -> Store:
        if "raw" in store.arrays:
            return with_arguments(store, {0: self._format})
        signed = (
            name for name, argument in self.arguments.items() if argument.signed and name in store.arrays
        )
        return replace(store, arrays={**store.arrays, **{n: store.flat(n).view(np.int64) for n in signed}})
