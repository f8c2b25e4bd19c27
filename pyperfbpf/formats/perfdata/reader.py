"""Opens a perf.data in any of its forms: a file, a pipe or a folder; whole, cut off or never closed."""

from __future__ import annotations

import io
import os
import stat
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pyperfbpf.errors import FormatError, notice, printable
from pyperfbpf.fields.arguments import PREFIX
from pyperfbpf.fields.store import Store
from pyperfbpf.fields.table import fields_of
from pyperfbpf.formats.perfdata import runs
from pyperfbpf.formats.perfdata.contents import SMALLEST_ATTR, Contents
from pyperfbpf.formats.perfdata.events import check_count
from pyperfbpf.formats.perfdata.extension import Outcome, read_extension
from pyperfbpf.formats.perfdata.features import KNOWN, Feature
from pyperfbpf.formats.perfdata.header import FILE_HEADER, PIPE_HEADER, SECTION, Parts, Section, header_size
from pyperfbpf.formats.perfdata.python import decode_codes
from pyperfbpf.formats.perfdata.stream import RecordStream
from pyperfbpf.formats.perfdata.tracing import with_tracepoint_arguments
from pyperfbpf.perf.sideband import Comm, Fork, Mmap, Sideband
from pyperfbpf.samples import accounts
from pyperfbpf.samples.accounts import Accounts
from pyperfbpf.samples.offline import refusal
from pyperfbpf.samples.stats import Stats
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.history.joined import RUN

_FIRST_COLUMNS = ("ip", "pid", "tid", "time", "cpu", "period", "event")


class Loaded(NamedTuple):
    """Everything that a Recording is made from."""

    store: Store
    columns: list[str]
    history: History
    stats: Stats
    returncode: int | None
    where: str | None
    carried: dict[int, bytes]
    accounts: Accounts


def read(path: str | os.PathLike[str]) -> Loaded:
    name = "standard input" if path == "-" else printable(os.fsdecode(path))
    reader = _Reader()
    try:
        with ExitStack() as stack:
            reader.read(os.fsdecode(path), path == "-", stack)
        loaded = reader.finish()
    except FormatError as error:
        raise FormatError(f"cannot load {name}: {error}.") from None
    except OSError as error:
        raise FormatError(f"cannot load {name}: {error.strerror or error}.{_cure(error)}") from error
    if reader.flaw:
        notice(f"{name} {reader.flaw}. Its {loaded.store.length:,} whole samples were loaded.")
    return loaded


def _cure(error: OSError) -> str:
    private = isinstance(error, PermissionError)
    return " A perf.data is private to the user who recorded it: change its owner." if private else ""


class _Reader:
    """Reads one input. `flaw` describes damage that still leaves samples to load, for the warning."""

    def __init__(self) -> None:
        self.flaw = ""
        self._contents = Contents()
        self._outcome: Outcome | None = None
        self._written: float | None = None
        self._in_parts = self._cut = False
        self._end = 0

    def read(self, path: str, stdin: bool, stack: ExitStack) -> None:
        folder = not stdin and os.path.isdir(path)  # from `perf record --threads` or `--kcore`
        if folder and not Path(path, "data").is_file():
            raise FormatError("it is a folder, and not one that `perf record` made")
        if stdin and os.isatty(sys.stdin.fileno()):
            raise FormatError("it is a terminal. Pipe `perf record -o -` into it, or name a file")
        source = sys.stdin.fileno() if stdin else Path(path, "data") if folder else path
        file = stack.enter_context(open(source, "rb", closefd=not stdin))  # noqa: SIM115
        status = os.fstat(file.fileno())
        regular = stat.S_ISREG(status.st_mode)
        if regular:
            self._contents.size, self._written = status.st_size, status.st_mtime
        start = file.read(PIPE_HEADER.size)
        size = header_size(start)
        if size == PIPE_HEADER.size:
            self._read_records(file, size, None)
            return
        self._read_file(file if regular else _spool(start, file, stack), size)
        if folder:
            self._contents.size = 0
            for part in sorted(Path(path).glob("data.[0-9]*")):
                with open(part, "rb") as records:
                    self._read_records(records, 0, None)
        elif self._in_parts:
            self.flaw = "is only a part of a recording: load its folder"

    def _read_file(self, file: io.BufferedIOBase, size: int) -> None:
        parts = Parts(file.fileno())
        header = parts.read(Section(0, size), "the header").data.ljust(FILE_HEADER.size, b"\0")
        _, _, entry_size, *places, bits = FILE_HEADER.unpack(header)
        attrs, data = Section(*places[:2]), Section(*places[2:])
        extension = read_extension(parts)
        self._read_events(parts, attrs, entry_size)
        if not size <= data.offset <= parts.size:
            raise FormatError(f"its data should start at offset {data.offset}, which is outside it")
        if extension:
            self._contents.description, self._outcome = extension
            sections = {feature: Section(*place) for feature, *place in extension[0].features}
            if not self._outcome.closed:
                self.flaw = "was never closed: its recorder was killed, or is still running"
        else:
            sections = self._find_features(parts, data, int.from_bytes(bits, "little"))
        self._in_parts = Feature.DIR_FORMAT in sections
        for feature, section in sections.items():
            if not parts.holds(section):
                self.flaw = f"is cut off at offset {parts.size}, after its samples"
            elif feature in KNOWN:
                self._contents.features.add(feature, parts.read(section, f"feature {Feature(feature).name}"))
        file.seek(data.offset)
        self._read_records(file, data.offset, data.size or None, unfinished=not data.size)
        if not data.size:
            self.flaw = "was never closed: `perf record` was killed, or is still running"

    def _read_events(self, parts: Parts, attrs: Section, entry_size: int) -> None:
        if entry_size < SMALLEST_ATTR + SECTION.size or attrs.size % entry_size:
            raise FormatError(f"its attributes have the impossible size {entry_size}, at offset 16")
        check_count(attrs.size // entry_size, 32)
        entries = parts.read(attrs, "the events")
        while entries.left:
            attr = entries.take(entry_size - SECTION.size)
            ids = parts.read(Section(*entries.words(2)), "an event's ids")
            self._contents.add_event(attr, ids.words(ids.left // 8), attrs.offset)

    def _find_features(self, parts: Parts, data: Section, bits: int) -> dict[int, Section]:
        features = [feature for feature in range(bits.bit_length()) if bits >> feature & 1]
        table = Section(data.end, SECTION.size * len(features))
        if not data.size:  # perf sets the bits when it starts, but writes the table when it ends
            return {}
        if not parts.holds(table):
            self.flaw = f"is cut off at offset {parts.size}, after its samples"
            return {}
        entries = parts.read(table, "the table of features")
        return {feature: Section(*entries.words(2)) for feature in features}

    def _read_records(
        self, file: io.BufferedIOBase, offset: int, size: int | None, unfinished: bool = False
    ) -> None:
        records = RecordStream(self._contents.consume, offset)
        records.read_from(file, size)
        end = self._end = records.offset + records.pending
        short = size is not None and end < offset + size
        if records.corrupt and not unfinished:  # a crash can leave zeroes at the end of an unfinished file
            raise records.error("has an impossible size")
        if records.pending and size is not None and not short:
            raise records.error("runs past the end of the data")
        inflater, self._contents.inflater = self._contents.inflater, None
        if inflater:
            inflater.records.flush()
            if inflater.records.corrupt:
                raise inflater.records.error("has an impossible size")
        if short or records.pending or (inflater and inflater.records.pending):
            self.flaw = f"is cut off at offset {end}"
        self._cut |= short or unfinished or records.pending > 0

    def finish(self) -> Loaded:
        contents, ours = self._contents, self._contents.description
        store = contents.store(self._end)
        if not ours:
            store = with_tracepoint_arguments(store, contents.features.carried.get(Feature.TRACING_DATA, b""))
        history = History(store.machine)
        history.written = (ours and ours.recorded) or self._written or time.time()
        history.epoch = contents.features.epoch
        history.last_sample = int(store.flat("time")[-1]) if "time" in store.arrays and store.length else 0
        history.add(decode_codes(contents.notes))
        history.add(contents.sideband if "time" in store.arrays else _after_their_forks(contents.sideband))
        history.add_build_ids(contents.features.build_ids)
        if ours and (notes := contents.notes[runs.NOTE]):
            history = runs.unflattened(notes[-1], contents.sideband, decode_codes(contents.notes), store)
        elif RUN in store.arrays:
            raise FormatError(
                "it was joined from several runs, and ends before the note that tells them apart"
            )
        outcome = self._outcome or Outcome(contents.stats(store.length))
        stats = outcome.stats
        if self._outcome and self._cut:
            stats = replace(stats, delivered=store.length, lost=None)
        columns = _listed_columns(store, ours.columns) if ours and ours.columns else _columns(store)
        where = ours.where if ours else None
        events = {} if self._cut else accounts.from_notes(contents.notes[accounts.NOTE])
        return Loaded(
            store, columns, history, stats, outcome.returncode, where, contents.features.carried, events
        )


def _spool(start: bytes, pipe: io.BufferedIOBase, stack: ExitStack) -> io.BufferedIOBase:
    """Copies a pipe to a temporary file. Unless perf wrote it for a pipe, a perf.data has to be read out of
    order.
    """
    import shutil
    import tempfile

    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    file.write(start)
    shutil.copyfileobj(pipe, file)
    file.flush()
    return file


def _after_their_forks(records: list[Sideband]) -> list[Sideband]:
    """Gives a child's mappings and names a time just after its fork.

    Under `--no-timestamp` only forks and exits have times, so a fork would seem to come last, and undo them.
    """
    births = {record.tid: record.time for record in records if isinstance(record, Fork) and record.time}
    return [
        record._replace(time=min(births[record.tid] + 1, 2**64 - 1))
        if isinstance(record, Mmap | Comm) and not record.time and record.tid in births
        else record
        for record in records
    ]


def _listed_columns(store: Store, listed: list[str]) -> list[str]:
    """Returns the columns that the file lists, without any field that it does not really hold."""
    fields = fields_of(store.machine.arch)
    return [name for name in listed if name not in fields or not refusal(store, name)] + ["event"]


def _columns(store: Store) -> list[str]:
    fields = fields_of(store.machine.arch)
    names = [name for name in store.arrays if name in fields or name.startswith(PREFIX)]
    if not refusal(store, "stack"):
        names.append("stack")
    return list(dict.fromkeys([name for name in _FIRST_COLUMNS if name in (*names, "event")] + names))
