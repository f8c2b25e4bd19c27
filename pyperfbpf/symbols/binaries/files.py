"""Opens files safely, and shares the descriptors that are kept for long."""

import os
import resource
import stat
import weakref

from pyperfbpf._native import ffi, lib
from pyperfbpf.symbols.binaries.elf import ElfError

_MOST_PINS = 1024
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
    """Opens a regular file. Paths come from recordings, so this never opens a device or a pipe."""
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
    """Returns a descriptor of this file that may be kept, or None if too many are kept already.

    All recordings share one descriptor for each file.
    """
    if shared := _pins.get(file.version):
        return shared
    if len(_pins) >= min(_MOST_PINS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4):
        return None
    _pins[file.version] = file
    return file
