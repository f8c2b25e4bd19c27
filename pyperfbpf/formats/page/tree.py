"""The call tree, from which the page works out its graphs and tables for any selection."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyperfbpf.fields.ragged import flatten
from pyperfbpf.fields.store import Array, Ragged
from pyperfbpf.formats.calls import Calls, Function
from pyperfbpf.formats.page.packing import pack, pack_steps

MOST_NODES = 1_000_000
GAP = Function("[frames left out]", "", "label")


@dataclass(frozen=True)
class Tree:
    """Call paths with their common beginnings shared. A site is a function at one of its lines.

    Node 0 is the root, and has no site. Nodes are in order of their parents, so a parent comes before its
    children, and siblings are side by side.
    """

    sites: list[Function]
    parent: Array  # by node
    site: Array  # by node
    ends: Array  # by path: the node where it ends
    shortened: bool = False


def call_tree(calls: Calls, weights: Array) -> Tree:
    """Builds the tree. If it has too many nodes, the lightest paths lose the frames just above their leaf."""
    tree, totals = _grow(calls, weights)
    if len(totals) <= MOST_NODES:
        return tree
    room = MOST_NODES // 2  # the other half is for the gaps and the leaves below them
    light = totals <= np.partition(totals, -room - 1)[-room - 1]
    light[0] = False
    lost, nodes = np.zeros(len(tree.ends), np.int64), tree.ends.copy()
    while len(climbing := np.flatnonzero(light[nodes])):
        lost[climbing] += 1
        nodes[climbing] = tree.parent[nodes[climbing]]
    paths = _with_gaps(calls.paths, lost, len(calls.functions))
    return replace(_grow(Calls([*calls.functions, GAP], paths), weights)[0], shortened=bool((lost > 2).any()))


def describe_tree(tree: Tree) -> dict[str, Any]:
    functions: dict[tuple[str, str, str, str], int] = {}
    files = {"": 0}
    of_sites = [functions.setdefault(_identity(site), len(functions)) for site in tree.sites]
    file_numbers = [files.setdefault(site.file, len(files)) for site in tree.sites]
    return {
        "functions": {
            part: [function[index] for function in functions]
            for index, part in enumerate(("name", "module", "kind", "file"))
        },
        "sites": {
            "files": list(files),
            "function": pack_steps(np.array(of_sites, np.int64)),
            "file": pack(np.array(file_numbers, np.int64)),
            "line": pack(np.array([max(site.line, 0) for site in tree.sites], np.int64)),
        },
        "tree": {"parent": pack_steps(tree.parent), "site": pack(tree.site), "shortened": tree.shortened},
    }


def _identity(site: Function) -> tuple[str, str, str, str]:
    """Only its file tells one Python function from its namesakes."""
    return site.name, site.module, site.kind, site.file if site.kind == "python" else ""


def _grow(calls: Calls, weights: Array) -> tuple[Tree, Array]:
    """Builds the whole tree a level at a time, and returns it with the total weight of each node."""
    paths, width = calls.paths, max(len(calls.functions), 1)
    levels, totals = [np.zeros(1, np.int64)], [np.array([np.inf])]
    rows, ends = np.arange(len(weights)), np.zeros(len(weights), np.int64)
    size, depth = 1, 0
    while len(rows):
        edges, ids = np.unique(
            ends[rows] * width + paths.data[paths.starts[rows] + depth], return_inverse=True
        )
        levels.append(edges)
        totals.append(np.bincount(ids, weights[rows].astype(np.float64)))
        ends[rows] = size + ids
        size, depth = size + len(edges), depth + 1
        rows = rows[paths.lengths[rows] > depth]
    parent, site = np.divmod(np.concatenate(levels), width)
    return Tree(calls.functions, parent, site, ends), np.concatenate(totals)


def _with_gaps(paths: Ragged, lost: Array, gap: int) -> Ragged:
    """Replaces the last `lost` frames of each path with the gap and the leaf, where that makes it shorter."""
    cut = lost > 2
    leaves = paths.data[paths.starts + paths.lengths - 1]
    shorter = flatten(
        Ragged(paths.data, paths.starts, np.where(cut, paths.lengths - lost + 2, paths.lengths))
    )
    last = (shorter.starts + shorter.lengths - 1)[cut]
    shorter.data[last - 1], shorter.data[last] = gap, leaves[cut]
    return shorter
