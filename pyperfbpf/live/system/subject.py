"""What a target turns out to be: its process, if it has just one, and the files that hold its code."""

from __future__ import annotations

import fnmatch
import os
import shutil
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from pyperfbpf.caching import cached_property
from pyperfbpf.errors import TargetError, printable, suggest
from pyperfbpf.live.system import threads
from pyperfbpf.live.system.child import Child, Launch, find_program
from pyperfbpf.symbols.history.mappings import plain_path
from pyperfbpf.symbols.search.linking import program_files
from pyperfbpf.symbols.search.lookup import process_files


class Part(NamedTuple):
    """A running process, or only one of its threads."""

    pid: int
    tid: int | None = None
    #: The children that the process already has are taken in too, and theirs.
    children: bool = False


@dataclass
class Subject:
    """All that filters, gates, sources and plans know of a target, so that none of them depends on its class."""

    #: None for a target of many processes, and for a command until it has a `child`.
    pid: int | None = None
    #: What the user named, if the target is already running.
    parts: tuple[Part, ...] = ()
    #: It is a few threads that were named one by one, which have their own events even in a crowd.
    few_threads: bool = False
    #: Set if the target is a command that we start.
    launch: Launch | None = None
    child: Child | None = None
    #: Its events belong to CPUs, and not to threads.
    whole_machine: bool = False
    #: Its threads may be born at any time while we attach.
    contested: bool = False
    #: It gets events on whole CPUs and none on its threads, as when it has very many. This is settled at the start.
    crowded: bool = False

    def processes(self) -> list[int]:
        """Those that the parts take in now. A command has one once it runs, and other targets have none."""
        if self.child:
            return [self.child.pid] if self.child.is_running() else []
        families = (threads.family_of(part.pid) if part.children else [part.pid] for part in self.parts)
        return list(dict.fromkeys(pid for family in families for pid in family))

    def includes_caller(self) -> bool:
        """Whether the target cannot end before the calling thread does."""
        return any(p.pid == os.getpid() and p.tid in (None, threading.get_native_id()) for p in self.parts)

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
        """A file that several processes have is listed once, though each may reach it by a path of its own."""
        found: dict[tuple[int, int], str] = {}
        for path in (path for pid in self.processes() for path in process_files(pid)):
            with suppress(OSError):
                status = os.stat(path)
                found.setdefault((status.st_dev, status.st_ino), path)
        return list(found.values())

    @cached_property
    def _linked(self) -> list[str]:
        return program_files(find_program(self.launch), self.launch.environment) if self.launch else []


def file_name(path: str) -> str:
    """A running process's files may be reached through links in /proc."""
    linked = path.startswith("/proc/") and os.path.islink(path)
    return os.path.basename(plain_path(os.readlink(path)) if linked else path)
