"""Entries of a native function as a source."""

from __future__ import annotations

import errno
import os
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import replace

from pyperfbpf._native import lib
from pyperfbpf.errors import Error, EventError, PrivilegeError, TargetError, UnsupportedError, printable
from pyperfbpf.fields.bits import Sample
from pyperfbpf.live.sources.hook import Hook, Programs
from pyperfbpf.live.sources.rate import Rate
from pyperfbpf.live.system import own_threads, probes
from pyperfbpf.live.system.descriptors import Descriptors
from pyperfbpf.live.system.entry_points import PARTS, find_functions
from pyperfbpf.live.system.forks import here_only
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.perf import syscall, tracefs
from pyperfbpf.perf.attr import BPF_OUTPUT, Attr, Flag, Type


class Call:
    """An event for each entry of a native function, whose first six integer arguments are `arg0` to `arg5`.

    `function` is a name or a glob. It is sought in the target's program and libraries, or in `binary`, which is
    a path or a name such as "libc".
    """

    def __init__(self, function: str, binary: str | os.PathLike[str] | None = None) -> None:
        if not isinstance(function, str) or not function.strip():
            raise EventError(f"a Call takes the name of a function in native code, not {function!r:.60}.")
        if not isinstance(binary, str | os.PathLike | None):
            raise EventError(f"binary= takes the path or name of a program or library, not {binary!r:.60}.")
        self._function, self._binary = function.strip(), None if binary is None else os.fspath(binary)

    def __repr__(self) -> str:
        return f"Call({self._function!r}{f', binary={self._binary!r}' if self._binary else ''})"

    def _source(self, subject: Subject) -> Hook:
        files = subject.files(self._binary)
        if not files:
            raise TargetError(
                f"this target has no one program in which to find `{printable(self._function)}`. Pass binary=, "
                "or write call:FUNCTION@FILE."
            )
        sites = [(symbol.path, symbol.offset) for symbol in find_functions(self._function, files, PARTS)]
        return _Entries(f"call:{self._function}", sites)


class _Entries(Hook):
    """A uprobe that is defined in tracefs, since only such a one is handed down to children.

    The kernel plants the probe only in processes that have an event of it open, so others do not pay for it.
    Before Linux 6.12 it may swap a parent's event with its child's, and then takes the probe from the parent when
    the child exits. There we probe every process instead.
    """

    lanes = 4
    columns = tuple(f"arg{number}" for number in range(6))

    def __init__(self, name: str, sites: list[tuple[str, int]]) -> None:
        super().__init__(name, BPF_OUTPUT)
        self.entries, self._sites = {lib.PPB_ENTRY_CALL: lib.BPF_PROG_TYPE_KPROBE}, sites
        self.follows_tasks = self.needs_tasks = probes.can_forbid_swaps()

    def rate(self, period: int | None, frequency: int | None) -> Rate:
        cost = (
            f"before Linux 6.12, {printable(self.event.name)} is probed in every process that runs the function. "
            "Only the target's calls are sampled, but all of them become slower."
        )
        return super().rate(period, frequency)._replace(notices=() if self.follows_tasks else (cost,))

    def connect(self, stack: ExitStack, programs: Programs) -> Attr:
        try:
            folder = stack.enter_context(tracefs.opened())
            name, number = tracefs.define_uprobe(folder, self._sites)
        except OSError as error:
            raise self._explain(error) from None
        stack.callback(here_only(lambda: tracefs.remove_uprobe(folder, name)))
        events, attr = (
            stack.enter_context(closing(Descriptors(self.event))),
            Attr(int(Type.TRACEPOINT), number),
        )
        program = programs.dispatcher(lib.PPB_ENTRY_CALL)

        def hold_program() -> int:
            """One event holds the program for all. Its thread ends at once, so that it probes no process."""
            syscall.set_bpf(
                events.open(None, attr, Flag.ENABLE_ON_EXEC, threading.get_native_id(), -1), program
            )
            return threading.get_native_id()

        tid = own_threads.begin("ppb-holder", hold_program)()
        # Until it has really gone, the kernel would think that this process was probed already.
        while os.path.exists(f"/proc/self/task/{tid}"):
            time.sleep(0.0002)
        # An inherited event that asks for this is never swapped.
        return replace(attr, sample_type=Sample.TID | Sample.READ) if self.follows_tasks else attr

    def _explain(self, error: OSError) -> Error:
        start = f"cannot probe {printable(self.event.name)}"
        if isinstance(error, PermissionError):
            return PrivilegeError(f"{start}: defining a uprobe needs CAP_SYS_ADMIN. Run as root.")
        if error.errno == errno.ENODEV or str(error.filename).endswith("uprobe_events"):
            return UnsupportedError(f"{start}: this kernel lacks CONFIG_UPROBE_EVENTS.")
        return TargetError(f"{start}: {error}.")
