"""Compiles a glob into the automaton of `struct ppb_glob`, so that the kernel can match files that are mapped
later.
"""

from __future__ import annotations

import fnmatch
import itertools
import os
import re

from pyperfbpf._native import ffi, lib
from pyperfbpf.errors import UsageError

_ITEM = re.compile(rb"\[(?:!.|[^!])[^\]]*\]|.", re.DOTALL)  # a set in brackets, or one byte
_MOST_ITEMS = 64 * lib.PPB_GLOB_WORDS - 1
_ids = itertools.count(1)


def items_of(glob: str) -> list[bytes]:
    items: list[bytes] = _ITEM.findall(os.fsencode(glob))
    if sum(item != b"*" for item in items) > _MOST_ITEMS:
        raise UsageError(f"a mapping's pattern can have {_MOST_ITEMS} bytes. Put * in place of some.")
    return items


def spellings(glob: str) -> list[str]:
    """Returns the patterns to try for a path.

    The kernel knows a file by its real path, so we resolve links. But what is a link here may be a plain file
    inside the process's container, so an absolute path is also tried as it was written.
    """
    if "/" not in glob or glob.startswith("*"):
        return [glob]
    real = os.path.realpath(glob)
    return [real, glob] if glob != real and os.path.isabs(glob) else [real]


def automaton(glob: str) -> bytes:
    stars, accepts, matched = 0, [0] * 256, 0
    for item in reversed(items_of(glob)):
        if item == b"*":
            stars |= 1 << matched
            continue
        matched += 1
        for byte in range(256):
            accepts[byte] |= fnmatch.fnmatchcase(bytes([byte]), item) << matched
    head = ffi.new("struct ppb_glob *", {"id": next(_ids), "whole_path": "/" in glob})
    states = (state.to_bytes(8 * lib.PPB_GLOB_WORDS, "little") for state in (stars, 1 << matched, *accepts))
    return b"".join((ffi.buffer(head)[: ffi.offsetof("struct ppb_glob", "stars")], *states))
