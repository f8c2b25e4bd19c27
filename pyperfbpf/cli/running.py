"""Running a Profiler to its end from the command line."""

from __future__ import annotations

import contextlib
import signal
import time
from collections.abc import Iterator

import pyperfbpf as pb
from pyperfbpf.errors import notice
from pyperfbpf.live.system import inheritance

#: Seconds between looks at the clock and at signals.
TICK = 0.05


class Interruption:
    """True once Ctrl-C, SIGTERM or SIGHUP has asked for an orderly end."""

    def __init__(self) -> None:
        self._since: float | None = None

    def __bool__(self) -> bool:
        return self._since is not None

    def handle(self, number: int, _frame: object) -> None:
        # sudo and timeout deliver one signal twice, so only a later Ctrl-C means "now".
        if self._since is None:
            self._since = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > 1:
            raise KeyboardInterrupt


@contextlib.contextmanager
def interruptible() -> Iterator[Interruption]:
    interruption = Interruption()
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                stack.enter_context(inheritance.handling(number, interruption.handle))
        yield interruption


def is_cut_short(profiler: pb.Profiler, limit: int | None) -> bool:
    """Whether it is we who end a Command: because it would outlive the run, or has given enough samples."""
    return not profiler.wait(0) or (limit is not None and (profiler.stats.kept or 0) >= limit)


def exit_status(returncode: int | None, *, cut_short: bool) -> int:
    """The command's own, as a shell gives it. Dying of our signal because sampling has ended is no failure."""
    if returncode is None or (cut_short and returncode in (-signal.SIGTERM, -signal.SIGKILL)):
        return 0
    if returncode < 0 and -returncode not in (signal.SIGINT, signal.SIGTERM, signal.SIGPIPE):
        notice(f"the command was killed by signal {-returncode} ({signal.strsignal(-returncode)})")
    return returncode if returncode >= 0 else 128 - returncode
