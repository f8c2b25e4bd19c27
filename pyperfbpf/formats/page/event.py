"""Gathers what the page shows of one event."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyperfbpf.errors import printable
from pyperfbpf.fields.store import Array, EventInfo
from pyperfbpf.formats.calls import call_paths
from pyperfbpf.formats.keys import are_counts
from pyperfbpf.formats.page.facets import has, host_facets, memory_facets, named_facets, task_facet
from pyperfbpf.formats.page.heat import Addresses
from pyperfbpf.formats.page.measures import measures_of
from pyperfbpf.formats.page.rows import Columns, Span, describe_rows
from pyperfbpf.formats.page.tree import call_tree, describe_tree
from pyperfbpf.formats.profile import summarise, weigh
from pyperfbpf.samples.table import Table


def span_of(samples: Table) -> Span:
    times = np.ma.compressed(samples["time"]) if has(samples, "time") else np.zeros(0)
    return Span(int(times.min()), int(np.ptp(times))) if len(times) else Span(0, 0)


def describe_event(event: EventInfo, samples: Table, span: Span, share: float) -> dict[str, Any]:
    profile = summarise(samples, lines=True)
    tree = call_tree(call_paths(profile, lines=True), profile.weights)
    counts, weights = weigh(samples)
    measures = measures_of(event, samples)
    facets, times, addresses = list(named_facets(samples, weights)), None, None
    if not are_counts(samples) and len(samples):
        tasks = [
            task_facet(samples, name, field, weights)
            for name, field in (("process", "pid"), ("thread", "tid"))
            if has(samples, field)
        ]
        facets = [*tasks, *host_facets(samples, weights), *facets, *memory_facets(samples, weights)]
        times = _times(samples)
        if times is not None and has(samples, "pid") and has(samples, "addr"):
            addresses = Addresses(samples, tasks[0], weights)
            facets += [addresses.mappings] if addresses else []
    columns = Columns(tree.ends[profile.ids], counts, measures, facets, times, addresses)
    return {
        "event": printable(event.name),
        "counted": are_counts(samples),
        **describe_tree(tree),
        **describe_rows(columns, span, share),
    }


def _times(samples: Table) -> Array | None:
    """A timeline that left some samples out would not add up, so there is one only if all have a time."""
    if not has(samples, "time") or np.ma.is_masked(samples["time"]):
        return None
    return samples._column("time").values
