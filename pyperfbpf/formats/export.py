"""Chooses a format, and writes it to a path, a file or bytes."""

from __future__ import annotations

import importlib
import io
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import IO, Any, BinaryIO, NamedTuple

from pyperfbpf.errors import UsageError, printable, suggest
from pyperfbpf.formats.atomic import PathName, replacing, write_error
from pyperfbpf.formats.weights import weighed
from pyperfbpf.samples.accounts import Accounts
from pyperfbpf.samples.arrow import require_pyarrow
from pyperfbpf.samples.stats import Stats
from pyperfbpf.samples.table import Table
from pyperfbpf.samples.totals import is_period, weights_of

#: Where to save: a path, or a file that is open for writing bytes.
Place = PathName | IO[bytes]

PERF_DATA = ".data"

#: The format of each suffix. All but the first are modules here, with `write(file, samples, stats, where)`.
_FORMATS = {
    PERF_DATA: "data",
    ".pb.gz": "pprof",
    ".pprof": "pprof",
    ".folded": "folded",
    ".html": "html",
    ".parquet": "parquet",
}
#: Suffixes that promise a format which we do not write. A perf.data under such a name would mislead.
_FOREIGN = (
    ".arrow .bz2 .collapsed .cpuprofile .csv .db .feather .gif .gz .htm .jfr .jpeg .jpg .json .jsonl .md .pb .pdf "
    ".png .pq .prof .proto .speedscope .sqlite .svg .tar .tgz .tsv .txt .xls .xlsx .xml .xz .yaml .zip .zst"
)


class About(NamedTuple):
    """What a file tells of a recording, besides its samples."""

    stats: Stats
    where: str | None = None
    returncode: int | None = None
    #: The feature sections of the perf.data that it was loaded from.
    carried: Mapping[int, bytes] | None = None
    accounts: Accounts | None = None


def check_suffix(path: PathName) -> str:
    """The suffix that decides the format of `path`, in lower case."""
    name = os.fspath(path)
    for suffix in _FORMATS:
        if name.lower().endswith(suffix):
            if suffix == ".parquet":
                require_pyarrow()
            return suffix
    raise UsageError(
        f"cannot tell a format from the name `{printable(name)}`. End it in .data (perf.data), "
        ".html (flame graph), .pb.gz or .pprof, .folded or .parquet."
    )


def is_export(path: PathName) -> bool:
    """Says whether the name asks for another format than perf.data, be it one that we write or not."""
    return os.fsdecode(path).lower().rstrip().endswith((*_FORMATS.keys() - {PERF_DATA}, *_FOREIGN.split()))


def file_name(path: object) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise UsageError(f"a file is named by a string or a path, not by {type(path).__name__}")
    if "\0" in (name := os.fsdecode(path)):
        raise UsageError("a file's name cannot hold a NUL byte")
    return name


def choose_format(place: Place | None, format: str | None) -> str:
    """Returns the format that was asked for or, if none was, the one that the file's name tells."""
    known = list(dict.fromkeys(_FORMATS.values()))
    if format is None:
        name = getattr(place, "name", None) if place is None or hasattr(place, "write") else file_name(place)
        if not isinstance(name, str):
            raise UsageError(f"say which format to write: {', '.join(known)}.")
        return _FORMATS[check_suffix(name)]
    suffix = "." + str(format).strip().lower().removeprefix("perf.").lstrip(".")
    if suffix not in _FORMATS:
        shown = printable(str(format)[:40])
        raise UsageError(
            f"there is no format `{shown}`.{suggest(shown, known)} The formats are {', '.join(known)}."
        )
    return _FORMATS[check_suffix(suffix)]


def save(
    table: Table,
    about: About,
    place: Place,
    format: str | None,
    weight: str | None,
    labels: Iterable[str] | None,
) -> None:
    place = place if hasattr(place, "write") else file_name(place)
    format = choose_format(place, format)
    if hasattr(place, "write"):
        deliver(place, to_bytes(table, about, format, weight, labels))
    elif format == "data":
        _write_perf_data(file_name(place), _prepared(table, format, weight, labels), about)
    else:
        table = _prepared(table, format, weight, labels)
        with replacing(file_name(place)) as file:
            _write(file, table, about, format)


def to_bytes(
    table: Table, about: About, format: str, weight: str | None, labels: Iterable[str] | None
) -> bytes:
    format, file = choose_format(None, format), io.BytesIO()
    table = _prepared(table, format, weight, labels)
    if format == "data":
        _write_perf_data(file, table, about)
    else:
        _write(file, table, about, format)
    return file.getvalue()


def deliver(place: Any, data: bytes) -> None:
    """Writes finished bytes, so that no other error can leave a part of them in the user's file."""
    if not hasattr(place, "write"):
        with replacing(file_name(place)) as file:
            file.write(data)
        return
    try:
        # An unbuffered file may take only a part. Some other objects return nothing, and have taken all.
        while (taken := place.write(data)) is not None and 0 < taken < len(data):
            data = data[taken:]
        if taken is None and isinstance(place, io.RawIOBase):
            raise UsageError("the file would block. Give one that waits, or send to_bytes() yourself.")
    except TypeError:
        raise UsageError(
            'the file takes text, but this is bytes. Open it with "wb", or use its `buffer`.'
        ) from None
    except UsageError:
        raise
    except ValueError as error:  # it is closed, or open for reading
        raise UsageError(f"cannot write to the file: {error}. Give one that is open for writing.") from None
    except OSError as error:
        raise write_error(str(getattr(place, "name", "the file")), error) from error


def _prepared(table: Table, format: str, weight: str | None, labels: Iterable[str] | None) -> Table:
    """Checks the weight and the labels, and notes them in the store for the formats that use them."""
    if format == "data" and table._store.counted:
        raise UsageError(
            "perf.data holds samples, and `count_by` gives counts. "
            "Save them as .parquet, .html, .pb.gz or .folded."
        )
    if labels is not None:
        names = table._listed(labels)
        if unfit := {name.strip().lower() for name in names} & {"stack", "branches"}:
            raise UsageError(f"`{unfit.pop()}` holds lists, so it cannot be a label.")
        table = Table(replace(table._store, labels=tuple(names)), table.columns, table._history)
    if format not in ("data", "parquet"):
        return weighed(table, weight)
    if not is_period(weight):  # these two hold every column, so they have no use for it
        weights_of(table, weight)
    return table


def _write(file: BinaryIO, table: Table, about: About, format: str) -> None:
    accounts = [about.accounts or {}] if format == "html" else []  # only the page tells each event's Stats
    importlib.import_module(f"pyperfbpf.formats.{format}").write(
        file, table, about.stats, about.where, *accounts
    )


def _write_perf_data(place: str | io.BytesIO, table: Table, about: About) -> None:
    from pyperfbpf.formats.perfdata import runs
    from pyperfbpf.formats.perfdata.writer import Writer

    store, history = table._store, table._history
    writer = Writer(
        place,
        store.events,
        store.machine,
        table.columns,
        about.where,
        whole=True,
        carried=about.carried,
        recorded=history.written,
    )
    try:
        records, note = runs.flattened(history, store)
        writer.write(store, records, about.stats, note)
        writer.close(about.stats, about.returncode, about.accounts)
    finally:
        writer.abandon()
