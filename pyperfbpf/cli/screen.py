"""The whole terminal, for a command that redraws it and reads single keys."""

from __future__ import annotations

import os
import select
import shutil
import subprocess
import sys
import tempfile
import termios
import tty
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import IO, Any

from rich.console import Console, ConsoleDimensions, Group
from rich.text import Text

_CONTROL_CHARACTERS = 6  # their position in what tcgetattr gives


def can_take_screen() -> bool:
    return bool(sys.stdout and sys.stdout.isatty()) and not Console().is_dumb_terminal


class Screen:
    """Between `enter` and `leave` the terminal shows only what we draw, and afterwards all that it showed before.

    A command that runs meanwhile is given `streams`. It gets none of our keys, and what it would have written to
    the terminal is shown by `close`. So are our own warnings.
    """

    def __init__(self) -> None:
        self._console = Console(highlight=False)
        self._stack = ExitStack()
        self._drawn_at: ConsoleDimensions | None = None
        self._has_keys = os.isatty(0)
        self._warnings: list[warnings.WarningMessage] = []
        self._held = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        self.streams: tuple[int | None, IO[bytes], IO[bytes] | None] = (
            subprocess.DEVNULL if self._has_keys else None,
            self._held,
            self._held if os.isatty(2) else None,
        )

    @property
    def height(self) -> int:
        return self._console.height

    def enter(self) -> None:
        self._warnings = self._stack.enter_context(warnings.catch_warnings(record=True))
        if self._has_keys:
            self._stack.callback(_set_modes, termios.tcgetattr(0))
            tty.setcbreak(0, termios.TCSANOW)
            modes = termios.tcgetattr(0)
            modes[_CONTROL_CHARACTERS][termios.VSUSP] = b"\0"  # Ctrl-Z would leave the shell on our screen.
            _set_modes(modes)
        self._stack.enter_context(self._console.screen())

    def leave(self) -> None:
        with suppress(OSError):  # The terminal may have hung up.
            self._stack.close()

    def close(self) -> None:
        self.leave()
        with self._held, suppress(OSError):
            self._held.seek(0)
            shutil.copyfileobj(self._held, sys.stdout.buffer)
            sys.stdout.flush()
        for held in self._warnings:
            warnings.showwarning(held.message, held.category, held.filename, held.lineno)

    def keys(self) -> str:
        """What has been typed since the last call, in lower case, without waiting."""
        if not self._has_keys or not select.select([0], [], [], 0)[0]:
            return ""
        typed = os.read(0, 256).decode(errors="ignore").lower()
        return "" if "\x1b" in typed else typed  # The letters in the code of a function key are not keys.

    def is_stale(self) -> bool:
        """Whether nothing has been drawn since the terminal got its present size."""
        return self._console.size != self._drawn_at

    def draw(self, lines: Sequence[str], footer: str) -> None:
        """Lines are cut at the terminal's edge. They may have styles, so outside text must be `printable` by now."""
        self._drawn_at = size = self._console.size
        body = [*lines, *[""] * size.height][: size.height - 1]
        texts = [Text.from_ansi(line, no_wrap=True, overflow="ellipsis") for line in body]
        texts.append(Text(footer.ljust(size.width), "reverse", no_wrap=True, overflow="crop"))
        self._console.update_screen(Group(*texts))


def _set_modes(modes: list[Any]) -> None:
    with suppress(termios.error):  # The terminal may have hung up.
        termios.tcsetattr(0, termios.TCSANOW, modes)
