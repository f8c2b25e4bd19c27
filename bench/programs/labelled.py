"""subject.c's job of page faults, done in an asyncio task under a label, this many Python frames deep.

labelled.py PAGES FRAMES
"""

import asyncio
import contextvars
import ctypes
import mmap
import sys
import time
import traceback

import pyperfbpf as pb

PAGES, FRAMES = map(int, sys.argv[1:])


def take_turns():
    memory = mmap.mmap(-1, PAGES * mmap.PAGESIZE, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    print(ctypes.addressof(ctypes.c_char.from_buffer(memory)), flush=True)
    for line in sys.stdin:
        ones = b"\1" * int(line)
        cpu, wall = time.thread_time_ns(), time.monotonic_ns()
        memory[: len(ones) * mmap.PAGESIZE : mmap.PAGESIZE] = ones
        cpu, wall = time.thread_time_ns() - cpu, time.monotonic_ns() - wall
        memory.madvise(mmap.MADV_DONTNEED)
        print(cpu, wall, flush=True)


def descend():
    return descend() if len(traceback.extract_stack()) < FRAMES - 1 else take_turns()


async def handle():
    for name in ("request", "session"):  # as a web framework would set
        contextvars.ContextVar(name).set(name)
    with pb.label(tenant="a", route="/cart"):
        descend()


asyncio.run(handle())
