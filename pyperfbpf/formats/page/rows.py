"""The page's table of samples. Those that it cannot tell apart share a row, so coarser time means fewer rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from pyperfbpf.fields.store import Array
from pyperfbpf.formats.page.facets import Facet
from pyperfbpf.formats.page.heat import Addresses
from pyperfbpf.formats.page.measures import Measure
from pyperfbpf.formats.page.packing import pack, pack_steps
from pyperfbpf.samples.ranking import combine

MOST_ROWS = 1_200_000
MOST_BYTES = 8_000_000  # of the rows, as they are in the page

#: The most steps of time and blocks of addresses, from the finest to the coarsest.
_DETAIL = ((10_000_000, 1 << 18), (10_000, 1 << 15), (1_000, 1 << 12), (200, 1 << 10), (50, 256), (10, 64))


class Span(NamedTuple):
    """The time that a page covers, in nanoseconds. All of its events share it, and so can share a selection."""

    start: int
    length: int


@dataclass(frozen=True)
class Columns:
    """What the page knows of each sample of one event."""

    nodes: Array  # where in the call tree its stack ends
    counts: Array
    measures: Sequence[Measure]
    facets: Sequence[Facet]
    times: Array | None = None
    addresses: Addresses | None = None


def describe_rows(columns: Columns, span: Span, share: float) -> dict[str, Any]:
    """Describes the samples in as much detail as fits in this `share` of the page's room."""
    length = len(columns.nodes)
    # A context is a combination of one value from each facet, which is stored once for all its rows.
    contexts, examples = combine((facet.ids for facet in columns.facets), length)
    nothing = np.zeros(length, np.int64)
    for level, (most_ticks, most_blocks) in enumerate(_DETAIL):
        last = level == len(_DETAIL) - 1 or columns.times is None
        step, ticks = _step(span.length, most_ticks), nothing
        if columns.times is not None:
            ticks = ((columns.times - np.uint64(span.start)) // np.uint64(step)).astype(np.int64)
        blocks = columns.addresses.blocks(most_blocks) if columns.addresses else None
        places = blocks.ids if blocks else nothing
        ids, members = combine((ticks, contexts, columns.nodes, places), length)
        if len(members) > max(share * MOST_ROWS, 1) and not last:
            continue
        rows = {
            "tick": pack_steps(ticks[members]),
            "context": pack(contexts[members]),
            "node": pack(columns.nodes[members]),
            "block": pack(places[members]),
            "count": pack(_sums(ids, columns.counts)),
        }
        weights = [pack(_sums(ids, measure.values)) for measure in columns.measures]
        if last or sum(len(packed["bytes"]) for packed in (*rows.values(), *weights)) <= share * MOST_BYTES:
            break
    time = {"step": step, "ticks": span.length // step + 1, "coarsened": level > 0}
    return {
        "samples": int(columns.counts.sum()),
        "rows": rows,
        "measures": [
            {
                "name": measure.name,
                "unit": measure.unit,
                "missing": measure.missing,
                "total": float(measure.values.sum(dtype=np.float64)),
                "values": values,
            }
            for measure, values in zip(columns.measures, weights, strict=True)
        ],
        "contexts": len(examples),
        "facets": [
            {"name": facet.name, "values": facet.values, "ofContext": pack(facet.ids[examples])}
            for facet in columns.facets
        ],
        "time": None if columns.times is None else time,
        "heat": blocks and blocks.described,
    }


def _step(length: int, most: int) -> int:
    """The shortest round time, of a microsecond or more, that cuts `length` into at most `most` steps."""
    steps = (digit * 10**power for power in count(3) for digit in (1, 2, 5))
    return int(next(step for step in steps if length // step < most))


def _sums(ids: Array, values: Array) -> Array:
    """Adds up values by row, as floats like the browser's. Whole numbers stay integers, which pack better."""
    sums = np.bincount(ids, values.astype(np.float64))
    return sums.astype(np.uint64) if values.dtype.kind != "f" and sums.max(initial=0) < 2**63 else sums
