"""The one guard against forks.

A forked child has copies of our objects, and shares their descriptors and mapped memory with us. As it exits,
it runs their clean-up, which must not end what the parent is still using.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_hooks: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = weakref.WeakKeyDictionary()


class Owner:
    """The process that made this. It is true there, and false in any child forked from there."""

    def __init__(self) -> None:
        self._pid = os.getpid()

    def __bool__(self) -> bool:
        return self._pid == os.getpid()


def here_only(action: Callable[[], object]) -> Callable[[], object]:
    """Wraps clean-up so that it does nothing in a forked child."""
    owner = Owner()
    return lambda: owner and action()


def in_children(instance: T, hook: Callable[[T], None]) -> None:
    """Calls `hook(instance)` in each child that Python forks, for as long as the instance lives."""
    _hooks[instance] = hook


def _run_hooks() -> None:
    for instance, hook in list(_hooks.items()):
        hook(instance)


os.register_at_fork(after_in_child=_run_hooks)
