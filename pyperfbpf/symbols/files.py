"""Finds the very file that was mapped, and holds it open so that its names outlive the process."""

from __future__ import annotations

import os
import resource
import stat
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from mmap import PROT_EXEC
from typing import NamedTuple

from pyperfbpf._native import ffi, lib
from pyperfbpf.perf.sideband import Mmap
from pyperfbpf.symbols.elf import Elf, ElfError, same_build

_MOST_PINS = 1024
_DELETED = " (deleted)"
_ANONYMOUS = ("//anon", "[anon", "/dev/zero", "/anon_hugepage", "/SYSV", "[heap]", "[stack")

#: What tells one mapped file from another: its path, with its build id or else its device and inode.
Identity = tuple[str, bytes, int, int]
#: What changes when a file is replaced or written over: device, inode, size and mtime.
Version = tuple[int, int, int, int]


class OpenFile:
    """A descriptor that is closed when its last user lets go."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        weakref.finalize(self, os.close, fd)
        self.version = self._version()

    def _version(self) -> Version:
        status = os.fstat(self.fd)
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns

    def unchanged(self) -> bool:
        return self._version() == self.version


def open_file(path: str, dir_fd: int | None = None, *, follow: bool = True) -> OpenFile:
    """Paths come from recordings, so never open a device or wait for a pipe."""
    if "\0" in path or not stat.S_ISREG(os.stat(path, dir_fd=dir_fd, follow_symlinks=follow).st_mode):
        raise ElfError("not a regular file")
    flags = os.O_RDONLY | os.O_NONBLOCK | (0 if follow else os.O_NOFOLLOW)
    return OpenFile(os.open(path, flags, dir_fd=dir_fd))


def memory_file(contents: bytes) -> OpenFile:
    if (fd := lib.memfd_create(b"pyperfbpf-elf", lib.MFD_CLOEXEC)) < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    with open(fd, "wb", closefd=False) as stream:
        stream.write(contents)
    return OpenFile(fd)


_pins: weakref.WeakValueDictionary[Version, OpenFile] = weakref.WeakValueDictionary()


def pin(file: OpenFile) -> OpenFile | None:
    """A descriptor of this file to keep, shared by all recordings; None once they hold their share."""
    if shared := _pins.get(file.version):
        return shared
    if len(_pins) >= min(_MOST_PINS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4):
        return None
    _pins[file.version] = file
    return file


def identity(mapping: Mmap) -> Identity:
    if mapping.build_id:
        return mapping.path, mapping.build_id, 0, 0
    return mapping.path, b"", mapping.device, mapping.inode


def may_be_same(one: Mmap, other: Mmap) -> bool:
    """As equal identities, except that a file's data may go by its inode and its code by its build id."""
    if plain_path(one.path) != plain_path(other.path):
        return False
    if one.build_id and other.build_id:
        return one.build_id == other.build_id
    return one.inode == other.inode or not (one.inode and other.inode)


def is_code(mapping: Mmap) -> bool:
    return bool(mapping.prot & PROT_EXEC)


def is_anonymous(path: str) -> bool:
    return path.startswith(_ANONYMOUS)


def may_be_generated(path: str) -> bool:
    return is_anonymous(path) or path.startswith("/memfd:")


def is_file(path: str) -> bool:
    return path.startswith("/") and not is_anonymous(path)


def plain_path(path: str) -> str:
    return path.removesuffix(_DELETED)


def wall_time(monotonic: int) -> float:
    """A record's time, of this boot, on the clock of file stamps; now, if it has none."""
    return time.time() - (time.monotonic() - monotonic / 1e9 if monotonic else 0)


def paths_in_process(mapping: Mmap) -> Iterator[str]:
    """The ways to a running process's file. The first survives deletion, but needs CAP_SYS_ADMIN."""
    process = f"/proc/{mapping.tid or mapping.pid}"
    yield f"{process}/map_files/{mapping.start:x}-{mapping.start + mapping.length:x}"
    yield f"{process}/root{plain_path(mapping.path)}"
    yield f"{process}/exe"


class Span(NamedTuple):
    """For a loaded file, on the clock of file stamps: the latest that a mapping can have been made, and
    when the file was written."""

    mapped: float
    written: float


def open_mapped(mapping: Mmap, live: bool, span: Span | None = None) -> OpenFile | None:
    """The ELF file behind a mapping, only if it is still what was mapped.

    Without a build id the inode must be the same; and as inodes are reused, the file must also be older
    than the mapping.
    """
    for path in [*(paths_in_process(mapping) if live else ()), plain_path(mapping.path)]:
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
