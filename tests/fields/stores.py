"""Samples made from plain Python values."""

import numpy as np

from pyperfbpf.analysis.samples import Samples
from pyperfbpf.fields.store import BRANCH, EventInfo, Machine, Ragged, Store
from pyperfbpf.fields.table import find_field
from pyperfbpf.symbols.history.history import History

CYCLES = EventInfo("cycles", b"")
FAULTS = EventInfo("page-faults", b"", exact_addr=True)
IBS_OP = EventInfo("ibs_op//", b"", ibs="op")
IBS_FETCH = EventInfo("ibs_fetch//", b"", ibs="fetch")

_RAGGED = {"raw": np.uint8, "branches": BRANCH, "callchain": np.uint64}
_OTHERS = {"misc": np.uint16, "event": np.uint16, "overflow": np.bool_}


def samples_of(arrays, events=(CYCLES,), cpuid=None, absent=None, columns=None):
    machine = Machine("x86_64", cpuid=cpuid)
    length = len(next(iter(arrays.values())))
    masks = {name: np.array(mask, bool) for name, mask in (absent or {}).items()}
    store = Store(length, {name: _array(name, rows) for name, rows in arrays.items()}, events, machine, masks)
    return Samples(
        store, columns or [name for name in arrays if name not in ("misc", "callchain")], History(machine)
    )


def _array(name, rows):
    if name in _RAGGED:
        lengths = np.array([len(row) for row in rows], np.int64)
        data = np.array([item for row in rows for item in row], _RAGGED[name])
        return Ragged(data, np.cumsum(lengths) - lengths, lengths)
    field = find_field(name, "x86_64")
    return np.array(rows, field.dtype if field else _OTHERS.get(name, np.uint64))
