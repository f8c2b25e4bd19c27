"""Named frames, and the stacks that are made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from pyperfbpf.fields.store import Array, Mask, Ragged
from pyperfbpf.symbols.history.procfs import KERNEL
from pyperfbpf.symbols.runtimes import jit
from pyperfbpf.symbols.runtimes.cpython import codes


class Frame(NamedTuple):
    """One function on a stack. What is unknown is None.

    An inlined function has the address of its caller, and a Python function has the address 0.
    """

    address: int
    symbol: str | None
    module: str | None
    file: str | None
    line: int | None

    @property
    def kind(self) -> Literal["native", "kernel", "jit", "python"]:
        """What kind of code this is. It follows from the other values, so a Frame still unpacks as five."""
        if self.module == codes.MODULE:
            return "python"
        if self.module == jit.MODULE:
            return "jit"
        return "kernel" if self.address >> 63 or self.module == KERNEL else "native"


#: Stands for the callers that a truncated stack lacks.
TRUNCATED = Frame(0, "[truncated]", None, None, None)


@dataclass(frozen=True)
class Stacks:
    """The named stacks of some samples, with each distinct stack and frame stored once."""

    ids: Array  # each sample's row of `stacks`
    stacks: Ragged  # indices into `frames`, leaf first
    frames: list[Frame]
    truncated: Mask  # by stack: its outermost callers are missing
    inlined: Mask  # by frame: it was inlined into the next of `frames`, which follows it on every stack


def joined_stacks(length: int, parts: Sequence[tuple[Array | slice, Stacks]]) -> Stacks:
    """Makes the Stacks of so many samples from parts that each cover some of their rows."""
    ids, frames, entries, starts = np.empty(length, np.int64), list[Frame](), [], []
    stacks = items = 0
    for rows, part in parts:
        ids[rows] = part.ids + stacks
        entries.append(part.stacks.data + len(frames))
        starts.append(part.stacks.starts + items)
        frames += part.frames
        stacks, items = stacks + len(part.truncated), items + len(part.stacks.data)
    lengths = np.concatenate([part.stacks.lengths for _, part in parts])
    return Stacks(
        ids,
        Ragged(np.concatenate(entries), np.concatenate(starts), lengths),
        frames,
        np.concatenate([part.truncated for _, part in parts]),
        np.concatenate([part.inlined for _, part in parts]),
    )
