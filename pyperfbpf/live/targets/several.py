"""The target that is a list of processes and threads."""

from __future__ import annotations

from collections.abc import Sequence

from pyperfbpf.errors import TargetError
from pyperfbpf.live.system.subject import Part
from pyperfbpf.live.targets.running import Running
from pyperfbpf.live.targets.target import Target


class _Several(Running):
    """What a list of Processes and Threads stands for."""

    def __init__(self, members: Sequence[Running]) -> None:
        self._members = list(members)

    def __repr__(self) -> str:
        return repr(self._members)

    def _parts(self) -> Sequence[Part]:
        return [part for member in self._members for part in member._parts()]


def check_target(given: object) -> Target:
    """Takes what the user passed as a target."""
    if isinstance(given, Target):
        return given
    if not isinstance(given, list | tuple):
        raise TargetError(
            "a target is a pb.Command(argv), Process(pid), Thread, Cgroup, System or Named, or a list of Processes "
            f"and Threads, not {given!r:.60}."
        )
    if not given:
        raise TargetError("the list of targets is empty. Give it a pb.Process(pid) or a pb.Thread(tid).")
    for member in given:
        if not isinstance(member, Running):
            cure = (
                " To run a program, pass pb.Command(argv) as the target." if isinstance(member, str) else ""
            )
            raise TargetError(
                f"a list of targets holds only pb.Process(pid) and pb.Thread(tid), not {member!r:.60}.{cure}"
            )
    return _Several(given)
