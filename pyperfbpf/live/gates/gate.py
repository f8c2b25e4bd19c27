"""Gates: a Profiler that has one samples only while it is open."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING

from pyperfbpf.bpf.maps import Map
from pyperfbpf.bpf.object import BpfObject
from pyperfbpf.errors import UsageError
from pyperfbpf.live.gates.flags import CLOSED, SCOPES, Flags, Hold
from pyperfbpf.live.gates.sites import between_sites, inside_sites
from pyperfbpf.live.gates.tasks import TaskFlags
from pyperfbpf.live.system import interrupts, probes
from pyperfbpf.live.system.forks import here_only
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.live.system.uprobes import Uprobes
from pyperfbpf.privileges import explains_shortage

_MAPS = ("ppb_gate_state", "ppb_gate_slots", "ppb_gate_tasks", "ppb_gate_cpus")


class _BoundEarly(property):
    """A method that is chosen when it is looked up, which for `__exit__` is as a `with` block begins.

    So a generator that leaves its block in another thread still ends the hold that it began. ExitStack calls
    the method through the class, which is why this can be called too.
    """

    def __call__(self, gate: Gate, *error: object) -> None:
        self.__get__(gate)(*error)


class Gate:
    """Lets samples through while it is open: for one thread, one asyncio task, one CPU, or all.

    It starts closed. `with gate:` opens it, and so does `ppb_gate_open()` in a BPF object loaded with
    `maps=gate.maps`. A gate for a "task" follows `contextvars`, as `pb.label` does, and only `with` opens it.
    Openings nest. What it turns away is counted in `Stats.gated`.
    """

    @interrupts.held
    @explains_shortage
    def __init__(self, scope: str = "thread") -> None:
        if not isinstance(scope, str) or scope.strip().lower() not in (*SCOPES, "task"):
            raise UsageError(f"a gate's scope is 'task', 'thread', 'cpu' or 'all', not {scope!r}.")
        self._scope = scope.strip().lower()
        self._functions: tuple[str, ...] = ()
        self._binary: str | None = None
        self._bpf = BpfObject(probes.OBJECTS / "gate.bpf.o")
        self._release = weakref.finalize(self, self._bpf.close)
        self._release.atexit = False
        flags = TaskFlags(self._bpf) if self._scope == "task" else Flags(self._bpf, self._scope)
        self._flags: Flags | TaskFlags | None = flags
        self._task_id = flags.id if isinstance(flags, TaskFlags) else 0
        self._uprobes = Uprobes()
        self._lock = threading.Lock()
        self._users = 0
        self._forks = contextlib.ExitStack()

    @classmethod
    def inside(cls, function: str, binary: str | os.PathLike[str] | None = None) -> Gate:
        """Open for a thread while it is in `function` (a name or a glob), or in anything that it calls.

        The function is sought in the target's program and libraries, or in `binary`.
        """
        return cls._of_functions((function,), binary)

    @classmethod
    def between(cls, start: str, stop: str, binary: str | os.PathLike[str] | None = None) -> Gate:
        """Opened for a thread when it enters the function `start`, and closed when it enters `stop`."""
        return cls._of_functions((start, stop), binary)

    @classmethod
    def _of_functions(cls, functions: tuple[str, ...], binary: str | os.PathLike[str] | None) -> Gate:
        for function in functions:
            if not isinstance(function, str) or not function.strip():
                raise UsageError(f"a gate takes the name of a function in native code, not {function!r}.")
        if binary is not None and not isinstance(binary, str | os.PathLike):
            raise UsageError(f"binary= takes the path or name of a program or library, not {binary!r}.")
        gate = cls()
        gate._functions = tuple(function.strip() for function in functions)
        gate._binary = None if binary is None else os.fspath(binary)
        return gate

    def __enter__(self) -> Gate:
        if not self._flags:
            raise UsageError(CLOSED)
        if self._scope == "cpu":
            raise UsageError(
                "`with` cannot open a gate for a CPU, because the thread may move to another. "
                "Use scope='thread', or call ppb_gate_open() from a BPF program."
            )
        self._flags.enter()
        return self

    if TYPE_CHECKING:

        def __exit__(self, *error: object) -> None: ...

    else:
        __exit__ = _BoundEarly(lambda gate: (gate._flags.hold if gate._flags else Hold()).leave)

    @property
    def maps(self) -> Mapping[str, Map]:
        """For `BpfObject(..., maps=gate.maps)`."""
        if self._task_id:
            raise UsageError("a BPF program cannot open or test a gate for a task. Use scope='thread'.")
        return self._maps

    @property
    def _maps(self) -> Mapping[str, Map]:
        if not self._flags:
            raise UsageError(CLOSED)
        return MappingProxyType({name: self._bpf.maps[name] for name in _MAPS})

    def close(self) -> None:
        """Releases the gate's maps and programs, as garbage collection would."""
        with self._lock:
            if self._flags:
                self._flags.close()
            self._flags = None
            self._release()

    def __repr__(self) -> str:
        if not self._functions:
            return f"Gate({self._scope!r})"
        arguments = [*map(repr, self._functions), *([f"binary={self._binary!r}"] if self._binary else [])]
        return f"Gate.{'inside' if len(self._functions) == 1 else 'between'}({', '.join(arguments)})"

    @contextlib.contextmanager
    def _attach(self, subject: Subject) -> Iterator[None]:
        """Probes the gate's functions, if it has any, for one Profiler."""
        if not self._flags:
            raise UsageError(CLOSED)
        if not self._functions:
            yield
            return
        if len(self._functions) == 1:
            sites = inside_sites(self._functions[0], self._binary, subject)
        else:
            sites = between_sites(self._functions[0], self._functions[1], self._binary, subject)
        programs = {site.program: self._bpf.programs[site.program].fileno() for site in sites}
        with self._in_use(), self._uprobes.attach(sites, programs):
            yield

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._forks.enter_context(self._bpf.programs["ppb_gate_fork"].attach())
            self._users += 1
        with contextlib.ExitStack() as stack:
            stack.callback(here_only(self._drop_user))
            yield

    def _drop_user(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._forks.close()
                if isinstance(self._flags, Flags):
                    self._flags.forget_probes()
