"""The target that is every process with a given name, now or later."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
import select
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from pyperfbpf.errors import UsageError, printable
from pyperfbpf.live.runtime.attach import Attacher, is_crowd
from pyperfbpf.live.system import own_threads, threads
from pyperfbpf.live.system.connector import Change, Connector
from pyperfbpf.live.system.forks import here_only
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.live.targets.target import Target

_NAME_SIZE = 15  # the kernel keeps no more of a name
_PF_FORKNOEXEC = 0x40


class Named(Target):
    """Every process whose name matches `glob` (`*`, `?`, `[...]`), now or later, except the caller's own.

    The name is the one that `ps -o comm` shows. One that the kernel has cut short also matches in full.
    """

    def __init__(self, glob: str) -> None:
        if not isinstance(glob, str) or not glob.strip():
            raise UsageError(f"Named takes a process name or a glob such as 'worker*', not {glob!r}.")
        if glob.startswith(("/", "./", "../")):
            name = printable(os.path.basename(glob))
            raise UsageError(f"a process is named after its file, without the folder. Try `{name}`.")
        self._glob = glob
        self._pattern = re.compile(fnmatch.translate(glob))

    def __repr__(self) -> str:
        return f"Named({self._glob!r})"

    def _subject(self) -> Subject:
        return Subject(contested=True)

    def _is_crowded(self, subject: Subject) -> bool:
        named = (pid for pid in threads.processes() if _birth_if_named(self._pattern, pid) is not None)
        return is_crowd(sum(map(threads.thread_count, named)))

    def _attach(self, attacher: Attacher) -> None:
        def found(pid: int) -> None:
            attacher.open_processes({pid}, children=False)

        with attacher.then_enable():
            attacher.stand_in()
            attacher.stack.enter_context(self._follow(found, attacher.close_process))

    @contextlib.contextmanager
    def _follow(self, found: Callable[[int], None], gone: Callable[[int], None]) -> Iterator[None]:
        """Reports the processes that exist before it returns, and the rest from a thread of its own.

        A callback's exception does not stop the following. The first is raised at the end.
        """
        follower = _Follower(self._pattern, found, gone)
        with contextlib.ExitStack() as stack:
            connector = stack.enter_context(contextlib.closing(Connector()))
            follower.scan()
            if not follower.errors:
                done = os.eventfd(0)
                stack.callback(os.close, done)
                stack.enter_context(own_threads.nursery())
                thread = own_threads.start("ppb-named", lambda: follower.run(connector, done))
                stack.callback(here_only(lambda: own_threads.join(thread)))
                stack.callback(here_only(lambda: os.eventfd_write(done, 1)))
                yield
        if follower.errors:
            raise follower.errors[0]


class _Followed(NamedTuple):
    born: int  # tells it from a later process with the same id
    since: int


class _Follower:
    """A change only says where to look: /proc decides, so late and lost messages do no lasting harm."""

    def __init__(
        self, pattern: re.Pattern[str], found: Callable[[int], None], gone: Callable[[int], None]
    ) -> None:
        self._pattern, self._found, self._gone = pattern, found, gone
        self._followed: dict[int, _Followed] = {}
        self.errors: list[Exception] = []

    def run(self, connector: Connector, done: int) -> None:
        poll = select.poll()
        poll.register(connector, select.POLLIN)
        poll.register(done, select.POLLIN)
        finished = select.poll()
        finished.register(done, select.POLLIN)
        try:
            while poll.poll() and not finished.poll(0):
                for change in connector.changes():
                    self._apply(change)
                    if finished.poll(0):  # on a busy machine the changes may never run out
                        return
        except Exception as error:
            self.errors.append(error)

    def scan(self) -> None:
        for pid in {*self._followed, *threads.processes()}:
            self._review(pid)

    def _apply(self, change: Change) -> None:
        known = self._followed.get(change.pid)
        if change.kind == "overflow":
            self.scan()
        elif known or change.kind != "exit":
            new_image = known is not None and change.kind == "exec" and change.time > known.since
            # An exec shows its name in /proc before it is reported. Taken up then, the process would be dropped
            # and taken up again at the report, and lose the samples in between.
            self._review(change.pid, new_image, unless_executed=change.kind == "fork" and not known)

    def _review(self, pid: int, new_image: bool = False, *, unless_executed: bool = False) -> None:
        now = time.monotonic_ns()
        born = _birth_if_named(self._pattern, pid, unless_executed)
        known = self._followed.get(pid)
        if known and (new_image or known.born != born):
            del self._followed[pid]
            self._tell(self._gone, pid)
        if born is not None and pid not in self._followed:
            self._followed[pid] = _Followed(born, now)
            self._tell(self._found, pid)

    def _tell(self, callback: Callable[[int], None], pid: int) -> None:
        try:
            callback(pid)
        except Exception as error:
            self.errors = self.errors or [error]


def _birth_if_named(pattern: re.Pattern[str], pid: int, unless_executed: bool = False) -> int | None:
    try:
        head, _, tail = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")
        names = _names(pid, head.partition(b" (")[2])
        if pid == os.getpid() or not any(pattern.match(os.fsdecode(name)) for name in names):
            return None
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    fields = tail.split()
    state, flags, count, born = fields[0], int(fields[6]), int(fields[17]), int(fields[19])
    if unless_executed and not flags & _PF_FORKNOEXEC:
        return None
    return None if state in b"ZX" and count <= 1 else born  # the first thread may exit before the rest


def _names(pid: int, short: bytes) -> Iterator[bytes]:
    yield short
    if len(short) == _NAME_SIZE:  # the whole is in the command line: first, or after a script's interpreter
        tid = next(threads.living_threads(pid), pid)
        for word in Path(f"/proc/{tid}/cmdline").read_bytes().split(b"\0")[:3]:
            if (name := os.path.basename(word)).startswith(short):
                yield name
