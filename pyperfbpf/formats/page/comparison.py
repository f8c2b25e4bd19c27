"""Gathers what the page shows of one event in two runs: one tree for both, and a weight for each."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pyperfbpf.errors import printable
from pyperfbpf.fields.store import Array, EventInfo, Ragged
from pyperfbpf.formats.calls import Calls, Function, call_paths
from pyperfbpf.formats.keys import MISSING, are_counts
from pyperfbpf.formats.page.facets import Facet, column_facet, facet, has, named_facets
from pyperfbpf.formats.page.measures import Measure, measures_of
from pyperfbpf.formats.page.rows import Columns, Span, describe_rows
from pyperfbpf.formats.page.tree import call_tree, describe_tree
from pyperfbpf.formats.profile import summarise, weigh
from pyperfbpf.samples.table import Table


class _Run(NamedTuple):
    calls: Calls
    path_shares: Array  # by path
    paths: Array  # by sample, as are the rest
    counts: Array
    weights: Array
    facets: dict[str, Facet]


def describe_comparison(old: tuple[EventInfo, Table], new: tuple[EventInfo, Table]) -> dict[str, Any]:
    before, after = _run(old[1]), _run(new[1])
    calls = _join_calls(before.calls, after.calls)
    tree = call_tree(calls, np.append(before.path_shares, after.path_shares))
    nodes = tree.ends[np.append(before.paths, after.paths + len(before.path_shares))]
    measures = [
        Measure("old", measures_of(*old)[0].unit, np.append(before.weights, np.zeros_like(after.weights))),
        Measure("new", measures_of(*new)[0].unit, np.append(np.zeros_like(before.weights), after.weights)),
    ]
    facets = [_join_facets(name, before, after) for name in {**before.facets, **after.facets}]
    columns = Columns(nodes, np.append(before.counts, after.counts), measures, facets)
    return {
        "event": " → ".join(dict.fromkeys(printable(event.name) for event, _ in (old, new))),
        "counted": are_counts(new[1]),
        "compared": [int(before.counts.sum()), int(after.counts.sum())],
        **describe_tree(tree),
        **describe_rows(columns, Span(0, 0), 1),
    }


def _run(samples: Table) -> _Run:
    profile = summarise(samples, lines=True)
    # With the thread's name at the root, a program that was renamed would have nothing in common with itself.
    labels = [tuple(pair for pair in pairs if pair[0] != "comm") for pairs in profile.labels]
    calls = call_paths(replace(profile, labels=labels))
    counts, weights = weigh(samples)
    facets = list(named_facets(samples, weights))
    if not are_counts(samples) and has(samples, "comm"):
        facets.append(column_facet(samples, "comm", weights))
    shares = profile.weights / (float(profile.weights.sum()) or 1)
    return _Run(calls, shares, profile.ids, counts, weights, {each.name: each for each in facets})


def _join_calls(old: Calls, new: Calls) -> Calls:
    """Matches functions by name alone, as `diff` does, since a rebuilt binary may be called something else."""
    by_name: dict[str, Function] = {f.name: f for f in (*old.functions, *new.functions)}
    numbers = {name: number for number, name in enumerate(by_name)}
    data = [
        np.array([numbers[function.name] for function in calls.functions], np.int32)[calls.paths.data]
        for calls in (old, new)
    ]
    paths = Ragged.packed(np.concatenate(data), np.append(old.paths.lengths, new.paths.lengths))
    return Calls(list(by_name.values()), paths)


def _join_facets(name: str, old: _Run, new: _Run) -> Facet:
    first, second = (
        run.facets.get(name) or Facet(name, [MISSING], np.zeros(len(run.counts), np.int32))
        for run in (old, new)
    )
    values = [*first.values, *second.values]
    index = np.append(first.ids, second.ids + len(first.values))
    return facet(name, index, np.append(old.counts, new.counts), values.__getitem__)
