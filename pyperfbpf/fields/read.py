"""Reads a field's values from a Store, and applies the field's rule for when a value is missing."""

from __future__ import annotations

import numpy as np

from pyperfbpf.fields import data_src, ibs, processors
from pyperfbpf.fields.store import Array, Mask, Store
from pyperfbpf.fields.table import Field, fields_of

_CPU_MODE = 7
_END_OF_TIME = np.uint64(2**64 - 1)
_MODES = {"kernel": (1, 4), "user": (2, 5)}  # PERF_RECORD_MISC_*: the host's, and a guest's
_MISSING_AT_ZERO = frozenset({"phys_addr", "data_pgsz", "code_pgsz", "weight", "weight2", "weight3"})
_LATER_WEIGHTS = {"weight2": 2, "weight3": 3}


def is_recorded(store: Store, field: Field) -> bool:
    """Says whether the store holds the field, or the arrays that it is computed from."""
    if field.name in store.arrays:
        return field.name not in store.incidental
    if field.ibs and not any(event.ibs in field.ibs for event in store.events):
        return False
    return all(name in store.arrays for name in field.stored)


def read_field(store: Store, name: str) -> tuple[Array, Mask | None]:
    """Returns the values of a recorded field of fixed size, or of any other flat array, and a mask of the
    missing.

    The mask is None if no sample of these events can lack the field. That does not depend on the samples at
    hand, so a column has the same type in every batch.
    """
    field = fields_of(store.machine.arch).get(name)
    if field is None or name in store.texts:
        return store.flat(name), store.absent.get(name)
    if name in store.arrays:
        values, missing = store.flat(name).astype(field.dtype, copy=False), absent(store, name)
    else:
        values, missing = _derive(store, field)
        missing = either(missing, absent(store, field.stored[0]))
    if name == "addr":
        exact = [event.exact_addr for event in store.events]
        return values, missing if all(exact) else either(missing, (values == 0) & ~_by_event(store, exact))
    if number := _LATER_WEIGHTS.get(name):
        most = processors.pebs_weights(store.machine)
        measured = [number <= (2 if event.ibs else most) for event in store.events]
        values = values if all(measured) else values * _by_event(store, measured)
    if name in _MISSING_AT_ZERO:
        return values, either(missing, values == 0)
    return values, np.zeros(store.length, np.bool_) if field.missing and missing is None else missing


def absent(store: Store, name: str) -> Mask | None:
    """Returns a mask of the samples that did not carry an array, or None if all did.

    With several events, or with counts, a mask is returned even if it marks nothing, since other rows of the
    same recording may lack the array.
    """
    mask = store.absent.get(name)
    mixed = len(store.events) > 1 or store.counted
    return mask if mask is not None and (mixed or mask.any()) else None


def either(first: Mask | None, second: Mask | None) -> Mask | None:
    """Returns the union of two masks, where None stands for a mask that marks nothing."""
    if first is None or second is None:
        return second if first is None else first
    return first | second


def times_of(store: Store) -> Array:
    """Returns the time at which to look up each sample's names. Without a time of its own, that is the end."""
    if "time" not in store.arrays:
        return np.full(store.length, _END_OF_TIME)
    missing = absent(store, "time")
    return store.flat("time") if missing is None else np.where(missing, _END_OF_TIME, store.flat("time"))


def _by_event(store: Store, answers: list[bool]) -> Mask:
    """Takes one answer for each event, and returns for each sample the answer for its event."""
    if "event" not in store.arrays:
        return np.full(store.length, answers[0])
    chosen: Mask = np.array(answers)[store.flat("event")]
    return chosen


def _derive(store: Store, field: Field) -> tuple[Array, Mask | None]:
    if field.reader == "mem":
        return data_src.decode(store.flat("data_src"), field.name), None
    if field.reader == "ibs":
        return _read_ibs(store, field)
    if field.reader == "raw_size":
        return store.ragged("raw").lengths.astype(field.dtype), None
    mode = store.flat("misc") & _CPU_MODE
    host, guest = _MODES[field.name]
    return (mode == host) | (mode == guest), None


def _read_ibs(store: Store, field: Field) -> tuple[Array, Mask]:
    raw, name = store.ragged("raw"), field.name.removeprefix("ibs.")
    errata = processors.has_ibs_errata(store.machine.cpuid)
    values, missing = np.zeros(store.length, field.dtype), np.ones(store.length, np.bool_)
    for pmu in field.ibs:
        answers = [event.ibs == pmu for event in store.events]
        if any(answers):
            rows = slice(None) if all(answers) else np.flatnonzero(_by_event(store, answers))
            values[rows], missing[rows] = ibs.decode(raw[rows], name, pmu, errata)
    return values, missing
