"""The interface that every kind of target has."""

from __future__ import annotations

import os

from pyperfbpf.errors import TargetError
from pyperfbpf.live.runtime.attach import Attacher
from pyperfbpf.live.system.subject import Subject

Text = str | bytes | os.PathLike[str]


class Target:
    """Whom to sample. A target is only a description, so one can serve many Profilers."""

    def _subject(self) -> Subject:
        """Finds what the description stands for now, or raises a TargetError."""
        raise NotImplementedError

    def _is_crowded(self, subject: Subject) -> bool:
        """Whether it has too many threads now to open events on each."""
        return False

    def _attach(self, attacher: Attacher) -> None:
        """Opens the events, enables them, and tells the drain what ends the run."""
        raise NotImplementedError


def checked_text(value: Text, what: str) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise TargetError(f"{what} is a string or a path, not {value!r:.60}.")
    text = os.fsdecode(value)
    if "\0" in text:
        raise TargetError(f"{what} cannot hold a NUL character.")
    return text
