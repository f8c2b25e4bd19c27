"""The targets that are already running: a process, or one of its threads."""

from __future__ import annotations

import operator
import os
import threading
from typing import SupportsIndex

from pyperfbpf.errors import TargetError
from pyperfbpf.live.system import threads
from pyperfbpf.live.system.subject import Part
from pyperfbpf.live.targets.running import Running

_MAX_ID = (1 << 31) - 1


class Process(Running):
    """A running process, by default this one: every thread, present and future, and its later children.

    With `children`, it also takes in the children that it already has, and theirs.
    """

    def __init__(self, pid: int | None = None, *, children: bool = False) -> None:
        self._pid = None if pid is None else _id(pid, "process")
        if not isinstance(children, bool):
            raise TargetError(f"children is True or False, not {children!r:.60}.")
        self._children = children

    def __repr__(self) -> str:
        arguments = (self._pid and str(self._pid), self._children and "children=True")
        return f"Process({', '.join(text for text in arguments if text)})"

    def _parts(self) -> list[Part]:
        pid = self._pid or os.getpid()
        if (owner := threads.process_of(pid, "process")) != pid:
            raise TargetError(f"{pid} is a thread of process {owner}. Sample that process, or Thread({pid}).")
        if self._children:
            threads.require_children()
        return [Part(pid, children=self._children)]


class Thread(Running):
    """One running thread, by its `native_id`; by default the one that makes this."""

    def __init__(self, tid: int | None = None) -> None:
        self._tid = threading.get_native_id() if tid is None else _id(tid, "thread")

    def __repr__(self) -> str:
        return f"Thread({self._tid})"

    def _parts(self) -> list[Part]:
        return [Part(threads.process_of(self._tid, "thread"), self._tid)]


def _id(value: object, kind: str) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, SupportsIndex)
        or not 0 < operator.index(value) <= _MAX_ID
    ):
        raise TargetError(f"a {kind}'s id is a positive int, not {value!r:.60}.")
    return operator.index(value)
