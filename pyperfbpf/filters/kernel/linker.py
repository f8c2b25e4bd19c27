"""Joins generated functions with the precompiled routines that they call, and with no others."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Hashable, Mapping, Sequence

from pyperfbpf.bpf.template import Instance
from pyperfbpf.filters.kernel.assembler import (
    CALL,
    INSTRUCTION,
    LOAD_WIDE,
    PSEUDO_CALL,
    PSEUDO_FUNCTION,
    Code,
)

_NAMES_A_FUNCTION = {(CALL, PSEUDO_CALL), (LOAD_WIDE, PSEUDO_FUNCTION)}


#: Routines that the verifier checks once, and not again for each call. Each takes only the CPU's struct.
GLOBAL_ROUTINES = {"walk_user_stack"}


def routines_of(loaded: Instance, origin: str) -> dict[Hashable, Code]:
    """Returns the routines that an object lists. `origin` tells its nameless ones from those of other objects."""
    names = bytes(loaded.globals["routine_names"]).rstrip(b"\0").decode().split()
    return split_routines(loaded.instructions("ppb_filter"), names, origin)


def split_routines(relocated: bytes, names: Sequence[str], origin: str = "") -> dict[Hashable, Code]:
    """The functions of a loaded program whose main function calls each of `names`, in that order.

    Functions that only other routines call are known by `origin` and their position.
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
        routines[named.get(start, (origin, start))] = Code(
            bytearray(relocated[start * INSTRUCTION.size : end * INSTRUCTION.size]),
            {
                index - start: named.get(to, (origin, to))
                for index, to in targets.items()
                if start <= index < end
            },
        )
    return routines


def link(
    main: Code, functions: Mapping[Hashable, Code], maps: Mapping[Hashable, int]
) -> tuple[bytes, dict[Hashable, int]]:
    """A whole program, and where each function but the main one starts. `maps` gives descriptors."""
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
    return bytes(program), starts
