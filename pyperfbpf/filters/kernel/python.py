"""Generates the calls to the routines of csrc/bpf/python.bpf.c, and the patterns that they match."""

from __future__ import annotations

import fnmatch
import itertools
import re
import struct

from pyperfbpf._native import ffi, lib
from pyperfbpf.errors import UsageError
from pyperfbpf.filters import tree
from pyperfbpf.filters.kernel.assembler import R0, R3
from pyperfbpf.filters.kernel.frame import TABLE, At, Frame, Function
from pyperfbpf.filters.kernel.regions import Exits

#: Where a CPU's slot has its struct ppb_python, and how large the slot then is.
PYTHON = At(ffi.sizeof("struct ppb_cpu"))
SLOT_SIZE: int = PYTHON + ffi.sizeof("struct ppb_python")

_WALKED = "the Python stack is in the slot"
_NO, _YES = 0, 1  # of enum python_answer
_ITEM = re.compile(r"\[(?:!.|[^!])[^\]]*\]|.", re.DOTALL)  # a set in brackets, or one character
_STATE_BYTES = 32
_MOST_ITEMS = 8 * _STATE_BYTES - 1
_CLASSES: int = lib.PPB_PYTHON_CLASSES
_MOST_OTHERS = (_CLASSES - 1) // 2  # each character beyond ASCII takes up to two bounds
_ids = itertools.count(1)


def walk(asm: Function, frame: Frame) -> None:
    """Has the thread's Python stack put in the slot, unless every path to here has done that."""
    frame.reads_python = True
    if not asm.knows(_WALKED):
        asm.routine("python_walk", PYTHON, frame.anchors_python)
        asm.know(_WALKED)


def has(asm: Function, frame: Frame, node: tree.HasPython, exits: Exits) -> None:
    walk(asm, frame)
    asm.load_map_address(R3, TABLE, frame.constant(_pattern(node.code)))
    asm.routine("python_has", PYTHON, R3)
    asm.jump_if(R0, "==", _NO, exits.false)
    asm.jump_if(R0, "==", _YES, exits.true)
    asm.jump(exits.unknown)


def check_pattern(code: tree.PythonCodes) -> None:
    """Refuses what the kernel side cannot match."""
    for glob in (code.glob, code.file or ""):
        if sum(item != "*" for item in _ITEM.findall(glob)) > _MOST_ITEMS:
            raise UsageError(
                f"a pattern of python() can have {_MOST_ITEMS} characters. Put * in place of some."
            )
        if len(_beyond_ascii(glob)) > _MOST_OTHERS:
            raise UsageError(
                f"a pattern of python() can have {_MOST_OTHERS} different characters that are not ASCII. "
                "Put ? in place of some."
            )


def _beyond_ascii(glob: str) -> set[int]:
    return {ord(character) for character in glob if ord(character) >= _CLASSES}


def _pattern(code: tree.PythonCodes) -> bytes:
    """A struct ppb_python_pattern."""
    file = code.file or ""
    head = struct.pack("QQ", next(_ids), bool(file))
    return (
        head + _automaton(code.glob, stops_at_slash=False) + _automaton(file, stops_at_slash="/" not in file)
    )


def _automaton(glob: str, *, stops_at_slash: bool) -> bytes:
    """A struct ppb_python_glob. The glob cannot tell apart the characters between two of its bounds."""
    bounds = sorted({_CLASSES, *(code + step for code in _beyond_ascii(glob) for step in (0, 1))})
    examples = [chr(code) for code in (*range(_CLASSES), *bounds) if code < 0x110000]
    stars, accepts, matched = 0, [0] * 2 * _CLASSES, 0
    for item in reversed(_ITEM.findall(glob)):
        if item == "*":
            stars |= 1 << matched
            continue
        matched += 1
        for index, example in enumerate(examples):
            accepts[index] |= fnmatch.fnmatchcase(example, item) << matched
    states = (state.to_bytes(_STATE_BYTES, "little") for state in (stars, 1 << matched, *accepts))
    padded = struct.pack(f"{_CLASSES}I", *bounds, *[0xFFFFFFFF] * (_CLASSES - len(bounds)))
    return b"".join((struct.pack("Q", stops_at_slash), *states, padded))
