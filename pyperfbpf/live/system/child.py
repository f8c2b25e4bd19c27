"""A Command's process: forked early, so that events are on it before its first instruction."""

from __future__ import annotations

import fcntl
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO, Any, NamedTuple

from pyperfbpf._native import ffi, lib
from pyperfbpf.errors import TargetError, printable
from pyperfbpf.live.system import inheritance, interrupts

Stream = int | IO[Any] | None

GRACE_SECONDS = 3

_P_PIDFD = 3  # which Python has only if its headers were recent


class Launch(NamedTuple):
    """How to start a program. An `env` of None stands for the environment that we would pass on."""

    argv: Sequence[str]
    env: Mapping[str, str] | None
    cwd: str | None
    streams: tuple[Stream, Stream, Stream]

    @property
    def environment(self) -> Mapping[str, str]:
        return inheritance.environment() if self.env is None else self.env


def find_program(command: Launch) -> str:
    name, folder = command.argv[0], os.path.abspath(command.cwd or ".")
    if not os.path.isdir(folder):
        raise TargetError(f"the command's folder, {printable(folder)}, does not exist.")
    if "/" in name:
        path = os.path.join(folder, name)
        try:
            os.stat(path)
        except PermissionError:
            raise TargetError(
                f"{printable(name)} is in, or links into, a folder that you may not enter."
            ) from None
        except (OSError, ValueError):
            pass
        if not os.path.isfile(path):
            raise TargetError(f"there is no such command: {printable(name)} is not a file.")
        if not os.access(path, os.X_OK):
            raise TargetError(
                f"{printable(name)} is not executable. Give it `chmod +x`, or name its interpreter."
            )
        return path.replace("/./", "/")
    folders = (os.path.join(folder, entry) for entry in os.get_exec_path(command.environment))
    for path in (
        os.path.join(each, name) for each in folders
    ):  # shutil.which would split a folder at a colon.
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    cure = f" For the file here, write ./{name}" if os.path.isfile(os.path.join(folder, name)) else ""
    cure = " Give each argument as an item of its own." if " " in name else cure
    raise TargetError(printable(f"there is no such command: `{name}` is not on PATH.{cure}"))


class Child:
    """A forked process that waits for `release` before it runs the command.

    `own_session` is for a command that may be left stopped. The kernel would send it SIGHUP as we exit, if it
    stayed in our session.
    """

    def __init__(self, command: Launch, *, own_session: bool = False) -> None:
        self._name = printable(command.argv[0])
        self.returncode: int | None = None
        #: It has exited, but someone else took its status.
        self.status_is_lost = False
        self._released = self._reaped = False
        path, variables = find_program(command), [f"{k}={v}" for k, v in command.environment.items()]
        with ExitStack() as theirs, ExitStack() as on_failure:
            on_failure.enter_context(inheritance.statuses_kept())
            self._channel, other_end = socket.socketpair()
            on_failure.enter_context(self._channel)
            with other_end:  # above the streams, in case one of ours is closed
                channel = fcntl.fcntl(other_end, fcntl.F_DUPFD_CLOEXEC, 3)
            theirs.callback(os.close, channel)
            kept = [*sorted({channel, *_inheritable()}), -1]
            streams: list[int] = []
            for stream in command.streams:
                streams.append(_descriptor(stream, streams, theirs))
            argv, envp = _strings(command.argv), _strings(variables)
            cwd = os.fsencode(command.cwd) if command.cwd else ffi.NULL
            ignored, limit = sum(1 << n - 1 for n in inheritance.ignored_signals), inheritance.open_files()
            self.pid: int = lib.ppb_spawn(
                os.fsencode(path), argv, envp, cwd, streams, channel, kept, own_session, ignored, limit
            )
            if self.pid < 0:
                raise TargetError(f"cannot start `{self._name}`: {os.strerror(-self.pid)}.")
            try:
                self.pidfd = open_pidfd(self.pid)
            except BaseException:
                self._kill()
                raise
            on_failure.callback(os.close, self.pidfd)
            self._owned = on_failure.pop_all()

    def release(self, escort: Callable[[], None] = lambda: None) -> None:
        """Lets it exec, and returns once it has. A tracer's `escort` sees it through any stops on the way."""
        if self._released:
            return
        self._released = True
        with self._channel as channel:
            with suppress(BrokenPipeError):
                channel.send(b"!", socket.MSG_NOSIGNAL)
            escort()
            if failure := channel.recv(4):
                reason = os.strerror(int.from_bytes(failure, sys.byteorder))
                raise TargetError(
                    f"cannot run `{self._name}`: {reason}. If it is a script, check its #! line."
                )

    def is_running(self) -> bool:
        """Before its release it is still a copy of us."""
        return self._released and not self.reap()

    def reap(self, timeout: float | None = 0) -> bool:
        """Whether it has exited, or does so in time."""
        if not self._reaped and is_readable(self.pidfd, timeout):
            self._take_status()
        return self._reaped

    @interrupts.held
    def terminate(self) -> None:
        if self.reap():
            return
        try:
            if self._released:
                lib.ppb_pidfd_signal(self.pidfd, signal.SIGTERM)
                lib.ppb_pidfd_signal(self.pidfd, signal.SIGCONT)
                self.reap(GRACE_SECONDS)
        finally:
            if not self.reap():
                lib.ppb_pidfd_signal(self.pidfd, signal.SIGKILL)
                self.reap(None)

    def close(self) -> None:
        self._owned.close()

    @interrupts.held
    def _take_status(self) -> None:
        """The program may wait for any child, as in a handler of SIGCHLD, and so have reaped this one."""
        self._reaped = True
        try:
            found = os.waitid(_P_PIDFD, self.pidfd, os.WEXITED)  # By now its pid could be another child's.
            assert found
            self.returncode = found.si_status if found.si_code == os.CLD_EXITED else -found.si_status
        except ChildProcessError:
            if (status := lib.ppb_pidfd_status(self.pidfd)) >= 0:
                self.returncode = os.waitstatus_to_exitcode(status)
            else:
                self.status_is_lost = True

    def _kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)


def open_pidfd(pid: int) -> int:
    if (fd := lib.ppb_pidfd_open(pid)) < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    return int(fd)


def is_readable(fd: int, timeout: float | None) -> bool:
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    return bool(poller.poll(None if timeout is None else 1000 * max(timeout, 0)))


def _descriptor(stream: Stream, earlier: Sequence[int], stack: ExitStack) -> int:
    """-1 leaves the stream as ours."""
    if stream is None:
        return -1
    if stream == subprocess.DEVNULL:
        return stack.enter_context(open(os.devnull, "r+b", buffering=0)).fileno()
    if stream == subprocess.STDOUT and len(earlier) == 2:
        return 1 if earlier[1] < 0 else earlier[1]
    try:
        fd = stream if isinstance(stream, int) else stream.fileno()
        os.fstat(fd)
    except (AttributeError, OSError, ValueError):
        raise TargetError(
            f"a command's stream is an open file or a descriptor, not {stream!r:.60}."
        ) from None
    return fd


def _inheritable() -> Iterator[int]:
    """Such as a shell's `<(...)` and make's job server. Nothing that Python opens is, unless asked."""
    for fd in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if fd > 2 and os.get_inheritable(fd):
                yield fd


def _strings(texts: Sequence[str]) -> list[Any]:
    return [*(ffi.new("char[]", os.fsencode(text)) for text in texts), ffi.NULL]
