"""Files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from pyperfbpf.errors import Error, printable

PathName = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: PathName) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends well."""
    with _explained(path):
        if _is_stream(path):
            with open(path, "wb") as stream:
                yield stream
            return
        with _draft(path) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            os.replace(file.name, os.path.realpath(path))


def check_writable(path: PathName) -> None:
    """Raises now the error that `replacing` would raise later, so that a long recording is not made in vain."""
    with _explained(path):
        if not _is_stream(path):
            with _draft(path) as file:
                os.write(file.fileno(), b"\0")


def is_read_only(path: PathName) -> bool:
    """Says whether a file is write-protected. Renaming over it would succeed, against its owner's wish."""
    return os.path.isfile(path) and not os.access(path, os.W_OK, effective_ids=True)


def draft_name(path: PathName) -> str:
    """Names the file that is written first and renamed afterwards.

    It is hidden and has no suffix, so that a query over `*.parquet` never meets half a file.
    """
    return os.path.join(os.path.dirname(os.path.realpath(path)), f".pyperfbpf-{os.urandom(8).hex()}")


def write_error(path: PathName, error: OSError) -> Error:
    cause = "its folder does not exist" if error.errno == errno.ENOENT else error.strerror or error
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    cure = "Make room, or choose another path." if full else "Choose another path."
    return Error(f"cannot write {printable(os.fspath(path))}: {cause}. {cure}")


def _is_stream(path: PathName) -> bool:
    """A pipe or a device is written to, never replaced."""
    if os.path.isdir(path):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    return os.path.exists(path) and not os.path.isfile(path)


@contextlib.contextmanager
def _draft(path: PathName) -> Iterator[BinaryIO]:
    if is_read_only(path):
        raise OSError(errno.EACCES, "it is read-only")
    draft = Path(draft_name(path))
    with open(draft, "xb") as file:
        try:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(file.fileno(), os.stat(path).st_mode & 0o777)
            yield file
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _explained(path: PathName) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise write_error(path, error) from error
