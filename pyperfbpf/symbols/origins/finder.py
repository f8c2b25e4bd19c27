"""Finds the binary behind each mapping of a history: the very one that ran, or none."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pyperfbpf.caching import cached_property
from pyperfbpf.perf.sideband import Comm, Mmap
from pyperfbpf.symbols.binaries import debugfiles, files
from pyperfbpf.symbols.binaries.binary import Binary
from pyperfbpf.symbols.binaries.elf import same_build
from pyperfbpf.symbols.binaries.files import OpenFile
from pyperfbpf.symbols.history import clock, procfs, vdso
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.mapped_files import Span, open_mapped, wall_time
from pyperfbpf.symbols.history.mappings import Identity, identity, is_code, is_file, plain_path
from pyperfbpf.symbols.origins.kernel import same_kernel


class BinaryFinder:
    """Finds and remembers binaries for the length of one question.

    Make a new one for each question, so that a file which has changed since the last one is noticed.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        self._found: dict[Identity, Binary | None] = {}

    def locate(self, mapping: Mmap) -> tuple[Binary, int] | None:
        """Returns the binary behind a mapping of code, with its bias, or None if it cannot be read."""
        if mapping.path == vdso.NAME and not vdso.is_64_bit(mapping):
            return None
        key = identity(mapping)
        if key not in self._found:
            known = self._history.binaries.get(key) if mapping.build_id else None
            self._found[key] = known or self._binary(self._first_mappings.get(key, mapping))
        binary = self._found[key]
        bias = binary.bias(mapping) if binary else None
        return None if binary is None or bias is None else (binary, bias)

    @cached_property
    def _first_mappings(self) -> dict[Identity, Mmap]:
        return self._history.derived(_first_mappings)

    def _binary(self, mapping: Mmap) -> Binary | None:
        history, key = self._history, identity(mapping)
        # These must not refer to the history: in a cycle, it would hold its descriptors until a collection.
        roots = history.derived(_roots)
        reopen: Callable[[], OpenFile | None]
        if mapping.path == vdso.NAME:
            reopen = partial(_open_vdso, mapping.build_id, same_kernel(history))
        elif is_file(mapping.path):
            if not (mapping.build_id or history.machine.may_be_here or history.live):
                return None
            held = history.held.binaries.get(key)
            reopen = partial(_open_file, mapping, held, history.live, _span(history, mapping), roots)
        else:
            return None
        known = history.binaries.get(key)
        if known and mapping.path == vdso.NAME:
            return known
        if known:
            file = reopen()
            return known if file and file.version == known.version else None
        with suppress(OSError):
            root = f"/proc/{mapping.pid}/root" if history.live or roots else ""
            binary = history.binaries[key] = Binary(reopen, plain_path(mapping.path), root)
            return binary
        return None


def _first_mappings(history: History) -> dict[Identity, Mmap]:
    code = (r for r in reversed(history.records()) if isinstance(r, Mmap) and is_code(r))
    return {identity(mapping): mapping for mapping in code}


def _roots(history: History) -> list[str]:
    """A loaded recording holds no files open, but its containers may still be running."""
    if history.live or not history.machine.may_be_here:
        return []
    return procfs.other_roots({r.pid for r in history.records() if isinstance(r, Mmap | Comm) and r.pid > 0})


def _span(history: History, mapping: Mmap) -> Span | None:
    if history.written is None:
        return None
    # A build id is doubted only between the span's ends, so they must move together when a file is copied.
    latest = clock.latest_by_stamp if mapping.build_id else clock.latest
    return Span(latest(history, mapping.time), history.written)


def _open_file(
    mapping: Mmap, pin: OpenFile | None, live: bool, span: Span | None, roots: list[str]
) -> OpenFile | None:
    if not mapping.build_id and pin:
        old_enough = os.fstat(pin.fd).st_mtime <= wall_time(mapping.time)
        return pin if pin.unchanged() and old_enough else None
    if pin and pin.unchanged():
        return pin
    if file := open_mapped(mapping, live, span, roots):
        return file
    if span and mapping.inode and open_mapped(mapping, live):
        return None  # written over while it was recorded, so perf has copied the wrong file too
    return debugfiles.copy_of_binary(mapping.build_id)


def _open_vdso(build_id: bytes, same_kernel: bool) -> OpenFile | None:
    ours = same_build(build_id, vdso.build_id()) if build_id else same_kernel
    return files.memory_file(vdso.image()) if ours else debugfiles.copy_of_binary(build_id)
