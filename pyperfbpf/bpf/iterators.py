"""BPF iterators, which are programs that the kernel runs once for each of its tasks, or other objects."""

from __future__ import annotations

import os
from contextlib import ExitStack, suppress

from pyperfbpf._native import ffi, lib
from pyperfbpf.bpf.messages import failure
from pyperfbpf.bpf.programs import Program

_CHUNK = 32 << 10  # the most that the kernel gives in one read


def iterate(program: Program) -> bytes:
    """Runs a SEC("iter/...") program to its end, and gives what it wrote."""
    with ExitStack() as stack:

        def owned(fd: int) -> int:
            if fd < 0:
                raise failure(f"run the iterator `{program.name}`", -fd)
            stack.callback(os.close, fd)
            return fd

        link = owned(lib.bpf_link_create(program.fileno(), 0, lib.BPF_TRACE_ITER, ffi.NULL))
        reader, chunks = owned(lib.bpf_iter_create(link)), list[bytes]()
        while not chunks or chunks[-1]:
            with suppress(BlockingIOError):  # The kernel pauses after a million objects with no output.
                chunks.append(os.read(reader, _CHUNK))
        return b"".join(chunks)
