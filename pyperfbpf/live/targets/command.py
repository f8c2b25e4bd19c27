"""The target that is a program for us to start."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence

from pyperfbpf.errors import TargetError
from pyperfbpf.live.runtime.attach import Attacher
from pyperfbpf.live.system.child import Launch, Stream, find_program
from pyperfbpf.live.system.subject import Part, Subject
from pyperfbpf.live.targets.running import attach_parts
from pyperfbpf.live.targets.target import Target, Text, checked_text


class Command(Target):
    """A program to start, sampled from its exec on, with every thread and child.

    The arguments are those of `subprocess.Popen`. A stream is a file, a descriptor, `subprocess.DEVNULL` or,
    for stderr, `subprocess.STDOUT`; by default the command has ours.
    """

    def __init__(
        self,
        argv: Sequence[Text],
        env: Mapping[str, str] | None = None,
        cwd: Text | None = None,
        stdin: Stream = None,
        stdout: Stream = None,
        stderr: Stream = None,
    ) -> None:
        if isinstance(argv, str | bytes | os.PathLike) or not isinstance(argv, Iterable):
            raise TargetError(f"a command is a list, such as ['ls', '-l'], not {argv!r:.60}.")
        self._argv = [checked_text(argument, "an argument") for argument in argv]
        if not self._argv:
            raise TargetError("the command is empty. Name a program to run.")
        if not isinstance(env, Mapping | None):
            raise TargetError(f"env is a dict of names and values, not {type(env).__name__}.")
        self._env = env and {
            checked_text(k, "a name in env"): checked_text(v, f"env[{k!r}]") for k, v in env.items()
        }
        if any("=" in name for name in self._env or ()):
            raise TargetError("a name in env cannot hold `=`.")
        self._cwd = None if cwd is None else checked_text(cwd, "cwd")
        self._streams = (stdin, stdout, stderr)
        if subprocess.PIPE in self._streams:
            raise TargetError(
                "nobody could read a subprocess.PIPE here. Pass a file, or one end of os.pipe()."
            )

    def __repr__(self) -> str:
        return f"Command({self._argv!r})"

    def _subject(self) -> Subject:
        launch = Launch(self._argv, self._env, self._cwd, self._streams)
        find_program(launch)
        return Subject(launch=launch)

    def _attach(self, attacher: Attacher) -> None:
        child = attacher.subject.child
        assert child
        if any(sampler.plan.source.in_one_program for sampler in attacher.samplers):
            # It is being held just past its exec, so it is a running process.
            attach_parts(attacher, [Part(child.pid)])
            return
        attacher.stand_in()
        if not attacher.open_command(child.pid):
            raise TargetError("the command was killed before it began.")
        attacher.drain.end_with([child.pidfd])
