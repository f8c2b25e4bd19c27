"""Names the words of Python stacks. csrc/python_stacks.h says what a word holds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pyperfbpf._native import lib
from pyperfbpf.fields.store import Array, Mask
from pyperfbpf.perf.sideband import PythonCode
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.spaces import groups
from pyperfbpf.symbols.runtimes.cpython.lines import lines_at

MODULE = "[python]"
#: The Store's array of Python stacks.
ARRAY = "python_stack"

ID_SHIFT = np.uint64(lib.PPB_PYTHON_ID_SHIFT)
NO_PLACE = np.uint64(lib.PPB_PYTHON_NO_PLACE)


class Place(NamedTuple):
    """Where a Python frame was. What is unknown is None."""

    name: str | None
    file: str | None
    line: int | None


def is_frame(words: Array) -> Mask:
    frames: Mask = words > NO_PLACE
    return frames


def places(words: Array, history: History) -> list[Place]:
    """The place of each of these frames."""
    found = [Place(None, None, None)] * len(words)
    for code, members in _by_code(words, history):
        if code:
            instructions = (words[members] & NO_PLACE).astype(np.int64) - 1
            lines = lines_at(code.lines, code.minor, code.first_line, instructions)
            for member, line in zip(members.tolist(), lines, strict=True):
                found[member] = Place(code.name, code.file, line)
    return found


def matching(words: Array, history: History, matches: Callable[[PythonCode], bool]) -> tuple[Mask, Mask]:
    """Which of these frames run a code object that matches, and which run one that we do not know."""
    true, unknown = np.zeros((2, len(words)), np.bool_)
    for code, members in _by_code(words, history):
        if not code:
            unknown[members] = True
        elif matches(code):
            true[members] = True
    return true, unknown


def _by_code(words: Array, history: History) -> Iterator[tuple[PythonCode | None, Array]]:
    codes = history.derived(_codes_by_id)
    for number, members in groups((words >> ID_SHIFT).astype(np.int64)):
        yield codes.get(number), members


def _codes_by_id(history: History) -> dict[int, PythonCode | None]:
    """An id has only 44 bits of a hash. Should two code objects share one, it names neither."""
    codes: dict[int, PythonCode | None] = {}
    for code in history.python.copy().values():
        codes[code.id] = None if code.id in codes else code
    return codes
