"""From samples to named stacks. Each distinct stack is walked once, and each distinct address named once."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.fields.ragged import flatten
from pyperfbpf.fields.store import Array, Mask, Ragged, Store
from pyperfbpf.perf.pointers import pointer
from pyperfbpf.symbols.binaries.binary import Binary, SourceLine
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.joined import JoinedHistory, by_run
from pyperfbpf.symbols.history.mappings import may_be_generated, plain_path
from pyperfbpf.symbols.history.spaces import Spaces, code_spaces, groups
from pyperfbpf.symbols.origins.finder import BinaryFinder
from pyperfbpf.symbols.origins.kernel import kernel_parts
from pyperfbpf.symbols.runtimes import jit
from pyperfbpf.symbols.runtimes.cpython import codes
from pyperfbpf.symbols.stacks import chains
from pyperfbpf.symbols.stacks.frames import TRUNCATED, Frame, Stacks, joined_stacks
from pyperfbpf.symbols.stacks.python import innermost_frames, with_python
from pyperfbpf.symbols.stacks.unwind import unwind

__all__ = ["TRUNCATED", "Frame", "Stacks", "resolve_innermost", "resolve_leaves", "resolve_stacks"]

#: struct ppb_site
_SITE = np.dtype([("address", "u8"), ("mapping", "i4"), ("pid", "u4"), ("returns", "u8")])
_UNKNOWN: list[SourceLine] = [(None, None, None)]


def resolve_stacks(store: Store, history: History, *, lines: bool = True, merged: bool = False) -> Stacks:
    """Names the stack of each sample. One that has no frames of any kind gets its `ip` alone.

    Without `lines` no DWARF is read, so there are no files, lines or inlined functions. With `merged`, one
    instruction of a binary is one frame, wherever processes have loaded it, and has its address in one of them.
    """
    if isinstance(history, JoinedHistory):
        runs = [(at, resolve_stacks(part, run, lines=lines)) for at, part, run in by_run(store, history)]
        return joined_stacks(store.length, runs)
    store = unwind(store, history)
    rows = chains.from_ip(store)
    bare = rows.lengths == 0
    if codes.ARRAY in store.arrays:
        bare &= chains.rows_of(store, codes.ARRAY, np.uint64).lengths == 0
    if bare.any():
        leaves = chains.leaves(store)
        rows = Ragged(
            np.concatenate([rows.data, leaves.data]),
            np.where(bare, len(rows.data) + leaves.starts, rows.starts),
            np.where(bare, leaves.lengths, rows.lengths),
        )
    native = _resolve(store, rows, history, lines, merged)
    return with_python(native, store, history) if codes.ARRAY in store.arrays else native


def resolve_leaves(store: Store, history: History) -> Stacks:
    """Each sample's `ip`, as one frame."""
    return _resolve(store, chains.leaves(store), history, lines=False)


def resolve_innermost(store: Store, history: History, *, lines: bool) -> tuple[Array, list[Frame]]:
    """Each sample's innermost Python frame or, if it has none, its native leaf, as an index into a list of frames."""
    indices, frames = innermost_frames(store, history)
    others = store.take(np.flatnonzero(indices < 0))
    if "ip" in store.arrays:
        native = _resolve(others, chains.leaves(others), history, lines)
    else:
        native = resolve_stacks(others, history, lines=lines)
    leaves = np.full(len(native.truncated), len(native.frames))
    leaves[native.stacks.lengths > 0] = native.stacks.data[native.stacks.starts[native.stacks.lengths > 0]]
    indices[indices < 0] = len(frames) + leaves[native.ids]
    return indices, [*frames, *native.frames, Frame(0, None, None, None, None)]


def _resolve(store: Store, rows: Ragged, history: History, lines: bool, merged: bool = False) -> Stacks:
    spaces = history.derived(code_spaces)
    states = chains.states_of(store, spaces)
    ids, firsts = chains.distinct(rows, states)
    rows = rows[firsts]
    entries, depths, sites = _distinct_sites(rows, states[firsts], spaces)
    truncated = (depths >= chains.frame_limit(store)) | chains.marked_truncated(rows)
    if merged:
        kept, renumbered = _same_instructions(sites, spaces, history)
        sites, stacks = sites[kept], Ragged.packed(renumbered[entries].astype(np.uint64), depths)
        same, firsts = chains.distinct(stacks, truncated.astype(np.int64))
        ids, truncated, stacks = same[ids], truncated[firsts], flatten(stacks[firsts])
        entries, depths = stacks.data.astype(np.int32), stacks.lengths

    named: list[tuple[str | None, list[SourceLine]]] = [(None, _UNKNOWN)] * len(sites)
    for members, module, found in _name_sites(sites, spaces, history, lines):
        for member, own in zip(members.tolist(), found, strict=True):
            named[member] = module, own
    frames = [
        Frame(address, symbol, module, file, line)
        for address, (module, found) in zip(sites["address"].tolist(), named, strict=True)
        for symbol, file, line in found
    ]
    inlined: Mask = np.zeros(len(frames), bool)
    if len(frames) > len(sites):
        first_frames = np.cumsum([0, *(len(found) for _, found in named)])
        entries, depths = _expand(entries, depths, first_frames)
        inlined = np.isin(np.arange(len(frames)) + 1, first_frames, invert=True)
    return Stacks(ids, Ragged.packed(entries, depths), frames, truncated, inlined)


def _distinct_sites(rows: Ragged, states: Array, spaces: Spaces) -> tuple[Array, Array, Array]:
    entries, depths = np.empty(rows.lengths.sum(), np.int32), np.empty(len(states), np.int64)
    private = [m is not None and may_be_generated(m.path) for m in spaces.mappings]
    c_rows, _keep = chains.for_c(rows)
    out = ffi.new("struct ppb_site **")
    count = lib.ppb_distinct_sites(
        c_rows, pointer("int64_t", states), spaces.tree, pointer("uint32_t", spaces.pids), private,
        pointer("int32_t", entries), pointer("int64_t", depths), out,
    )  # fmt: skip
    sites = ffi.gc(out[0], lib.free)
    if count < 0:
        raise MemoryError
    return entries[: depths.sum()], depths, np.frombuffer(ffi.buffer(sites, count * _SITE.itemsize)[:], _SITE)


def _same_instructions(sites: Array, spaces: Spaces, history: History) -> tuple[Array, Array]:
    """Returns one site for each instruction, and for every site the index of its own among those."""
    changes, which = np.unique(sites["mapping"], return_inverse=True)
    finder, numbers = BinaryFinder(history), dict[Binary, int]()
    binaries, biases = np.zeros((2, len(changes)), np.uint64)
    for index, change in enumerate(changes.tolist()):
        if change >= 0 and (mapping := spaces.mappings[change]) and (found := finder.locate(mapping)):
            binaries[index], biases[index] = numbers.setdefault(found[0], len(numbers) + 1), found[1]
    # A site outside any binary stays on its own.
    offsets = np.where(
        binaries[which], sites["address"] - biases[which], np.arange(len(sites), dtype=np.uint64)
    )
    words = np.stack([binaries[which], offsets, sites["returns"]], axis=1).ravel()
    keys = Ragged.packed(words, np.full(len(sites), 3))
    renumbered, kept = chains.distinct(keys, np.zeros(len(sites), np.int64))
    return kept, renumbered


def _expand(entries: Array, depths: Array, first_frames: Array) -> tuple[Array, Array]:
    lengths = np.empty_like(depths)
    sites = pointer("int32_t", entries), pointer("int64_t", depths), len(depths)
    firsts, out = pointer("int32_t", first_frames), pointer("int64_t", lengths)
    frames = np.empty(lib.ppb_expand_sites(*sites, firsts, ffi.NULL, out), np.int32)
    lib.ppb_expand_sites(*sites, firsts, pointer("int32_t", frames), out)
    return frames, lengths


def _name_sites(
    sites: Array, spaces: Spaces, history: History, lines: bool
) -> Iterator[tuple[Array, str, list[list[SourceLine]]]]:
    """Yields the indices of some sites at a time, with their module and their source lines.

    A site is a distinct address in a distinct mapping. A later answer for a site replaces an earlier one.
    """
    addresses = sites["address"] - sites["returns"]
    finder = BinaryFinder(history)
    in_binaries: defaultdict[Binary, list[tuple[Array, int]]] = defaultdict(list)
    generated: defaultdict[tuple[int, tuple[int, ...]], list[Array]] = defaultdict(list)
    for change, members in groups(sites["mapping"]):
        mapping = spaces.mappings[change] if change >= 0 else None
        if change == lib.PPB_SITE_KERNEL:
            for part in kernel_parts(history):
                inside = members[(addresses[members] >= part.start) & (addresses[members] < part.end)]
                names: list[str | None] = [None] * len(inside)
                if part.symbols:
                    names = part.symbols.names_at(addresses[inside] - np.uint64(part.bias))
                # Padding makes no calls, so an address just past it is where an interrupt came.
                yield inside, part.name, [[(n and n.removeprefix("__pfx_"), None, None)] for n in names]
        elif mapping and (found := finder.locate(mapping)):
            in_binaries[found[0]].append((members, found[1]))
        elif mapping and may_be_generated(mapping.path):
            for pid, own in groups(sites["pid"][members]):
                generated[pid, jit.makers_of(history, mapping)].append(members[own])
        elif mapping:
            yield members, plain_path(mapping.path), [_UNKNOWN] * len(members)
    for binary, parts in in_binaries.items():
        in_file = np.concatenate([addresses[members] - np.uint64(bias) for members, bias in parts])
        in_file += np.isin(in_file + np.uint64(1), binary.signal_returns)
        yield (
            np.concatenate([members for members, _ in parts]),
            binary.path,
            binary.source_lines(in_file, lines),
        )
    for (pid, makers), pieces in generated.items():
        members = np.concatenate(pieces)
        names = jit.names_at(history, pid, makers, addresses[members])
        yield members, jit.MODULE, [[(name, None, None)] for name in names]
