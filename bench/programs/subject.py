"""subject.c for Python: subject.py faults|work

It prints the address of its pages. Then, for each number on stdin, it causes that many page faults or does that
many units of work, 40 Python frames deep, and prints the CPU time and the wall time that they took, in ns.
"""

import ctypes
import itertools
import mmap
import sys
import time

PAGES = 8192
RUN = 128  # faults, or units of work, under one stack
LEVELS = 37  # between main() and the leaf

memory = mmap.mmap(-1, PAGES * mmap.PAGESIZE, mmap.MAP_PRIVATE)
memory.madvise(mmap.MADV_NOHUGEPAGE)


def faults(first):
    """A read maps the shared zero page, so the allocator's noise stays out of the time."""
    return memory[first * mmap.PAGESIZE : (first + RUN) * mmap.PAGESIZE : mmap.PAGESIZE]


def work(first):
    total = 0
    for number in range(first, first + 16 * RUN):
        total += number * number % 7
    return total


def callers(leaf):
    """Each level has two functions of its own, and the bits of `path` choose, which gives many distinct stacks."""
    source = "".join(
        f"def {side}{level}(first, path):\n"
        f"    if path & 1:\n        return right{level + 1}(first, path >> 1)\n"
        f"    return left{level + 1}(first, path >> 1)\n"
        for level in range(LEVELS)
        for side in ("left", "right")
    )
    scope = {}
    exec(
        compile(source.replace(f"{LEVELS}(first, path >> 1)", f"{LEVELS}(first)"), "callers.py", "exec"),
        scope,
    )
    scope[f"left{LEVELS}"] = scope[f"right{LEVELS}"] = leaf
    return scope["left0"]


def main():
    descend, paths = callers(globals()[sys.argv[1]]), itertools.cycle(range(1024))
    print(ctypes.addressof(ctypes.c_char.from_buffer(memory)), flush=True)
    for line in sys.stdin:
        memory.madvise(mmap.MADV_DONTNEED)
        cpu, wall = time.thread_time_ns(), time.monotonic_ns()
        for first in range(0, int(line), RUN):
            descend(first, next(paths))
        print(time.thread_time_ns() - cpu, time.monotonic_ns() - wall, flush=True)


main()
