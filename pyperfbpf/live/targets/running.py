"""What the targets that are already running have in common: each is one or more processes and threads."""

from __future__ import annotations

import os
from collections.abc import Sequence

from pyperfbpf.errors import TargetError, notice
from pyperfbpf.live.runtime.attach import Attacher, is_crowd
from pyperfbpf.live.system import threads
from pyperfbpf.live.system.child import open_pidfd
from pyperfbpf.live.system.descriptors import make_room
from pyperfbpf.live.system.subject import Part, Subject
from pyperfbpf.live.targets.target import Target

_COST_OF_COPIES = {
    "hardware": "The copies compete for the PMU, so samples may be missed, and no count shows it.",
    "breakpoint": "Each copy takes one of the thread's few debug registers.",
}


class Running(Target):
    """A target that we attach to. It ends when all of its parts have exited."""

    def _parts(self) -> Sequence[Part]:
        """Finds what the description stands for now, or raises a TargetError."""
        raise NotImplementedError

    def _subject(self) -> Subject:
        parts = tuple(dict.fromkeys(self._parts()))
        pids = {part.pid for part in parts}
        is_one_process = len(pids) == 1 and not any(part.children for part in parts)
        few_threads = all(part.tid for part in parts) and not is_crowd(len(parts))
        return Subject(min(pids) if is_one_process else None, parts, few_threads=few_threads)

    def _is_crowded(self, subject: Subject) -> bool:
        return is_crowd(sum(map(threads.thread_count, subject.processes())))

    def _attach(self, attacher: Attacher) -> None:
        attach_parts(attacher, attacher.subject.parts)


def attach_parts(attacher: Attacher, parts: Sequence[Part]) -> None:
    """A thread that several parts take in is sampled once."""
    processes = [part for part in parts if part.tid is None]
    make_room(len(parts))
    pidfds = [_open_living(attacher, part) for part in processes]
    with attacher.then_enable():
        attacher.stand_in()
        whole: set[int] = set()
        if processes:
            parents = {part.pid for part in processes if part.children}
            whole = attacher.open_processes({part.pid for part in processes}, parents, children=True)
            if not whole:
                raise _gone(processes[0])
        sentinels = [_open_thread(attacher, part, part.tid, part.pid in whole) for part in parts if part.tid]
        attacher.drain.end_with(pidfds, sentinels)
    for sampler in attacher.on_tasks if attacher.contested else ():
        if cost := _COST_OF_COPIES.get(sampler.plan.event.kind):
            who = f"process {attacher.subject.pid}" if attacher.subject.pid else "the target"
            notice(
                f"{who} started threads as we attached, so some may carry the event twice or more. "
                f"{cost} To avoid that, start it as a Command, or sample its cgroup."
            )


def _open_living(attacher: Attacher, part: Part) -> int:
    """Gives the process's pidfd."""
    try:
        pidfd = open_pidfd(part.pid)
    except ProcessLookupError:
        raise _gone(part) from None
    attacher.stack.callback(os.close, pidfd)
    if not any(threads.living_threads(part.pid)):
        raise _gone(part)
    return pidfd


def _open_thread(attacher: Attacher, part: Part, tid: int, is_sampled: bool) -> int:
    """Gives an event that hangs up when the thread exits."""
    if not is_sampled and not attacher.open_thread(part.pid, tid):
        raise _gone(part)
    try:
        return attacher.sideband.open_sentinel(part.pid, tid)
    except ProcessLookupError:
        raise _gone(part) from None


def _gone(part: Part) -> TargetError:
    return TargetError(f"thread {part.tid} has exited." if part.tid else f"process {part.pid} has exited.")
