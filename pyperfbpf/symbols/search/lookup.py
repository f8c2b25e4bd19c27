"""From names to addresses, in files that are about to run or are running."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

from pyperfbpf.symbols.binaries import debugfiles, files
from pyperfbpf.symbols.binaries.binary import Binary
from pyperfbpf.symbols.history import procfs
from pyperfbpf.symbols.history.mapped_files import paths_in_process
from pyperfbpf.symbols.history.mappings import Identity, identity, is_code, is_file, plain_path
from pyperfbpf.symbols.origins import kernel
from pyperfbpf.symbols.search.matching import matching_entries, readable_names


class Symbol(NamedTuple):
    """A function or a variable in a file."""

    path: str
    name: str
    address: int
    offset: int  # in the file; for .bss, as if the file went on
    size: int
    is_function: bool
    in_bss: bool


@lru_cache(maxsize=256)
def _binary(path: str, version: files.Version) -> Binary:
    return Binary(partial(files.open_file, path), os.path.realpath(path))


def binaries_at(paths: Iterable[str]) -> Iterable[tuple[str, Binary]]:
    """Yields those of the files that can be read and that a process could map, so no debug files."""
    for path in paths:
        with suppress(OSError):
            if not debugfiles.is_debug_file(path):
                yield path, _binary(path, files.open_file(path).version)


def find_symbols(glob: str, paths: Iterable[str]) -> list[Symbol]:
    """Returns a Symbol for each matching range, in the order of `paths`. Files that are not ELF have none."""
    found: dict[tuple[str, int, int], Symbol] = {}
    for path, binary in binaries_at(paths):
        table = binary.symbols
        for start, end, name, _, _, is_function, _ in matching_entries(table, glob).tolist():
            segment = next((s for s in binary.segments if 0 <= start - s.address < s.size), None)
            if segment:
                within = start - segment.address
                symbol = Symbol(
                    path, table.name_of(name), start, segment.offset + within, end - start, is_function,
                    within >= segment.file_size,
                )  # fmt: skip
                found.setdefault((path, start, end), symbol)
    return list(found.values())


def symbol_names(paths: Iterable[str]) -> list[str]:
    return sorted({name for _, binary in binaries_at(paths) for name in readable_names(binary.symbols)})


def kernel_symbols(glob: str) -> list[tuple[int, int]]:
    """Ranges in the running kernel and its modules; none where their addresses are hidden from us."""
    found = (matching_entries(table, glob) for table in kernel.running().tables.values())
    return sorted({(start, end) for entries in found for start, end, *_ in entries.tolist()})


def process_files(pid: int) -> list[str]:
    """Paths that open the program and the libraries of a running process, whatever its mount namespace."""
    code = [m for m in procfs.mappings(pid) if is_code(m) and is_file(m.path)]
    with suppress(OSError):  # The main thread may have exited, so we ask the one that gave the mappings.
        program = os.readlink(f"/proc/{code[0].tid if code else pid}/exe")
        code.sort(key=lambda mapping: mapping.path != program)
    found: dict[Identity, str] = {}
    for mapping in code:
        by_range, by_root, by_exe = paths_in_process(mapping)
        versions = {}
        for path in (plain_path(mapping.path), by_root, by_range, by_exe):
            with suppress(OSError):
                status = os.stat(path)
                if status.st_ino == mapping.inode:
                    versions[path] = status.st_dev
        # Ours may be another file with the same inode number, on another device than the process's.
        device = versions.get(by_root, versions.get(by_range))
        for path in (path for path in versions if device in (None, versions[path])):
            found.setdefault(identity(mapping), path)
    return list(found.values())
