"""The threads that Profilers run, which no Profiler of this process may sample.

A new thread inherits its creator's events and its name. So all of ours are created by one thread, the nursery,
which is older than any Profiler's events. They are born with no event, and with a name that begins with PREFIX.
By that name a Profiler leaves them out, when it attaches to this process and when it samples whole CPUs.
"""

from __future__ import annotations

import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from pyperfbpf._native import lib
from pyperfbpf.live.system import forks, threads

T = TypeVar("T")

#: csrc/bpf/sampler.bpf.c looks for the same four bytes.
PREFIX = "ppb-"

_NURSERY = f"{PREFIX}nursery"
_LONGEST_EXIT_SECONDS = 1


class _Nursery:
    """A thread that runs what it is given, and that lives while any Profiler is open."""

    def __init__(self) -> None:
        self.users, self.owner = 0, forks.Owner()
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=_NURSERY, daemon=True)
        self._thread.start()
        creator = threading.get_native_id()
        self.call(lambda: self._settle(creator))

    def call(self, action: Callable[[], T]) -> T:
        job = _Job(action)
        self._jobs.put(job.run)
        return job.result()

    def close(self) -> None:
        self._jobs.put(None)
        join(self._thread)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # It would keep its Profiler from being collected.

    @staticmethod
    def _settle(creator: int) -> None:
        if threading.get_native_id() != creator:  # Under gevent, a Thread is no thread.
            lib.ppb_name_thread(_NURSERY.encode())
            signal.pthread_sigmask(
                signal.SIG_BLOCK, signal.valid_signals()
            )  # They are for the user's threads.


_lock = threading.RLock()
_nursery: _Nursery | None = None


@contextmanager
def nursery() -> Iterator[None]:
    """A Profiler enters this before it opens any event, and leaves it after it has closed them all."""
    global _nursery
    with _lock:
        mine = _nursery = _nursery if _nursery and _nursery.users else _Nursery()
        mine.users += 1
    try:
        yield
    finally:
        if mine.owner:
            with _lock:
                mine.users -= 1
                is_last = not mine.users
            if is_last:
                mine.close()


def create(make: Callable[[], T]) -> T:
    """Calls a function that starts a native thread. This is for use inside `nursery()`."""
    assert _nursery
    return _nursery.call(make)


def start(name: str, run: Callable[[], object]) -> threading.Thread:
    """Starts a daemon thread, whose name begins with PREFIX. This is for use inside `nursery()`."""
    assert name.startswith(PREFIX)  # From Python 3.14 on, the kernel gets this name too.
    thread = threading.Thread(target=run, name=name, daemon=True)
    create(thread.start)
    return thread


def begin(name: str, action: Callable[[], T]) -> Callable[[], T]:
    """Calls a function in a thread of its own. This is for use inside `nursery()`.

    Calling the result waits until that thread has ended, and gives what the function returned or raised.
    """
    job = _Job(action)
    thread = start(name, job.run)

    def finish() -> T:
        join(thread)
        return job.result()

    return finish


def join(thread: threading.Thread) -> None:
    """Waits until the kernel too has let go of a thread, which comes a moment after Python's own `join`."""
    if thread is threading.current_thread():  # The garbage collector can close a Profiler in any thread.
        return
    thread.join()
    deadline = time.monotonic() + _LONGEST_EXIT_SECONDS
    while is_ours(os.getpid(), thread.native_id or 0) and time.monotonic() < deadline:
        time.sleep(0.0001)


def is_ours(pid: int, tid: int) -> bool:
    return pid == os.getpid() and threads.thread_name(pid, tid).startswith(PREFIX)


class _Job(Generic[T]):
    """A call that one thread makes and another waits for. A Future would do, but importing it takes 8 ms."""

    def __init__(self, action: Callable[[], T]) -> None:
        self._action, self._done = action, threading.Event()
        self._error: BaseException | None = None

    def run(self) -> None:
        try:
            self._value = self._action()
        except BaseException as error:
            self._error = error
        self._done.set()

    def result(self) -> T:
        self._done.wait()
        if self._error:
            raise self._error
        return self._value


def _forget() -> None:
    global _lock, _nursery
    _lock, _nursery = threading.RLock(), None


os.register_at_fork(after_in_child=_forget)
