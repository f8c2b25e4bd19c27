"""Exceptions and notices. Every message names the cause and, where there is one, the cure."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable


class Error(Exception):
    """The base of every error that pyperfbpf raises."""


class UsageError(Error, ValueError):
    """An argument makes no sense, or an object is used after it was closed."""


class UnknownName(Error, KeyError):
    """A column, map, program or constant does not exist."""

    def __str__(self) -> str:
        return str(self.args[0])


class FilterError(Error):
    """A filter is wrong. `position` is the index, in its text, of the character to blame."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.position = position


class EventError(Error):
    """An event is unknown, or cannot be sampled as asked."""


class TargetError(Error):
    """A command, process, thread, cgroup or CPU cannot be sampled."""


class PrivilegeError(Error):
    """A capability, a sysctl or a resource limit is in the way."""


class UnsupportedError(Error):
    """This kernel or CPU lacks a feature."""


class BpfError(Error):
    """libbpf or the kernel refused a BPF object. `log` is the verifier's whole log, if it ran."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class FormatError(Error):
    """A file is not what it should be."""


class Notice(UserWarning):
    """A warning that the work goes on, but not quite as it was asked for."""


def notice(message: str) -> None:
    """Issues a Notice that points at the user's own line, so that their warning filters apply to it."""
    frame, level, inner = sys._getframe(), 1, (__package__, "contextlib", "functools")
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in inner:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, Notice, stacklevel=level)


def suggest(name: str, known: Iterable[str]) -> str:
    """Returns " Did you mean ...?" with the known names nearest to `name`, or "" if none is near."""
    import difflib

    near = difflib.get_close_matches(name, list(known), n=3)
    return f" Did you mean {' or '.join(f'`{printable(n)}`' for n in near)}?" if near else ""


def printable(text: str) -> str:
    """Escapes control characters and undecodable bytes, so that outside text cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else _escape(c) for c in text)


def _escape(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # a byte that os.fsdecode could not decode
        return f"\\x{ord(character) - 0xDC00:02x}"
    return ascii(character)[1:-1]
