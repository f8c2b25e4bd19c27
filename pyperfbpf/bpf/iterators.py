"""BPF iterators, which are programs that the kernel runs once for each of its tasks, or other objects."""

from __future__ import annotations

import os
from contextlib import ExitStack, suppress
from functools import cache

from pyperfbpf._native import ffi, lib
from pyperfbpf.bpf.messages import failure, libbpf_messages

_CHUNK = 32 << 10  # the most that the kernel gives in one read


def iterate(program: int) -> bytes:
    """Runs the iterator with this descriptor to its end, and gives what it wrote."""
    with ExitStack() as stack:

        def owned(fd: int) -> int:
            if fd < 0:
                raise failure("run a BPF iterator", -fd)
            stack.callback(os.close, fd)
            return fd

        link = owned(lib.bpf_link_create(program, 0, lib.BPF_TRACE_ITER, ffi.NULL))
        reader, chunks = owned(lib.bpf_iter_create(link)), list[bytes]()
        while not chunks or chunks[-1]:
            with suppress(BlockingIOError):  # The kernel pauses after a million objects with no output.
                chunks.append(os.read(reader, _CHUNK))
        return b"".join(chunks)


def task_iterator_options(*, sleepable: bool) -> dict[str, int]:
    """What `load_program` needs for a program that visits every task. A sleepable one can read their memory."""
    flags = lib.BPF_F_SLEEPABLE if sleepable else 0
    return {
        "expected_attach_type": lib.BPF_TRACE_ITER,
        "attach_btf_id": _task_iterator(),
        "prog_flags": flags,
    }


@cache
def _task_iterator() -> int:
    with libbpf_messages():
        found: int = lib.libbpf_find_vmlinux_btf_id(b"task", lib.BPF_TRACE_ITER)
    if found < 0:
        raise failure("find the kernel's iterator over tasks", -found)
    return found
