"""Contestants that run side by side on one CPU and take turns.

Separate runs of the same thing differ by more than the costs that we compare. Within one round they share
the machine's mood, so each is set against an unprofiled process's time in the same round.
"""

import mmap
import os
import random
import statistics
from contextlib import ExitStack, contextmanager

from bench.processes import PROGRAMS, native, read_line, running

PAGES = 8192  # as in subject.c; also the faults of one round, which take some 10 ms
KEPT = PAGES // 128
DEPTH = 37  # levels of recursion that make a stack of 40 frames


class Subject:
    """One running subject.c, or subject.py."""

    def __init__(self, process):
        self.process, self.pid = process, process.pid
        start = int(read_line(process))
        self.pages = range(start, start + PAGES * mmap.PAGESIZE)
        self.kept = self.pages[: KEPT * mmap.PAGESIZE]

    def begin(self, count):
        print(count, file=self.process.stdin, flush=True)

    def end(self):
        cpu, wall = map(int, read_line(self.process).split())
        return {"cpu": cpu, "wall": wall}

    def turn(self, count):
        self.begin(count)
        return self.end()


@contextmanager
def subjects(count, job="faults", depth=1, command=None, pythons=(), builds=None):
    """Subjects on the last CPU. We, and the tools that we start, stay off it if there is another.

    `command` is another program that takes turns as subject.c does. After `count` of those, there is one that runs
    subject.py for each of the interpreters in `pythons`. `builds` gives the compiler's flags for each subject.c.
    """
    commands = [command or [native("subject.c", *flags), job, depth] for flags in builds or [()] * count]
    commands += [[python, PROGRAMS / "subject.py", job] for python in pythons]
    allowed = os.sched_getaffinity(0)
    theirs = {max(allowed)}
    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, allowed)
        os.sched_setaffinity(0, allowed - theirs or allowed)
        started = [Subject(stack.enter_context(running(each))) for each in commands]
        for subject in started:
            os.sched_setaffinity(subject.pid, theirs)
            subject.turn(PAGES if job == "faults" else 0)  # takes the faults of its own code and page tables
        yield started


def added_costs(
    contestants,
    rounds,
    *,
    job="faults",
    depth=1,
    events=PAGES,
    clock="cpu",
    command=None,
    pythons=None,
    builds=None,
):
    """The ns that each contestant adds to one event.

    A contestant maps a Subject to a context manager, which attaches on entry and checks its counts on exit.
    `pythons` gives the interpreter, by contestant, of those that are to profile subject.py. `builds` gives the
    compiler's flags for each of the others, and the unprofiled subject is built like the first.
    """
    pythons = pythons or {}
    # Each program also runs once unprofiled.
    of_c, bare_pythons = [name for name in contestants if name not in pythons], list(set(pythons.values()))
    flags = [builds[name] for name in [of_c[0], *of_c]] if builds else None
    with (
        subjects(len(of_c) + 1, job, depth, command, [*pythons.values(), *bare_pythons], flags) as order,
        ExitStack() as stack,
    ):
        profiled = dict(zip([*of_c, *pythons], order[1:], strict=False))
        bare = {None: order[0], **dict(zip(reversed(bare_pythons), reversed(order), strict=False))}
        for name, attach in contestants.items():
            stack.enter_context(attach(profiled[name]))
        chance, added = random.Random(), {name: [] for name in contestants}
        for _ in range(rounds):
            chance.shuffle(order)
            times = {subject: subject.turn(events)[clock] for subject in order}
            for name, subject in profiled.items():
                added[name].append((times[subject] - times[bare[pythons.get(name)]]) / events)
    return dict(zip(contestants, map(statistics.median, added.values()), strict=True))
