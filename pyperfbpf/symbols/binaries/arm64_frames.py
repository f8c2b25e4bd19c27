"""Works out unwinding rules for a little arm64 code that has none, by following its instructions.

This is for the vdso, which the kernel builds without .eh_frame, and whose leaf functions have no frame record.
"""

import struct
from collections.abc import Iterable
from typing import NamedTuple

_SP = 31


class State(NamedTuple):
    """Before an instruction: how far sp is below the CFA, and how far below it x29 and x30 are saved, or 0."""

    depth: int = 0
    record: int = 0


def states(code: bytes, entries: Iterable[int]) -> dict[int, State]:
    """Returns the state at each offset that can be reached from the functions at `entries`, as far as it is sure."""
    found: dict[int, State] = {}
    pending = [(entry, State()) for entry in entries]
    while pending:
        at, state = pending.pop()
        if at in found or at % 4 or not 0 <= at <= len(code) - 4:
            continue
        found[at] = state
        (word,) = struct.unpack_from("<I", code, at)
        if word & 0x7C000000 == 0x14000000:  # b, bl
            pending.append((at + 4 * _signed(word, 0, 26), State() if word >> 31 else state))
            pending += [(at + 4, state)] if word >> 31 else []
        elif word & 0xFF000010 == 0x54000000 or word & 0x7E000000 == 0x34000000:  # b.cond; cbz, cbnz
            pending += [(at + 4 * _signed(word, 5, 19), state), (at + 4, state)]
        elif word & 0x7E000000 == 0x36000000:  # tbz, tbnz
            pending += [(at + 4 * _signed(word, 5, 14), state), (at + 4, state)]
        elif word & 0xFFBF0000 != 0xD61F0000 and (after := _after(word, state)):  # anything but br and ret
            pending.append((at + 4, after))
    return found


def _after(word: int, state: State) -> State | None:
    """Returns None if the instruction changes sp in a way that we do not follow."""
    depth, record = state
    target, base = word & 31, word >> 5 & 31
    if word & 0xFE000000 == 0xA8000000 and base == _SP:  # ldp or stp of two general registers
        offset, writes_back, indexes_first = 8 * _signed(word, 15, 7), word >> 23 & 1, word >> 24 & 1
        if (target, word >> 10 & 31) == (29, 30):
            record = 0 if word >> 22 & 1 else depth - offset * indexes_first
        depth -= offset * writes_back
    elif word & 0x3B200400 == 0x38000400 and base == _SP:  # ldr or str that writes sp back
        depth -= _signed(word, 12, 9)
    elif word & 0x3A800000 == 0x28800000 and base == _SP:  # any other pair that does
        return None
    elif word & 0xBF800000 == 0x91000000 and target == _SP:  # add or sub of a constant
        if base != _SP:
            return None
        amount = (word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)
        depth += amount if word >> 30 & 1 else -amount
    elif target == _SP and (
        word & 0xBFE00000 == 0x8B200000 or word & 0xFF800000 == 0x92000000
    ):  # add, sub; and
        return None
    return State(depth, record) if 0 <= record <= depth < 1 << 16 and record != 8 else None


def _signed(word: int, low: int, bits: int) -> int:
    return (word >> low & (1 << bits) - 1 ^ 1 << bits - 1) - (1 << bits - 1)
