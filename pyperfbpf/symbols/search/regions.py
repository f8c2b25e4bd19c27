"""`symbol()` and `mapping()` for samples that are already recorded."""

import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pyperfbpf.errors import UsageError, printable, suggest
from pyperfbpf.fields.store import Array, Mask
from pyperfbpf.perf.sideband import Mmap, Sideband
from pyperfbpf.symbols.binaries.binary import Binary
from pyperfbpf.symbols.binaries.table import SymbolTable
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.mappings import (
    is_anonymous,
    is_code,
    is_file,
    may_be_generated,
    may_be_same,
    plain_path,
)
from pyperfbpf.symbols.history.spaces import Spaces, all_spaces, code_spaces, groups
from pyperfbpf.symbols.origins.finder import BinaryFinder
from pyperfbpf.symbols.origins.kernel import Part, kernel_parts
from pyperfbpf.symbols.runtimes import jit
from pyperfbpf.symbols.runtimes.jit_map import JitMap
from pyperfbpf.symbols.search.matching import (
    glob_matcher,
    matching_entries,
    path_matcher,
    readable_names,
    refuse_indirect,
)

_SPECIAL = re.compile(r"\[(heap|stack|anon|vdso|vvar|vvar_vclock|vsyscall|uprobes|sigpage|vectors)\]")
_ALWAYS_POSSIBLE = ("[heap]", "[stack]", "[anon]", "[vdso]")
_KERNEL_HALF = np.uint64(2**63)


def _shown_path(path: str) -> str:
    return "[anon]" if path == "//anon" or path.startswith("[anon:") else path


def _mapping_matcher(glob: str) -> Callable[[str], bool]:
    if _SPECIAL.fullmatch(glob):
        return lambda path: _shown_path(path) == glob
    matches = path_matcher(glob)
    return lambda path: _shown_path(path).startswith("/") and matches(path)


def in_mappings(history: History, glob: str, pid: Array, time: Array, address: Array) -> tuple[Mask, Mask]:
    """Whether each address is inside, and whether that is unknown because its process is."""
    spaces = history.derived(all_spaces)
    matching = set(filter(_mapping_matcher(glob), {m.path for m in spaces.mappings if m}))
    chosen = np.array([*(m is not None and m.path in matching for m in spaces.mappings), False])
    states = spaces.states(pid, time)
    return chosen[spaces.find(states, address)], (states < 0) & (address < _KERNEL_HALF)


def check_mappings(history: History, glob: str) -> None:
    """Raises if no mapping of the recording can match the glob."""
    mappings = [m for m in history.derived(all_spaces).mappings if m]
    paths = {mapping.path for mapping in mappings}
    if any(map(_mapping_matcher(glob), paths)):
        return
    if glob in _ALWAYS_POSSIBLE and not all(map(is_code, mappings)):
        return
    names = {
        _shown_path(p) if "/" in glob else os.path.basename(_shown_path(p)) for p in map(plain_path, paths)
    }
    advice = suggest(glob, names) or suggest(glob, {re.sub(r"(?<=\.so).*", "*", name) for name in names})
    if not advice and mappings and all(map(is_code, mappings)):
        advice = " It has only mappings of code: record with the field `addr` (-d) to have those of data too."
    raise UsageError(f"no mapping in this recording matches `{printable(glob)}`.{advice}")


class _Image(NamedTuple):
    """A binary as one process loaded it."""

    code: Mmap
    binary: Binary
    bias: int


def _code(history: History, file: str | None) -> Iterator[Mmap]:
    matches = path_matcher(file or "*")
    mappings = [m for m in history.derived(code_spaces).mappings if m]
    paths = {path for path in {m.path for m in mappings} if matches(path)}
    return (mapping for mapping in mappings if mapping.path in paths)


def _images(history: History, file: str | None) -> tuple[dict[Mmap, _Image], set[Mmap]]:
    """The mappings of code that can be read, and those of files that cannot."""
    finder, images, unreadable = BinaryFinder(history), {}, set()
    for mapping in _code(history, file):
        if found := finder.locate(mapping):
            images[mapping] = _Image(mapping, *found)
        elif is_file(mapping.path) and not may_be_generated(mapping.path):
            unreadable.add(mapping)
    return images, unreadable


def _within(entries: Array, addresses: Array) -> Mask:
    """Whether each address is in one of `entries`, which are sorted by start and may overlap."""
    reach = np.append(np.uint64(0), np.maximum.accumulate(entries["end"]))
    inside: Mask = addresses < reach[np.searchsorted(entries["start"], addresses, "right")]
    return inside


def _kernel(history: History, file: str | None) -> list[Part]:
    matches = glob_matcher(file or "*")
    return [part for part in kernel_parts(history) if matches(part.name)]


def _jit_maps(history: History, file: str | None) -> Iterator[JitMap]:
    if file in (None, jit.MODULE):
        generated = (m for m in _code(history, None) if may_be_generated(m.path))
        pids = {pid for mapping in generated for pid in jit.makers_of(history, mapping)}
        yield from (jit.map_of(history, pid) for pid in pids)


def in_symbols(
    history: History, glob: str, file: str | None, pid: Array, time: Array, address: Array
) -> tuple[Mask, Mask]:
    """Whether each address is inside, and whether that is unknown because its process or its file is."""
    images, unreadable = _images(history, file)
    entries = {b: matching_entries(b.symbols, glob) for b in {image.binary for image in images.values()}}
    images = {mapping: image for mapping, image in images.items() if len(entries[image.binary])}
    inside = _in_images(history, images, entries, pid, time, address)

    code = history.derived(code_spaces)
    states = code.states(pid, time)
    changes = code.find(states, address)
    unknown = np.array([*(m in unreadable for m in code.mappings), False])[changes]
    unknown |= (states < 0) & (address < _KERNEL_HALF)
    if file in (None, jit.MODULE):
        inside |= _in_generated(history, glob, code, changes, pid, address)
    if not images and not inside.any() and len(rows := np.flatnonzero(address >= _KERNEL_HALF)):
        for part in _kernel(history, file):
            own = rows[(address[rows] >= part.start) & (address[rows] < part.end)]
            unknown[own] = part.symbols is None
            if part.symbols:
                found = matching_entries(part.symbols, glob)
                inside[own] = _within(found, address[own] - np.uint64(part.bias))
    return inside, unknown & ~inside


def _in_images(
    history: History, images: dict[Mmap, _Image], entries: dict[Binary, Array], pid: Array, time: Array,
    address: Array,
) -> Mask:  # fmt: skip
    """Whether each address is in one of `entries`.

    A variable is found from where its binary's code was mapped, so this needs no mappings of data.
    """
    inside = np.zeros(len(address), bool)
    by_span: dict[Mmap, _Image] = {}
    records: list[Sideband] = []
    for record in history.records():
        if not isinstance(record, Mmap):
            records.append(record)
        elif image := images.get(record):
            found = entries[image.binary]
            low, high = int(found["start"][0]), int(found["end"].max())
            span = record._replace(start=(low + image.bias) % 2**64, length=high - low)
            by_span[span] = image
            records.append(span)
    spans, actual = Spaces(records), history.derived(all_spaces)
    changes = spans.find(spans.states(pid, time), address)
    candidates = np.flatnonzero(changes >= 0)
    for change, members in groups(changes[candidates]):
        mapping = spans.mappings[change]
        assert mapping
        image, rows = by_span[mapping], candidates[members]
        rows = rows[_within(entries[image.binary], address[rows] - np.uint64(image.bias))]
        inside[rows] = _still_there(image, actual, actual.states(pid[rows], time[rows]), address[rows])
    return inside


def _still_there(image: _Image, actual: Spaces, states: Array, address: Array) -> Mask:
    """Whether each address still belongs to the image.

    A library may have been closed since, and its addresses given to something else.
    """
    code, kept = image.code, np.zeros(len(address), bool)
    code_owners = actual.find(states, np.full(len(address), code.start, np.uint64))
    for owner, some in groups(actual.find(states, address)):
        there = actual.mappings[owner] if owner >= 0 else None
        if there is None or there.time <= code.time or _same_load(there, code):
            kept[some] = True
        elif is_anonymous(there.path):
            in_bss = address[some] - np.uint64(image.bias) >= np.uint64(_end_of_file(image.binary))
            kept[some] = in_bss & (code_owners[some] != owner)
    for owner, some in groups(code_owners):
        there = actual.mappings[owner] if owner >= 0 else None
        if there and is_file(there.path) and not _same_load(there, code):
            kept[some] = False
    return kept


def _same_load(mapping: Mmap, code: Mmap) -> bool:
    """Whether a mapping can be of the same file as `code`, loaded at the same address."""
    if is_code(mapping) and mapping.start - mapping.offset != code.start - code.offset:
        return False
    return may_be_same(mapping, code)


def _end_of_file(binary: Binary) -> int:
    return min(max(segment.address + segment.file_size for segment in binary.segments), 2**64 - 1)


def _in_generated(
    history: History, glob: str, code: Spaces, changes: Array, pid: Array, address: Array
) -> Mask:
    inside, matches = np.zeros(len(address), bool), glob_matcher(glob)
    makers = [jit.makers_of(history, m) if m and may_be_generated(m.path) else () for m in code.mappings]
    kinds = list(dict.fromkeys([(), *makers]))
    numbers = {kind: number for number, kind in enumerate(kinds)}
    kind_of = np.array([*(numbers[kind] for kind in makers), 0], "u8")[changes]
    rows = np.flatnonzero(kind_of)
    for pair, members in groups(pid[rows].astype(np.uint64) << np.uint64(32) | kind_of[rows]):
        distinct, which = np.unique(address[rows[members]], return_inverse=True)
        names = jit.names_at(history, pair >> 32, kinds[pair & 0xFFFFFFFF], distinct)
        inside[rows[members]] = np.array([name is not None and matches(name) for name in names])[which]
    return inside


def check_symbols(history: History, glob: str, file: str | None) -> None:
    """Raises if no symbol of the recording matches the glob."""
    images, unreadable = _images(history, file)
    binaries = {image.binary for image in images.values()}
    refuse_indirect(glob, binaries)
    tables: list[SymbolTable] = [binary.symbols for binary in binaries]
    if any(len(matching_entries(table, glob)) for table in tables):
        return
    generated = {name for jit_map in _jit_maps(history, file) for name in jit_map.names}
    kernel = [part.symbols for part in _kernel(history, file) if part.symbols]
    if any(map(glob_matcher(glob), generated)) or any(len(matching_entries(table, glob)) for table in kernel):
        return
    if file and not (tables or unreadable or kernel or generated):
        names = {m.path if "/" in file else os.path.basename(m.path) for m in _code(history, None)}
        near = suggest(file, names)
        raise UsageError(f"no program or library in this recording matches `{printable(file)}`.{near}")
    advice = suggest(glob, generated.union(*map(readable_names, tables or kernel)))
    if paths := sorted({printable(mapping.path) for mapping in unreadable}):
        more = f" and {len(paths) - 3} more" if len(paths) > 3 else ""
        advice += f" These files are gone or have changed since: {', '.join(paths[:3])}{more}."
    where = f"`{printable(file)}`" if file else "this recording's files"
    raise UsageError(f"no symbol in {where} matches `{printable(glob)}`.{advice}")
