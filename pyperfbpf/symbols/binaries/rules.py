"""A file's unwinding rules, in the compact form that BPF code follows. csrc/frames.h describes a rule."""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.fields.store import Array
from pyperfbpf.symbols.binaries import elf, go, known_code
from pyperfbpf.symbols.binaries.elf import Elf

#: struct ppb_rule_row. A rule of 0 says that there is none.
ROW = np.dtype([("address", "u8"), ("rule", "u8")])

_PT_GNU_EH_FRAME = 0x6474E550
_RELATIVE_POINTER = b"\x01\x1b"  # the header's version, and the encoding that every linker uses
_SHF_COMPRESSED, _COMPRESSION_HEADER, _ZLIB = 0x800, 24, b"\x01\0\0\0"
_SMALLEST_GAP = 33  # a smaller one is the padding between two functions


def compact_rules(file: Elf) -> Array:
    """Returns the rows for all of a file's code, by address. There are none for another architecture's."""
    if not file.is_64 or file.machine not in (elf.EM_X86_64, elf.EM_AARCH64):
        return np.empty(0, ROW)
    arm64 = file.machine == elf.EM_AARCH64
    frames, address = _eh_frame(file)
    rows = _built(lib.ppb_rules_of_frames, frames, len(frames), address, False, arm64)
    if go.is_go(file) and (found := go.find_table(file)):
        rows = _merged(rows, _built(lib.ppb_rules_of_go, found.data, len(found.data), found.text, arm64))
    elif frames := _debug_frame(file):
        rows = _merged(rows, _built(lib.ppb_rules_of_frames, frames, len(frames), 0, True, arm64))
    known = known_code.rules(file, list(_gaps(file, rows)))
    rows = _merged(rows, np.array(sorted(known.items()), ROW))
    corrections = known_code.corrections(file)
    return _merged(np.array(sorted(corrections.items()), ROW), rows) if corrections else rows


def by_file_offset(file: Elf, rows: Array) -> tuple[Array, Array]:
    """Returns offsets in the file, from 0 on, and the rule from each. Code past 4 GiB has none."""
    addresses, none = rows["address"], np.zeros(1, np.uint64)
    offsets: list[Array] = [np.zeros(1, np.uint32)]
    words: list[Array] = [none]
    end = 0
    for segment in sorted(_code_segments(file), key=lambda segment: segment.offset):
        if end <= segment.offset and segment.offset + segment.file_size < 2**32 - 1:
            end = segment.offset + segment.file_size
            bounds = np.array([segment.address, segment.address + segment.file_size - 1], np.uint64)
            first, last = np.searchsorted(addresses, bounds, "right").tolist()
            inside = addresses[first:last].astype(np.uint32) + np.uint32(
                (segment.offset - segment.address) % 2**32
            )
            offsets += [np.array([segment.offset], np.uint32), inside, np.array([end], np.uint32)]
            words += [rows["rule"][first - 1 : first] if first else none, rows["rule"][first:last], none]
    return np.concatenate(offsets), np.concatenate(words)


def _code_segments(file: Elf) -> list[elf.Segment]:
    return [
        segment
        for segment in file.segments
        if segment.kind == elf.PT_LOAD and segment.flags & elf.PF_X and segment.file_size
        if max(segment.address, segment.offset) + segment.file_size < 2**63
    ]


def _built(build: Callable[..., None], *arguments: object) -> Array:
    out: Any = ffi.new("struct ppb_rule_rows *")
    build(out, *arguments)
    rows = ffi.gc(out.rows, lib.free)
    if out.out_of_memory:
        raise MemoryError
    return np.frombuffer(ffi.buffer(rows, out.count * ROW.itemsize), ROW) if out.count else np.empty(0, ROW)


def for_c(rows: Array) -> tuple[Any, int]:
    """Returns a pointer to the rows, which keeps them alive, and their number."""
    return ffi.from_buffer("struct ppb_rule_row[]", rows), len(rows)


def _merged(first: Array, second: Array) -> Array:
    return _built(lib.ppb_rules_merge, *for_c(first), *for_c(second))


def _eh_frame(file: Elf) -> tuple[bytes, int]:
    """Returns the section's contents and address. A file without section headers has a segment that points to it."""
    if section := file.named.get(b".eh_frame"):
        return file.contents(section), section.address
    for header in file.segments:
        if (
            header.kind == _PT_GNU_EH_FRAME
            and (start := file.read(header.offset, 8))[:2] == _RELATIVE_POINTER
        ):
            address = header.address + 4 + int.from_bytes(start[4:], "little", signed=True)
            for segment in file.segments:
                if (
                    segment.kind == elf.PT_LOAD
                    and 0 <= (skip := address - segment.address) < segment.file_size
                ):
                    return file.read(segment.offset + skip, segment.file_size - skip), address % 2**64
    return b"", 0


def _debug_frame(file: Elf) -> bytes:
    """Code that was built with -g -fno-asynchronous-unwind-tables has its rules only here."""
    if not (section := file.named.get(b".debug_frame")):
        return b""
    contents = file.contents(section)
    if not section.flags & _SHF_COMPRESSED:
        return contents
    try:
        return zlib.decompress(contents[_COMPRESSION_HEADER:]) if contents.startswith(_ZLIB) else b""
    except zlib.error:
        return b""


def _gaps(file: Elf, rows: Array) -> Iterator[known_code.Gap]:
    """Yields the stretches of executable segments that have no rules."""
    bare = np.flatnonzero(rows["rule"] == 0)
    starts = np.append(np.uint64(0), rows["address"][bare])
    ends = np.append(rows["address"], np.uint64(2**64 - 1))[np.append(0, bare + 1)]
    wide = ends - starts >= _SMALLEST_GAP
    for segment in _code_segments(file):
        for start, end in zip(starts[wide].tolist(), ends[wide].tolist(), strict=True):
            start, end = max(start, segment.address), min(end, segment.address + segment.file_size)
            if start < end:
                yield known_code.Gap(start, end, segment.offset + start - segment.address)
