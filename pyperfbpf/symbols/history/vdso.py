"""The library that the running kernel maps into every 64-bit process, ours included."""

import os
from functools import cache

from pyperfbpf._native import ffi
from pyperfbpf.perf.sideband import Mmap
from pyperfbpf.symbols.binaries.elf import Elf
from pyperfbpf.symbols.binaries.files import memory_file
from pyperfbpf.symbols.history import procfs

NAME = "[vdso]"


def is_64_bit(mapping: Mmap) -> bool:
    return mapping.start >= 2**32


@cache
def image() -> bytes:
    ours = (mapping for mapping in procfs.mappings(os.getpid()) if mapping.path == NAME)
    return b"".join(ffi.buffer(ffi.cast("char *", mapping.start), mapping.length) for mapping in ours)


@cache
def build_id() -> bytes:
    file = memory_file(image())
    return Elf(file.fd).build_id if image() else b""
