"""Where a target's code is: for symbols in filters, gates and watchpoints."""

from __future__ import annotations

import fnmatch
import os
import shutil
from functools import cached_property

from pyperfbpf.errors import TargetError, printable, suggest
from pyperfbpf.live.child import Child, environment, find_program
from pyperfbpf.live.targets import Command, Process, Target, Thread
from pyperfbpf.live.threads import process_of
from pyperfbpf.symbols.history.mappings import plain_path
from pyperfbpf.symbols.search.linking import program_files
from pyperfbpf.symbols.search.lookup import process_files


class Place:
    """`pid` is None for a target of many processes, and for a Command until it has a `child`."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.child: Child | None = None
        self.pid: int | None = None
        if isinstance(target, Command):
            find_program(target)
        elif isinstance(target, Thread):
            self.pid = process_of(target._tid, "thread")
        elif isinstance(target, Process):
            self.pid = target._pid or os.getpid()
            if (owner := process_of(self.pid, "process")) != self.pid:
                raise TargetError(
                    f"{self.pid} is a thread of process {owner}. Sample that process, or Thread({self.pid})."
                )

    def files(self, name: str | None = None) -> list[str]:
        """The program and then its libraries; or those with a name such as "libc" or "c"; or else that file."""
        own = list(dict.fromkeys([*self._linked, *self._loaded()]))
        if name is None:
            return own
        globs = (name, f"{name}.so*", f"lib{name}.so*")
        if named := [f for f in own if any(fnmatch.fnmatchcase(file_name(f), glob) for glob in globs)]:
            return named
        if path := name if os.path.isfile(name) else shutil.which(name):
            return [os.path.abspath(path)]
        hint = suggest(name, map(file_name, own)) or " If it is loaded later, give its path."
        raise TargetError(f"`{printable(name)}` is neither a file nor one of the target's libraries.{hint}")

    def _loaded(self) -> list[str]:
        if self.pid is None or (self.child and not self.child.is_running()):
            return []
        return process_files(self.pid)

    @cached_property
    def _linked(self) -> list[str]:
        if not isinstance(self.target, Command):
            return []
        return program_files(find_program(self.target), environment(self.target))


def file_name(path: str) -> str:
    """A running process's files may be reached through links in /proc."""
    linked = path.startswith("/proc/") and os.path.islink(path)
    return os.path.basename(plain_path(os.readlink(path)) if linked else path)
