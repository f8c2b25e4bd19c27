"""A profile by function instead of by address: its call paths, and self and total weights."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from pyperfbpf.errors import printable
from pyperfbpf.fields.ragged import flatten, slices
from pyperfbpf.fields.store import Array, Ragged
from pyperfbpf.formats.keys import totals
from pyperfbpf.formats.profile import Profile, frame_name, module_name
from pyperfbpf.samples.ranking import UNKNOWN
from pyperfbpf.symbols.stacks.resolve import TRUNCATED, Frame


class Function(NamedTuple):
    """A box in a flame graph. One of the kind "label" stands above the stacks, as a thread's name does."""

    name: str
    module: str
    kind: Literal["native", "kernel", "jit", "python", "label"]
    # Where the function was, if lines were asked for and are known.
    file: str = ""
    line: int = 0


@dataclass(frozen=True)
class Calls:
    """A profile's stacks as paths of functions.

    `paths` has a row of indices into `functions` for each row of the profile. A path starts with the labels
    and goes on from the outermost caller to the leaf. No path is empty.
    """

    functions: list[Function]  # sorted
    paths: Ragged


def _function_of(frame: Frame) -> Function:
    module = _source_name(frame.file or "") if frame.kind == "python" else module_name(frame)
    return Function(frame_name(frame), module, frame.kind)


def _source_name(path: str) -> str:
    """What tells a Python function from its namesakes: its file's name, with the package's if that is __init__.py."""
    return printable("/".join(path.split("/")[-1 - path.endswith("/__init__.py") :]))


def _line_of(frame: Frame) -> Function:
    return _function_of(frame)._replace(file=printable(frame.file or ""), line=frame.line or 0)


def call_paths(profile: Profile, *, lines: bool = False) -> Calls:
    """With `lines`, a function is listed once for each of its lines that is on a stack."""
    of_frames = list(map(_line_of if lines else _function_of, profile.frames))
    roots, root_ids = _roots(profile)
    functions = sorted({*of_frames, *(function for root in roots for function in root)})
    numbers = {function: number for number, function in enumerate(functions)}
    frames = np.array([numbers[function] for function in of_frames], np.int32)
    sizes = np.array([len(root) for root in roots], np.int64)
    data = np.array([numbers[function] for root in roots for function in root], np.int32)
    heads = Ragged.packed(data, sizes)[root_ids]

    lengths = heads.lengths + profile.stacks.lengths
    paths = Ragged.packed(np.empty(lengths.sum(), np.int32), lengths)
    for part in slices(paths):
        head, stack, starts = flatten(heads[part]), flatten(profile.stacks[part]), paths.starts[part]
        paths.data[np.repeat(starts - head.starts, head.lengths) + np.arange(len(head.data))] = head.data
        leaves = np.repeat(starts + lengths[part] - 1 + stack.starts, stack.lengths)
        paths.data[leaves - np.arange(len(stack.data))] = frames[stack.data]
    return Calls(functions, paths)


def own_weights(calls: Calls, weights: Array) -> Array:
    """Returns, for each function, the weight of the paths that end in it."""
    paths = calls.paths
    return totals(paths.data[paths.starts + paths.lengths - 1], weights, len(calls.functions))


def total_weights(calls: Calls, weights: Array) -> Array:
    """Returns, for each function, the weight of the paths that it is on. Recursion counts only once."""
    sums = np.zeros(len(calls.functions), np.uint64)
    for part in slices(calls.paths):
        paths = flatten(calls.paths[part])
        rows = np.repeat(np.arange(len(paths.starts)), paths.lengths)
        pairs = np.sort(rows << 32 | paths.data)
        first = np.append(True, pairs[1:] != pairs[:-1])
        np.add.at(sums, pairs[first] & 0xFFFFFFFF, weights[part][rows[first]])
    return sums


def _roots(profile: Profile) -> tuple[list[list[Function]], Array]:
    """Returns the distinct lists of labels that stand above the stacks, and the index of each row's list."""
    bare = profile.stacks.lengths == 0
    kinds, ids = np.unique(profile.label_ids << 2 | profile.truncated << 1 | bare, return_inverse=True)

    def names(kind: int) -> Iterator[str]:
        labels = profile.labels[kind >> 2]
        for key, value in labels:
            yield value if key in ("comm", "overflow") and value else f"{key} = {value}"
        if kind & 2:
            yield frame_name(TRUNCATED)
        elif kind & 1 and not labels:
            yield UNKNOWN

    return [[Function(name, "", "label") for name in names(kind)] for kind in kinds.tolist()], ids
