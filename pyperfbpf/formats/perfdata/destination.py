"""The file being written, and the older one that it is to replace."""

from __future__ import annotations

import errno
import io
import os
from contextlib import suppress

from pyperfbpf.errors import Error
from pyperfbpf.formats.atomic import draft_name, is_read_only, write_error


class Destination:
    """The file that a Writer writes to.

    An older file of the same name stays as it is until `publish`. With `hidden`, nothing appears under the
    name until then either. With `keep_old`, the older file is renamed to NAME.old.
    """

    def __init__(self, path: str | os.PathLike[str], *, keep_old: bool, hidden: bool) -> None:
        self.name = os.fspath(path)
        self._path = self._written = os.path.realpath(path)
        self._keep_old = keep_old
        if os.path.isdir(self._path) or self.name.endswith("/"):
            raise self.explain(OSError(errno.EISDIR, "it is a folder"))
        older = os.path.isfile(self._path)
        if is_read_only(self._path):
            raise self.explain(OSError(errno.EACCES, "it is read-only"))
        # A device, such as /dev/null, is written to directly, and must never be replaced or removed.
        self._device = self.published = os.path.exists(self.name) and not older
        try:
            if self._device:
                fd = os.open(self.name, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
            else:
                if older or hidden:
                    self._written = draft_name(self._path)
                fd = os.open(self._written, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except OSError as error:
            raise self.explain(error) from error
        self._file = os.fdopen(fd, "wb", buffering=0)

    @property
    def closed(self) -> bool:
        return self._file.closed

    def write(self, data: bytes | memoryview, offset: int) -> None:
        rest = memoryview(data)
        while rest:
            done = os.pwrite(self._file.fileno(), rest, offset)
            rest, offset = rest[done:], offset + done

    def truncate(self, size: int) -> None:
        if not self._device:
            self._file.truncate(size)

    def publish(self) -> None:
        if not self.published and self._written != self._path:
            if os.path.exists(self._path):
                os.fsync(self._file.fileno())
                if self._keep_old:
                    os.replace(self._path, self._path + ".old")
            os.replace(self._written, self._path)
        self.published = True

    def close(self) -> None:
        """Removes the file unless it was published."""
        if not self.closed and not self.published:
            with suppress(FileNotFoundError):
                os.unlink(self._written)
        self._file.close()

    def explain(self, error: OSError) -> Error:
        if error.errno in (errno.ESPIPE, errno.ENXIO):
            error = OSError(error.errno, "a perf.data cannot go to a pipe or a terminal")
        return write_error(self.name, error)


class InMemory:
    """Stands in for a Destination, when the file is wanted as bytes."""

    name, published, closed = "the file in memory", False, False

    def __init__(self, file: io.BytesIO) -> None:
        self._file, self.truncate = file, file.truncate

    def write(self, data: bytes | memoryview, offset: int) -> None:
        self._file.seek(offset)
        self._file.write(data)

    def publish(self) -> None:
        self.published = True

    def close(self) -> None:
        self.closed = True

    def explain(self, error: OSError) -> Error:
        return write_error(self.name, error)
