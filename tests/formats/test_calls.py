"""The page's tree and the totals, against plain loops over random paths."""

import random
from collections import Counter

import numpy as np
import pytest

from pyperfbpf.fields.store import Ragged
from pyperfbpf.formats.calls import Calls, Function, own_weights, total_weights
from pyperfbpf.formats.page import tree


@pytest.mark.parametrize("most_nodes", [2, 60, 10_000])
@pytest.mark.parametrize("seed", range(5))
def test_random_paths(seed, most_nodes, monkeypatch):
    chance = random.Random(seed)
    paths = [tuple(chance.choices(range(4), k=chance.randint(1, 7))) for _ in range(300)]
    weights = [chance.randint(1, 2**54) for _ in paths]  # more than a float holds
    below, own, total = Counter(), Counter(), Counter()
    for path, weight in zip(paths, weights, strict=True):
        below.update({path[:depth]: weight for depth in range(len(path) + 1)})
        total.update(dict.fromkeys(path, weight))
        own[path[-1]] += weight

    lengths = np.array([len(path) for path in paths])
    rows = Ragged.packed(np.concatenate(paths).astype(np.int32), lengths)
    calls = Calls([Function(name, "", "native") for name in "abcd"], rows)
    weights = np.array(weights, np.uint64)
    assert dict(enumerate(own_weights(calls, weights).tolist())) == own
    assert dict(enumerate(total_weights(calls, weights).tolist())) == total

    monkeypatch.setattr(tree, "MOST_NODES", most_nodes)
    grown, nodes = tree.call_tree(calls, weights), [()]
    for parent, site in zip(grown.parent[1:].tolist(), grown.site[1:].tolist(), strict=True):
        nodes.append((*nodes[parent], site))
    assert len(set(nodes)) == len(nodes) and (np.diff(grown.parent) >= 0).all()
    assert grown.shortened == (len(below) > most_nodes)
    heaviest = {path for path, _ in below.most_common(most_nodes // 2 if grown.shortened else None)}
    lightest = min(map(below.get, heaviest))
    for path, end in zip(paths, grown.ends.tolist(), strict=True):
        kept = max(depth for depth in range(len(path) + 1) if below[path[:depth]] >= lightest)
        assert nodes[end] == (path if len(path) - kept <= 2 else (*path[:kept], 4, path[-1]))
