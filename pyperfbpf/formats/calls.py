"""A profile by function instead of by address: its call paths, their tree, and self and total weights."""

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
    kind: Literal["user", "kernel", "python", "label"]


@dataclass(frozen=True)
class Calls:
    """A profile's stacks as paths of functions.

    `paths` has a row of indices into `functions` for each row of the profile. A path starts with the labels
    and goes on from the outermost caller to the leaf. No path is empty.
    """

    functions: list[Function]  # sorted
    paths: Ragged


@dataclass(frozen=True)
class Tree:
    """The call tree, with an item in each array for every node.

    Node 0 is the root. A parent comes before its children, and siblings are in order of function.
    """

    parent: Array
    function: Array
    total: Array
    own: Array
    # Nodes of this weight or less were left out, and all heavier ones are there.
    pruned: int


def _function_of(frame: Frame) -> Function:
    if frame.kind == "python":
        return Function(frame_name(frame), _source_name(frame.file or ""), "python")
    in_kernel = frame.module and frame.address >> 63
    return Function(frame_name(frame), module_name(frame), "kernel" if in_kernel else "user")


def _source_name(path: str) -> str:
    """What tells a Python function from its namesakes: its file's name, with the package's if that is __init__.py."""
    return printable("/".join(path.split("/")[-1 - path.endswith("/__init__.py") :]))


def call_paths(profile: Profile) -> Calls:
    of_frames = list(map(_function_of, profile.frames))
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


def call_tree(calls: Calls, weights: Array, most_nodes: int) -> Tree:
    """Builds the tree a level at a time. Whenever it has too many nodes, the lightest go, with all below
    them.
    """
    paths, width = calls.paths, len(calls.functions)
    parent, function = np.array([-1]), np.array([-1])
    total: Array = np.array([weights.sum()], np.uint64)
    own: Array = np.zeros(1, np.uint64)
    rows, nodes = np.arange(len(weights)), np.zeros(len(weights), np.int64)
    depth = pruned = 0
    while len(rows):
        edges, ids = np.unique(nodes * width + paths.data[paths.starts[rows] + depth], return_inverse=True)
        depth += 1
        ended, nodes = paths.lengths[rows] == depth, ids + len(parent)
        parent, function = np.append(parent, edges // width), np.append(function, edges % width)
        total = np.append(total, totals(ids, weights[rows], len(edges)))
        own = np.append(own, totals(ids[ended], weights[rows[ended]], len(edges)))
        if len(total) > most_nodes:
            pruned = max(pruned, int(np.partition(total, -most_nodes - 1)[-most_nodes - 1]))
        kept = total > pruned
        kept[0] = True
        renumbered = np.append(np.cumsum(kept) - 1, -1)  # the root's parent stays -1
        going_on = kept[nodes] & ~ended
        rows, nodes = rows[going_on], renumbered[nodes[going_on]]
        parent, function, total, own = renumbered[parent[kept]], function[kept], total[kept], own[kept]
    return Tree(parent, function, total, own, pruned)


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
