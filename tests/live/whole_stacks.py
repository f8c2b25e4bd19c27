"""What the tests of unwinding in the kernel share."""

import time
from collections import Counter

from tests.support import workload
from tests.symbols.places import NO_FRAME_POINTERS


def frames(*flags):
    return workload("frames.c", *NO_FRAME_POINTERS, *flags)


def library(frame_bytes):
    return frames(f"-DFRAME={frame_bytes}", "-shared", "-fPIC")


def names(stack):
    return tuple(frame.symbol for frame in stack)


def up_to_main(stack):
    """The frames below main, for a stack of names that reaches the program's entry."""
    assert stack[-1] == "_start" and "main" in stack, stack
    return stack[: stack.index("main")]


def tally(samples):
    """How many samples have each stack, as `up_to_main` gives it."""
    found = Counter()
    for stack in samples["stack"]:
        found[up_to_main(names(stack))] += 1
    return found


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
