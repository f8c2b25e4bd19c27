"""The tree and the totals, against plain loops over random paths."""

import random
from collections import Counter

import numpy as np
import pytest

from pyperfbpf.fields.store import Ragged
from pyperfbpf.formats.calls import Calls, Function, call_tree, own_weights, total_weights


@pytest.mark.parametrize("most_nodes", [1, 30, 10_000])
@pytest.mark.parametrize("seed", range(5))
def test_random_paths(seed, most_nodes):
    chance = random.Random(seed)
    paths = [tuple(chance.choices(range(4), k=chance.randint(1, 7))) for _ in range(300)]
    weights = [chance.randint(1, 2**54) for _ in paths]  # more than a float holds
    below, ending, own, total = Counter(), Counter(), Counter(), Counter()
    for path, weight in zip(paths, weights, strict=True):
        below.update({path[:depth]: weight for depth in range(len(path) + 1)})
        total.update(dict.fromkeys(path, weight))
        ending[path] += weight
        own[path[-1]] += weight

    lengths = np.array([len(path) for path in paths])
    rows = Ragged(np.concatenate(paths).astype(np.int32), np.cumsum(lengths) - lengths, lengths)
    calls, weights = (
        Calls([Function(name, "", "user") for name in "abcd"], rows),
        np.array(weights, np.uint64),
    )
    assert dict(enumerate(own_weights(calls, weights).tolist())) == own
    assert dict(enumerate(total_weights(calls, weights).tolist())) == total

    tree, nodes = call_tree(calls, weights, most_nodes), [()]
    for parent, function in zip(tree.parent[1:].tolist(), tree.function[1:].tolist(), strict=True):
        nodes.append((*nodes[parent], function))
    assert len(nodes) <= most_nodes
    assert bool(tree.pruned) == (len(below) > most_nodes)
    assert dict(zip(nodes, tree.total.tolist(), strict=True)) == {
        p: n for p, n in below.items() if n > tree.pruned
    }
    assert tree.own.tolist() == [ending[path] for path in nodes]
