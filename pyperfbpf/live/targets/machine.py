"""The targets whose events belong to CPUs: the whole system, or a cgroup."""

from __future__ import annotations

import os
from collections.abc import Iterable

from pyperfbpf.live.runtime.attach import Attacher
from pyperfbpf.live.system.subject import Subject
from pyperfbpf.live.targets.target import Target, Text, checked_text
from pyperfbpf.perf.cgroups import sampled_cgroup
from pyperfbpf.perf.cpus import not_online, parse_cpus


class Cgroup(Target):
    """Everything in a cgroup and below it. `path` is its folder, or its name as /proc/PID/cgroup has it."""

    def __init__(self, path: Text) -> None:
        self._path = checked_text(path, "a cgroup's path")

    def __repr__(self) -> str:
        return f"Cgroup({self._path!r})"

    def _subject(self) -> Subject:
        return Subject(whole_machine=True)

    def _attach(self, attacher: Attacher) -> None:
        folder = os.open(sampled_cgroup(self._path), os.O_RDONLY | os.O_DIRECTORY)
        attacher.stack.callback(os.close, folder)
        with attacher.then_enable():
            attacher.open_cpus(attacher.cpus, folder)


class System(Target):
    """Everything on some CPUs, given as numbers or as in "0-3,8"; by default on all that are online."""

    def __init__(self, cpus: Iterable[int] | str | int | None = None) -> None:
        if isinstance(cpus, Iterable) and not isinstance(cpus, str):
            cpus = ",".join(map(str, cpus))
        self._cpus = None if cpus is None else parse_cpus(str(cpus))

    def __repr__(self) -> str:
        return f"System({self._cpus or ''})"

    def _subject(self) -> Subject:
        return Subject(whole_machine=True)

    def _attach(self, attacher: Attacher) -> None:
        if offline := {*(self._cpus or ())} - {*attacher.cpus}:
            raise not_online(min(offline))
        with attacher.then_enable():
            attacher.open_cpus(self._cpus or attacher.cpus)
