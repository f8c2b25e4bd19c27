"""Opens the very file that was mapped, and never another that has taken its path since."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from pyperfbpf.perf.sideband import Mmap
from pyperfbpf.symbols.binaries.elf import Elf, same_build
from pyperfbpf.symbols.binaries.files import OpenFile, open_file
from pyperfbpf.symbols.history.mappings import plain_path


def wall_time(monotonic: int) -> float:
    """Converts a record's time, of this boot, to the clock of file stamps. A time of 0 gives the present."""
    return time.time() - (time.monotonic() - monotonic / 1e9 if monotonic else 0)


def paths_in_process(mapping: Mmap) -> Iterator[str]:
    """Yields the paths to a running process's file. The first survives deletion, but needs CAP_SYS_ADMIN."""
    process = f"/proc/{mapping.tid or mapping.pid}"
    yield f"{process}/map_files/{mapping.start:x}-{mapping.start + mapping.length:x}"
    yield f"{process}/root{plain_path(mapping.path)}"
    yield f"{process}/exe"


class Span(NamedTuple):
    """Two times of a loaded recording, on the clock of file stamps.

    `mapped` is the latest time at which a mapping can have been made, and `written` is when the recording's
    file was written.
    """

    mapped: float
    written: float


def open_mapped(
    mapping: Mmap, live: bool, span: Span | None = None, roots: Sequence[str] = ()
) -> OpenFile | None:
    """The ELF file behind a mapping, only if it is still what was mapped.

    Without a build id the inode must be the same; and as inodes are reused, the file must also be older
    than the mapping. `roots` are those of containers in which processes of a loaded recording still run.
    """
    in_process = paths_in_process(mapping) if live or (roots and (mapping.build_id or mapping.inode)) else ()
    elsewhere = (root + plain_path(mapping.path) for root in roots if mapping.build_id)
    own = dict.fromkeys([plain_path(mapping.path), mapping.path])  # A name can really end in " (deleted)".
    for path in [*in_process, *own, *elsewhere]:
        with suppress(OSError):
            file = open_file(path)
            elf, status = Elf(file.fd), os.fstat(file.fd)
            if mapping.build_id:
                # A record that has an inode too got its build id from perf's look at the file, at the end.
                rewritten = span and mapping.inode and span.mapped < status.st_mtime <= span.written
                if same_build(mapping.build_id, elf.build_id) and not rewritten:
                    return file
            elif live:
                if status.st_ino == mapping.inode and status.st_mtime <= wall_time(mapping.time):
                    return file
            elif mapping.inode in (0, status.st_ino) and (span is None or status.st_ctime <= span.mapped):
                return file
    return None
