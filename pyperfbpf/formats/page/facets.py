"""The ways in which the page divides samples: by process, thread, label, state and so on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyperfbpf.errors import printable
from pyperfbpf.fields.data_src import LEVEL_NA
from pyperfbpf.fields.store import Array
from pyperfbpf.formats.keys import MISSING, are_counts, count_keys, value_text
from pyperfbpf.samples.offline import refusal
from pyperfbpf.samples.ranking import combine, group
from pyperfbpf.samples.table import Table
from pyperfbpf.symbols.history.joined import runs_of

MOST_VALUES = 5_000
OTHERS = "[others]"
#: The page finds these facets by their names, which a column of the user's may have too.
_OUR_NAMES = ("process", "thread", "latency", "mapping")


class Facet(NamedTuple):
    """One way of dividing samples. Each sample has one of its values."""

    name: str
    values: list[str]
    ids: Array  # by sample: which of the values it has


def has(samples: Table, field: str) -> bool:
    return refusal(samples._store, field) is None


def named_facets(samples: Table, weights: Array) -> Iterator[Facet]:
    """The facets whose values mean the same in any run: the keys of counts, or the columns of strings."""
    if are_counts(samples):
        names = [name for name in count_keys(samples) if name != "stack"]
    else:
        names = list(samples._store.texts)
    for name in names:
        made = column_facet(samples, name, weights)
        yield made._replace(name=f"{name} (column)") if name in _OUR_NAMES else made


def column_facet(samples: Table, name: str, weights: Array) -> Facet:
    keys, index = group(samples._column(name))
    values = keys.tolist()
    return facet(printable(name), index, weights, lambda number: value_text(name, values[number]))


def host_facets(samples: Table, weights: Array) -> Iterator[Facet]:
    if _is_from_several_hosts(samples):
        yield column_facet(samples, "host", weights)


def task_facet(samples: Table, name: str, field: str, weights: Array) -> Facet:
    """Divides by "pid" or "tid". Names can be shared and can change, so each id is shown with its last name."""
    ids, index = group(samples._column(field))
    hosts, host = group(samples._column("host"))
    tasks, members = combine((host, index), len(samples))
    np.maximum.at(members, tasks, np.arange(len(samples)))
    names, several = _thread_names(samples, members, field), _is_from_several_hosts(samples)

    def text(task: int) -> str:
        number, comm = ids[index[members[task]]], names[task]
        if number is None:
            return MISSING
        where = f" on {value_text('host', hosts[host[members[task]]])}" if several else ""
        return (f"{printable(comm)} ({number})" if comm else str(number)) + where

    return facet(name, tasks, weights, text)


def _is_from_several_hosts(samples: Table) -> bool:
    return len({run.machine.host for run in runs_of(samples._history)}) > 1


def _thread_names(samples: Table, rows: Array, field: str) -> list[str | None]:
    """The names of these rows' threads or, for "pid", of their main threads, which may have no samples."""
    store = samples._store.take(rows)
    if field == "pid":
        arrays = {name: array for name, array in store.arrays.items() if name != "comm"}
        absent = {name: mask for name, mask in store.absent.items() if name != "comm"}
        store = replace(store, arrays={**arrays, "tid": store.flat("pid")}, absent=absent)
    few = Table(store, samples.columns, samples._history)
    names: list[str | None] = few["comm"].tolist() if has(few, "comm") else [None] * len(rows)
    return names


def memory_facets(samples: Table, weights: Array) -> Iterator[Facet]:
    """The level that served each access, and its latency to a power of two, if the event measures them."""
    if has(samples, "mem_lvl") and (samples["mem_lvl"] != LEVEL_NA).any():
        yield column_facet(samples, "mem_lvl", weights)
    if has(samples, "weight") and (latency := np.ma.filled(samples["weight"], 0)).any():
        bits = np.frexp(latency.astype(np.float64))[1]
        yield facet("latency", bits, weights, lambda n: f"{1 << n - 1}..{1 << n}" if n else MISSING)


def facet(name: str, index: Array, weights: Array, text: Callable[[int], str]) -> Facet:
    """Makes a facet of the numbers that occur in `index`. If they are too many, the lightest become one."""
    present = np.flatnonzero(np.bincount(index))
    kept = present
    if len(present) > MOST_VALUES:
        totals = np.bincount(index, weights.astype(np.float64))[present]
        kept = np.sort(present[np.argsort(-totals, kind="stable")[:MOST_VALUES]])
    values: dict[str, int] = {}
    numbers = [values.setdefault(text(number), len(values)) for number in kept.tolist()]
    others = values.setdefault(OTHERS, len(values)) if len(kept) < len(present) else 0
    renumbered = np.full(int(index.max(initial=0)) + 1, others, np.int32)
    renumbered[kept] = numbers
    return Facet(name, list(values), renumbered[index])
