"""The targets that are already running: a process, or one of its threads."""

from __future__ import annotations

import operator
import os
import threading
from typing import SupportsIndex

from pyperfbpf.errors import TargetError, notice
from pyperfbpf.live.runtime.attach import Attacher, is_crowd
from pyperfbpf.live.system import threads
from pyperfbpf.live.system.child import open_pidfd
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.live.targets.target import Target

_MAX_ID = (1 << 31) - 1
_COST_OF_COPIES = {
    "hardware": "The copies compete for the PMU, so samples may be missed, and no count shows it.",
    "breakpoint": "Each copy takes one of the thread's few debug registers.",
}


class Process(Target):
    """A running process, by default this one: every thread, present and future, and its later children."""

    def __init__(self, pid: int | None = None) -> None:
        self._pid = None if pid is None else _id(pid, "process")

    def __repr__(self) -> str:
        return f"Process({self._pid or ''})"

    def _subject(self) -> Subject:
        pid = self._pid or os.getpid()
        if (owner := threads.process_of(pid, "process")) != pid:
            raise TargetError(f"{pid} is a thread of process {owner}. Sample that process, or Thread({pid}).")
        return Subject(pid)

    def _is_crowded(self, subject: Subject) -> bool:
        return is_crowd(threads.thread_count(subject.pid or 0))

    def _attach(self, attacher: Attacher) -> None:
        attach_process(attacher)


class Thread(Target):
    """One running thread, by its `native_id`; by default the one that makes this."""

    def __init__(self, tid: int | None = None) -> None:
        self._tid = threading.get_native_id() if tid is None else _id(tid, "thread")

    def __repr__(self) -> str:
        return f"Thread({self._tid})"

    def _subject(self) -> Subject:
        return Subject(threads.process_of(self._tid, "thread"), self._tid)

    def _is_crowded(self, subject: Subject) -> bool:
        return is_crowd(threads.thread_count(subject.pid or 0))

    def _attach(self, attacher: Attacher) -> None:
        pid, tid = attacher.subject.pid or 0, self._tid
        with attacher.then_enable():
            attacher.stand_in()
            if not attacher.open_thread(pid, tid):
                raise _gone("thread", tid)
            try:
                attacher.drain.end_on_hangup(attacher.sideband.open_sentinel(pid, tid))
            except ProcessLookupError:
                raise _gone("thread", tid) from None


def attach_process(attacher: Attacher) -> None:
    pid = attacher.subject.pid or 0
    try:
        pidfd = open_pidfd(pid)
    except ProcessLookupError:
        raise _gone("process", pid) from None
    attacher.stack.callback(os.close, pidfd)
    with attacher.then_enable():
        attacher.stand_in()
        if not attacher.open_process(pid, children=True):
            raise _gone("process", pid)
        attacher.drain.end_on_exit(pidfd)
    for sampler in attacher.on_tasks if attacher.contested else ():
        if cost := _COST_OF_COPIES.get(sampler.plan.event.kind):
            notice(
                f"process {pid} started threads as we attached, so some may carry the event twice or more. "
                f"{cost} To avoid that, start it as a Command, or sample its cgroup."
            )


def _gone(kind: str, number: int) -> TargetError:
    return TargetError(f"{kind} {number} has exited.")


def _id(value: object, kind: str) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, SupportsIndex)
        or not 0 < operator.index(value) <= _MAX_ID
    ):
        raise TargetError(f"a {kind}'s id is a positive int, not {value!r:.60}.")
    return operator.index(value)
