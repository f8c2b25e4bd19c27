"""What labels cost: to set, and to filter by."""

import contextvars
import random
import statistics
import sys
import time
import timeit
from functools import partial

import pyperfbpf as pb
from bench.contestants import STRAY, ours
from bench.processes import PROGRAMS
from bench.results import Row, benchmark
from bench.turns import PAGES, added_costs

_FRAMES = 40
_BLOCKS = 5000  # a round

_variable = contextvars.ContextVar("route")


class _Setting:
    """The least that a context manager can do to set and reset a ContextVar."""

    __slots__ = ("_token", "_value")

    def __init__(self, value):
        self._value = value

    def __enter__(self):
        self._token = _variable.set(self._value)

    def __exit__(self, kind, error, traceback):
        _variable.reset(self._token)


@benchmark()
def label_filter(settings):
    """filtering by a label

    A Python process faults pages in an asyncio task, 40 frames deep, with two labels and two other context
    variables. Both filters ask for Python stacks. One rejects every fault by its label, and the other keeps every one.
    """
    seen = settings.rounds * PAGES
    sampling = partial(ours, stacks="python", seen=seen)
    keeping = partial(sampling, output=settings.scratch / "kept.data", kept=seen, slack=STRAY)
    contestants = {
        "rejected": partial(sampling, where="label.route == '/home'"),
        "kept": partial(keeping, where="label.route == '/cart'"),
        "range": partial(sampling, where="addr in 1..2"),
    }
    command = [sys.executable, PROGRAMS / "labelled.py", PAGES, _FRAMES]
    ns = added_costs(contestants, settings.rounds, command=command)
    what = "a sample rejected by its label"
    yield Row(what, ns["rejected"], "ns", ns["kept"], "kept, with its Python stack", at_most=0.1)
    yield Row(what, ns["rejected"], "ns", ns["range"], "rejected by a plain range")


@benchmark()
def label_block(settings):
    """setting a label

    An empty `with` block is entered and left with a value that it has had before. The other context manager is a class
    with slots, which is quicker than one made by `contextlib`. They take turns in one thread, timed by its CPU clock.
    """
    names = {"label": pb.label, "setting": _Setting}
    timers = {
        name: timeit.Timer(f"with {call}: pass", timer=time.thread_time_ns, globals=names)
        for name, call in (("ours", "label(route='/cart')"), ("other", "setting('/cart')"))
    }
    times = {name: [] for name in timers}
    for _ in range(settings.rounds):
        for name in random.sample(list(timers), len(timers)):
            times[name].append(timers[name].timeit(_BLOCKS) / _BLOCKS)
    ns = {name: statistics.median(each) for name, each in times.items()}
    yield Row(
        "`with pb.label(...)`", ns["ours"], "ns", ns["other"], "a ContextVar's set and reset", at_most=3
    )
