"""Holds Python's signal handlers back while we open or close things.

A handler that raises, as Ctrl-C's does, can strike between any two bytecodes: after a descriptor is opened and
before it has an owner, or halfway through a clean-up. No `try` closes those gaps. Nor does blocking the signal,
since any other thread would take it, and Python would run the handler in the main thread all the same.

So for that time each handler has a stand-in, which only notes the signal. These are not context managers,
because their own first and last steps would be such gaps.
"""

from __future__ import annotations

import functools
import os
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import ParamSpec, TypeVar

from pyperfbpf._native import ffi, lib

P = ParamSpec("P")
T = TypeVar("T")
Handler = Callable[[int, FrameType | None], object]

#: If we are stuck, a signal that comes this long after the first gets through.
_PATIENCE_SECONDS = 1
_NUMBERS = sorted(map(int, signal.valid_signals()))


class _State:
    """This belongs to the main thread, which is the only one that runs handlers."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.holding, self.since = False, 0.0
        self.waiting: list[Callable[[], object]] = []

    def deliver(self) -> None:
        """Runs the handlers that have waited, all of them even if one raises."""
        while self.waiting:
            try:
                self.waiting.pop(0)()
            except BaseException:
                self.deliver()
                raise


_state = _State()
os.register_at_fork(after_in_child=_state.reset)


class _StandIn:
    """Takes a handler's place. When nothing is being held, it just calls the handler."""

    def __init__(self, number: int, handler: Handler) -> None:
        self.number, self.handler = number, handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not _state.waiting:
            _state.since = time.monotonic()
        _state.waiting.append(lambda: self.handler(number, frame))
        if not _state.holding or time.monotonic() - _state.since > _PATIENCE_SECONDS:
            _state.deliver()

    def leave(self) -> None:
        """Puts the handler back, unless the program has set another meanwhile."""
        if id(signal.getsignal(self.number)) == id(self):
            _install(self.number, self.handler)


def held(function: Callable[P, T]) -> Callable[P, T]:
    """Decorates a function, so that the handlers of signals that come while it runs are called as it ends."""

    @functools.wraps(function)
    def holding(*arguments: P.args, **keywords: P.kwargs) -> T:
        if not _in_main_thread() or _state.holding:
            return function(*arguments, **keywords)
        stand_ins: list[_StandIn] = []
        try:
            _state.holding = True
            for number in _NUMBERS:
                if callable(handler := signal.getsignal(number)) and not isinstance(handler, _StandIn):
                    stand_ins.append(_StandIn(number, handler))
                    _install(number, stand_ins[-1])
            return function(*arguments, **keywords)
        finally:
            try:
                for stand_in in reversed(stand_ins):
                    stand_in.leave()
            finally:
                _state.holding = False
                _state.deliver()

    return holding


def let_through(wait: Callable[[], T]) -> T:
    """Calls a function that only waits, and lets handlers run meanwhile, even inside one that is `held`."""
    if not _in_main_thread() or not _state.holding:
        return wait()
    try:
        _state.holding = False
        _state.deliver()
        return wait()
    finally:
        _state.holding = True


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _install(number: int, handler: Handler) -> None:
    """Changes only what Python calls. `signal.signal` alone would also undo `siginterrupt` and faulthandler."""
    action = ffi.new("struct sigaction *")
    lib.sigaction(number, ffi.NULL, action)
    try:
        signal.signal(number, handler)
    finally:
        lib.sigaction(number, action, ffi.NULL)
