"""Joins generated functions with the precompiled routines that they call, and with no others."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Hashable, Mapping, Sequence

from pyperfbpf.filters.kernel.assembler import (
    CALL,
    INSTRUCTION,
    LOAD_WIDE,
    PSEUDO_CALL,
    PSEUDO_FUNCTION,
    Code,
)

_NAMES_A_FUNCTION = {(CALL, PSEUDO_CALL), (LOAD_WIDE, PSEUDO_FUNCTION)}


def split_routines(relocated: bytes, names: Sequence[str]) -> dict[Hashable, Code]:
    """The functions of a loaded program whose main function calls each of `names`, in that order.

    Functions that only other routines call are known by their position.
    """
    targets = {
        index: index + immediate + 1
        for index, (opcode, registers, _, immediate) in enumerate(INSTRUCTION.iter_unpack(relocated))
        if (opcode, registers >> 4) in _NAMES_A_FUNCTION
    }
    starts = sorted(set(targets.values()))
    named = dict(zip((target for index, target in targets.items() if index < starts[0]), names, strict=True))
    routines: dict[Hashable, Code] = {}
    for start, end in itertools.pairwise([*starts, len(relocated) // INSTRUCTION.size]):
        routines[named.get(start, start)] = Code(
            bytearray(relocated[start * INSTRUCTION.size : end * INSTRUCTION.size]),
            {index - start: named.get(to, to) for index, to in targets.items() if start <= index < end},
        )
    return routines


def link(
    main: Code, functions: Mapping[Hashable, Code], maps: Mapping[Hashable, int]
) -> tuple[bytes, list[int]]:
    """A whole program, and where each of its functions starts. `maps` gives descriptors."""
    program = bytearray(main.instructions)
    starts: dict[Hashable, int] = {}
    pending = list(main.references.items())
    while pending:
        index, name = pending.pop()
        if name in maps:
            immediate = maps[name]
        else:
            if name not in starts:
                starts[name] = len(program) // INSTRUCTION.size
                program += functions[name].instructions
                pending += ((starts[name] + at, to) for at, to in functions[name].references.items())
            immediate = starts[name] - index - 1
        struct.pack_into("<i", program, index * INSTRUCTION.size + 4, immediate)
    return bytes(program), [0, *starts.values()]
