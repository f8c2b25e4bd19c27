"""Call chains as perf has them: addresses, leaf first, after markers that say whose they are."""

from typing import Any

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.fields.ragged import flatten
from pyperfbpf.fields.read import times_of
from pyperfbpf.fields.store import Array, Mask, Ragged, Store
from pyperfbpf.perf.attr import Attr
from pyperfbpf.perf.pointers import pointer
from pyperfbpf.symbols.history.spaces import Spaces

HYPERVISOR, KERNEL, USER, FIRST_MARKER = (np.uint64(2**64 - n) for n in (32, 128, 512, 4095))
#: The kernel's default limit, perf_event_max_stack.
MOST_FRAMES = 127


def column(store: Store, name: str) -> Array | None:
    array = store.arrays.get(name)
    return None if isinstance(array, Ragged) else array


def rows_of(store: Store, name: str, dtype: type[np.generic]) -> Ragged:
    """A ragged array, with empty rows for the samples that lack it."""
    rows = store.arrays.get(name)
    if not isinstance(rows, Ragged):
        nothing = np.zeros(store.length, np.int64)
        return Ragged(np.empty(0, dtype), nothing, nothing)
    absent = store.absent.get(name)
    return rows if absent is None else Ragged(rows.data, rows.starts, np.where(absent, 0, rows.lengths))


def states_of(store: Store, spaces: Spaces) -> Array:
    """Returns the state in `spaces` of each sample's process, or -1 where it is unknown."""
    if "pid" not in store.arrays:
        return np.full(store.length, -1, np.int64)
    states = spaces.states(store.flat("pid"), times_of(store))
    return np.where(store.absent["pid"], -1, states) if "pid" in store.absent else states


def leaves(store: Store) -> Ragged:
    """Each sample's `ip` as a chain."""
    ip, misc = column(store, "ip"), column(store, "misc")
    if ip is None:
        return rows_of(store, "ip", np.uint64)
    words = np.empty((store.length, 2), np.uint64)
    words[:, 1] = ip
    # The address decides where it can: with skid, a sample's mode is not always its address's.
    words[:, 0] = np.where(ip >= np.uint64(2**63), KERNEL, USER)
    if misc is not None:
        words[(misc & 7 == 1) & (ip < 2**32) & (ip >= 2**31), 0] = KERNEL
        words[misc & 7 > 2, 0] = HYPERVISOR  # or a guest: nothing of ours names either
    lengths = np.where(store.absent.get("ip", np.zeros(store.length, bool)), 0, 2)
    return Ragged(words.ravel(), np.arange(0, words.size, 2), lengths)


def from_ip(store: Store) -> Ragged:
    """Returns the call chains with each sample's `ip` as their leaf. A sample without a chain has an empty row.

    A precise event measures one instruction, and its call chain is taken a little later, where the interrupt
    lands. If the thread entered the kernel in between, the kernel's frames are not the instruction's callers,
    and go. If it left the kernel, only `ip` is known of its time there. `start_at_ip` in csrc/bpf/readers.h does
    the same.
    """
    chains, ip = rows_of(store, "callchain", np.uint64), column(store, "ip")
    if ip is None:
        return chains
    rows = np.flatnonzero((chains.lengths > 1) & ~store.absent.get("ip", np.zeros(store.length, bool)))
    rows = rows[chains.data[chains.starts[rows] + 1] != ip[rows]]
    own, first = leaves(store.take(rows)).data.reshape(-1, 2), chains.data[chains.starts[rows]]
    ours = (own[:, 0] != HYPERVISOR) & ((first == KERNEL) | (first == USER))
    rows, own, first = rows[ours], own[ours], first[ours]
    if not len(rows):
        return chains

    old = flatten(chains[rows])
    ends = old.starts + old.lengths
    user_markers = np.append(np.flatnonzero(old.data == USER), len(old.data))
    user_starts = np.minimum(user_markers[np.searchsorted(user_markers, old.starts)], ends)
    entered, left = (first == KERNEL) & (own[:, 0] == USER), (first == USER) & (own[:, 0] == KERNEL)
    callers = np.minimum(np.where(entered, user_starts, old.starts) + 2 * ~left, ends)
    # A chain that loses frames no longer shows by its depth that it was cut off, so it gets the mark.
    depths = np.add.reduceat(old.data < FIRST_MARKER, old.starts)
    cut = entered & ((depths >= frame_limit(store)) | (user_starts == ends))
    # Each new chain is three pieces: the marker and `ip`, the callers, and perhaps the mark.
    data = np.concatenate([old.data, own.ravel(), [USER]])
    starts, lengths = np.empty((2, len(rows), 3), np.int64)
    starts[:, 0], starts[:, 1], starts[:, 2] = (
        len(old.data) + 2 * np.arange(len(rows)),
        callers,
        len(data) - 1,
    )
    lengths[:, 0], lengths[:, 1], lengths[:, 2] = 2, ends - callers, cut
    new = Ragged.packed(flatten(Ragged(data, starts.ravel(), lengths.ravel())).data, lengths.sum(axis=1))
    starts, lengths = chains.starts.copy(), chains.lengths.copy()
    starts[rows], lengths[rows] = len(chains.data) + new.starts, new.lengths
    return Ragged(np.concatenate([chains.data, new.data]), starts, lengths)


def frame_limit(store: Store) -> int:
    limits = (Attr.unpack(event.attr).sample_max_stack or MOST_FRAMES for event in store.events)
    return min(limits, default=MOST_FRAMES)


def marked_truncated(chains: Ragged) -> Mask:
    """Finds the chains that unwinding could not finish.

    Such a chain ends with a marker that no address follows. perf skips that marker.
    """
    marked = chains.lengths > 1
    last = (chains.starts + chains.lengths - 1)[marked]
    marked[marked] = (chains.data[last] == USER) & (chains.data[last - 1] != KERNEL)
    return marked


def distinct(rows: Ragged, states: Array) -> tuple[Array, Array]:
    """Numbers the rows, so that those with the same chain and state share a number.

    Returns each row's number, and the first row that has each number.
    """
    ids, firsts = np.empty((2, len(states)), np.int64)
    c_rows, _keep = for_c(rows)
    count = lib.ppb_distinct_chains(c_rows, *(pointer("int64_t", array) for array in (states, ids, firsts)))
    if count < 0:
        raise MemoryError
    return ids, firsts[:count]


def for_c(chains: Ragged) -> tuple[Any, object]:
    """A `struct ppb_chains *`, and what must be kept for as long as it is used."""
    parts = (
        pointer("uint64_t", chains.data),
        *(pointer("int64_t", a) for a in (chains.starts, chains.lengths)),
    )
    return ffi.new("struct ppb_chains *", [*parts, len(chains.starts)]), parts
