"""What the page can weigh samples by."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyperfbpf.fields.store import Array, EventInfo
from pyperfbpf.formats.keys import are_counts
from pyperfbpf.formats.profile import unit, weigh
from pyperfbpf.samples.table import Table

#: Columns that are offered as weights wherever they were measured, with their units.
_ALWAYS_OFFERED = {"weight": "cycles", "wait": "nanoseconds"}


class Measure(NamedTuple):
    """Something that samples can be weighed by."""

    name: str
    unit: str
    values: Array  # by sample, with 0 where it is missing
    missing: int = 0  # how many samples lack it


def measures_of(event: EventInfo, samples: Table) -> list[Measure]:
    """The first is the weight that the samples are being saved with, which the page opens with."""
    store = samples._store
    by_period = Table(replace(store, weight=None), samples.columns, samples._history)
    measures = {"period": Measure("period", unit(event, by_period), weigh(by_period)[1])}
    for name, its_unit in _ALWAYS_OFFERED.items():
        if name in store.arrays and name not in store.texts and not are_counts(samples):
            values, missing, _ = samples._column(name)
            known = values if missing is None else np.where(missing, 0, values)
            if known.any() and known.min() >= 0:
                measures[name] = Measure(name, its_unit, known, 0 if missing is None else int(missing.sum()))
    chosen = store.weight or "period"
    first = measures.pop(chosen, None) or Measure(chosen, unit(event, samples), weigh(samples)[1])
    return [first, *measures.values()]
