"""The kernel's table for `count_by`, and its contents as a Store."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.bpf.raw import MapType, RawMap
from pyperfbpf.fields.store import Array, Mask, Ragged, Store
from pyperfbpf.filters.kernel.expressions import COMM
from pyperfbpf.filters.kernel.program import Action
from pyperfbpf.live.runtime.interpreters import PYTHON_HASH
from pyperfbpf.live.runtime.unwinding import Unwinding
from pyperfbpf.perf.decode import marked
from pyperfbpf.perf.decode_sideband import Misc
from pyperfbpf.perf.layout import LABEL_TEXTS
from pyperfbpf.symbols.stacks.chains import KERNEL

MAX_KEYS, MAX_STACKS = 1 << 18, 1 << 16

_COUNT = np.dtype([(name, "u8") for name, _ in ffi.typeof("struct ppb_count").fields])
_TEXT = np.dtype([("size", "i8"), ("bytes", "u1", lib.PPB_LABEL_VALUE)])


def count_table(action: Action) -> RawMap:
    """A stack or a label is in the key whole, so no two can collide."""
    entries = MAX_STACKS if action.sections or action.labels else MAX_KEYS
    return RawMap(MapType.HASH, "ppb_counts", _key_type(action).itemsize, _COUNT.itemsize, entries)


def read_counts(
    table: RawMap, action: Action, counters: Mapping[str, int], blank: Store, unwinding: Unwinding
) -> Store:
    """Largest first; then, if the table filled up, one row for all the rest."""
    key_bytes, value_bytes = table.dump()
    keys: Array = key_bytes.reshape(-1).view(_key_type(action))
    values: Array = value_bytes.reshape(-1).view(_COUNT)
    order = np.argsort(~values["count"], kind="stable")
    keys, values = keys[order], values[order]
    overflow: Mask = np.zeros(len(keys), np.bool_)
    if counters["overflow_count"]:
        keys, values = (np.append(rows, np.zeros(1, rows.dtype)) for rows in (keys, values))
        overflow = np.append(overflow, True)
        keys[".absent"][-1] = (1 << len(action.slots)) - 1
        values["count"][-1], values["period"][-1] = counters["overflow_count"], counters["overflow_period"]

    arrays: dict[str, Array | Ragged] = {
        name: keys[name].copy() for name in action.slots if name != "exec_id"
    }
    absent: dict[str, Mask] = {n: m for n, m in marked(keys[".absent"], list(action.slots)) if n in arrays}
    if action.sections:
        tails, sizes = np.divmod(np.maximum(keys[".bytes"], 0), 1 << 32)
        chains, lengths = keys[".chain"], sizes // 8
        used = np.arange(chains.shape[1]) < lengths[:, None]
        arrays["callchain"] = unwinding.with_tails(Ragged.packed(chains[used], lengths), tails)
        arrays["misc"] = np.where(chains[:, 0] == KERNEL, Misc.KERNEL, Misc.USER).astype(np.uint16)
        arrays = {"time": values["time"].copy(), "tid": values["tid"].astype(np.uint32)} | arrays
        arrays["pid"] = keys["pid"].astype(np.uint32)
        absent["callchain"] = lengths == 0
    if "python_stack" in action.sections:
        arrays[PYTHON_HASH] = keys[PYTHON_HASH]
        absent["callchain"] &= keys[PYTHON_HASH] == 0
    for name in LABEL_TEXTS[: len(action.labels)]:
        texts, sizes = keys[name]["bytes"], keys[name]["size"]
        arrays[name] = Ragged.packed(texts[np.arange(lib.PPB_LABEL_VALUE) < sizes[:, None]], sizes)
    arrays |= {"count": values["count"].copy(), "period": values["period"].copy(), "overflow": overflow}
    absent = {name: mask for name, mask in absent.items() if mask.any()}
    return Store(len(keys), arrays, blank.events, blank.machine, absent)


def _key_type(action: Action) -> np.dtype[np.void]:
    slots = [(name, "S16" if value == COMM else "u8") for name, value in action.slots.items()]
    chain = [(".bytes", "i8"), (".chain", f"({lib.PPB_CHAIN_WORDS - 1},)u8")] if action.sections else []
    python = [(PYTHON_HASH, "u8")] if "python_stack" in action.sections else []
    texts = [(name, _TEXT) for name in LABEL_TEXTS[: len(action.labels)]]
    return np.dtype([(".absent", "u8"), *slots, *chain, *python, *texts])
