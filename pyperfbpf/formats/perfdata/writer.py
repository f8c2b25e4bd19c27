"""Writes a perf.data that is valid, for perf and for us, between any two system calls.

    header | our block | ids | attributes | features | our description | data | table of features

Only the table must follow the data, so only it moves as the data grows.
"""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from pyperfbpf.errors import Error, UsageError, printable
from pyperfbpf.fields.bits import Sample
from pyperfbpf.fields.store import EventInfo, Machine, Store
from pyperfbpf.formats.perfdata import extension, features
from pyperfbpf.formats.perfdata.destination import Destination, InMemory
from pyperfbpf.formats.perfdata.events import UPDATE_NAME
from pyperfbpf.formats.perfdata.extension import Description, Outcome
from pyperfbpf.formats.perfdata.header import FILE_HEADER, MAGIC, SECTION, Section
from pyperfbpf.formats.perfdata.notes import encode_note
from pyperfbpf.formats.perfdata.python import encode_codes
from pyperfbpf.formats.perfdata.schema import Schema
from pyperfbpf.perf.decode_sideband import Record
from pyperfbpf.perf.encode import encode_sideband, padded, record, trailer
from pyperfbpf.perf.layout import dtype_of
from pyperfbpf.perf.sideband import Exit, PythonCode, Sideband
from pyperfbpf.samples import accounts
from pyperfbpf.samples.stats import Stats

_NOTHING_YET = Stats(
    seen=0,
    kept=0,
    filtered=0,
    gated=0,
    consumed=0,
    delivered=0,
    lost=0,
    undecided=0,
    throttled=0,
    missed=None,
)
_BATCH_BYTES = 4 << 20


class Writer:
    """The file takes an older one's place with its first sample, or at `close`; with `whole`, only then.

    For samples that were loaded, `carried` has their file's features and `recorded` says when it was written.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | io.BytesIO,
        event: EventInfo | Sequence[EventInfo],
        machine: Machine,
        columns: Sequence[str],
        where: str | None,
        *,
        keep_old: bool = False,
        whole: bool = False,
        carried: Mapping[int, bytes] | None = None,
        recorded: float | None = None,
    ) -> None:
        self._events = (event,) if isinstance(event, EventInfo) else tuple(event)
        self._machine, self._columns, self._where = machine, list(columns), where
        self._carried = features.describe_this_machine(self._events) if carried is None else carried
        self._recorded, self._whole = recorded, whole
        self._outcome = Outcome(_NOTHING_YET)
        self._samples = 0
        self._begun = self._failed = False
        self._file = (
            InMemory(path)
            if isinstance(path, io.BytesIO)
            else Destination(path, keep_old=keep_old, hidden=whole)
        )
        try:
            with self._writing():
                basics = {
                    name: np.empty(0, dtype_of(name)) for name in ("ip", "pid", "tid", "time", "period")
                }
                self._lay_out(Store(0, basics, self._events, machine), ())
        except BaseException:
            self.abandon()
            raise

    def write(self, store: Store, sideband: Sequence[Sideband], stats: Stats, notes: bytes = b"") -> None:
        """The first store decides the file's arrays and events: only by then has a watchpoint an address."""
        with self._writing():
            if not self._begun:
                # The first batch of a stream cannot show which arrays each event will lack.
                example = store if self._whole else store.take(slice(0, 0))
                self._lay_out(replace(example, machine=self._machine), self._columns)
                self._begun = True
            attr = self._schema.attrs[0]
            # perf reads a file without times in its order, and forgets a process when it meets its exit.
            untimed = not attr.sample_type & Sample.TIME
            exits = [r for r in sideband if untimed and isinstance(r, Exit)]
            first = (r for r in sideband if not (untimed and isinstance(r, Exit)))
            records = b"".join(encode_sideband(r, attr, 1) for r in first if not isinstance(r, PythonCode))
            records += notes + encode_codes([r for r in sideband if isinstance(r, PythonCode)])
            left = store.length
            for batch in _batches(store):
                left -= batch.length
                # The Stats never count samples that the file does not hold yet.
                so_far = _without(stats, left)
                self._append(Outcome(so_far), records, *self._schema.encode(batch))
                self._samples += batch.length
                records = b""
                if self._samples and not self._whole:
                    self._file.publish()
            if exits:
                self._append(self._outcome, *(encode_sideband(item, attr, 1) for item in exits))

    def note(self, kind: str, value: object) -> None:
        """Adds a note, which perf skips. It must come after the first `write`, which lays the file out anew."""
        with self._writing():
            self._append(self._outcome, encode_note(kind, value))

    def close(
        self, stats: Stats, returncode: int | None = None, events: accounts.Accounts | None = None
    ) -> None:
        """After a failed write, the samples that found no room count as lost."""
        if self._file.closed:
            return
        try:
            if self._failed and (self._whole or not self._samples):
                return
            if self._failed and (unwritten := stats.delivered - self._samples) > 0:
                stats = replace(stats, delivered=self._samples, lost=(stats.lost or 0) + unwritten)
            if events and not self._failed and (len(events) > 1 or any(e.gate for e in events.values())):
                self.note(accounts.NOTE, accounts.to_note(events))
            with self._writing():
                self._append(Outcome(stats, returncode, closed=True))
                if stats.lost and stats.lost > 0:
                    body = struct.pack("<Q", stats.lost) + trailer(self._schema.attrs[0], 1)
                    with suppress(OSError):  # it only tells perf what the extension already says
                        self._append(self._outcome, record(Record.LOST_SAMPLES, 0, body))
                self._file.truncate(self._data.end + len(self._table))
                self._file.publish()
        finally:
            self._file.close()

    def abandon(self) -> None:
        """Leaves nothing behind, unless the file has already taken its place with samples in it."""
        self._file.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        if self._file.closed:
            raise UsageError(f"{printable(self._file.name)} is closed.")
        try:
            yield
        except OSError as error:
            self._failed = True
            failure = self._file.explain(error)
            if self._samples and self._file.published:
                failure = Error(f"{failure} The file holds the first {self._samples:,} samples.")
            raise failure from error

    def _lay_out(self, store: Store, columns: Sequence[str]) -> None:
        """Writes a file without samples."""
        schema = Schema(store)
        start = FILE_HEADER.size + extension.BLOCK.size
        body = bytearray()

        def place(data: bytes) -> Section:
            section = Section(start + len(body), len(data))
            body.extend(data + bytes(-len(data) % 8))
            return section

        entries = [e.attr + SECTION.pack(*place(struct.pack("<Q", *e.ids))) for e in schema.events]
        attrs = place(b"".join(entries))
        contents = {**self._carried, **features.describe(schema.events, self._machine)}
        sections = {int(feature): place(contents[feature]) for feature in sorted(contents)}
        description = Description(
            columns=list(columns),
            where=self._where,
            arrays=schema.arrays,
            extra=schema.extra,
            events=[{"exact_addr": event.exact_addr, "ibs": event.ibs} for event in schema.events],
            features=[[feature, *section] for feature, section in sections.items()],
            recorded=self._recorded,
            types=schema.types,
        )
        self._version, self._description = description.version, place(description.pack())
        # These name the events while the table is away, and keep the data's size from being 0, which to perf
        # means a killed recorder.
        names = (struct.pack("<QQ", UPDATE_NAME, *e.ids) + padded(e.name) for e in schema.events)
        self._data = place(b"".join(record(Record.EVENT_UPDATE, 0, name) for name in names))
        self._schema, self._attrs, self._entry_size = schema, attrs, len(entries[0])
        self._features = sum(1 << feature for feature in sections)
        self._table = b"".join(SECTION.pack(*section) for section in sections.values())
        self._file.write(self._head(self._data, self._features, self._outcome) + body + self._table, 0)

    def _head(self, data: Section, feature_bits: int, outcome: Outcome) -> bytes:
        bits = feature_bits.to_bytes(32, "little")
        header = FILE_HEADER.pack(MAGIC, FILE_HEADER.size, self._entry_size, *self._attrs, *data, bits)
        return header + extension.pack_block(self._version, self._description, outcome)

    def _append(self, outcome: Outcome, *records: bytes | memoryview) -> None:
        """What needs room is written first, past the old table. Then the header disowns that table for the
        moment that it takes to write over it."""
        tail, table = memoryview(b"".join((*records, self._table))), len(self._table)
        try:
            self._file.write(tail[table:], self._data.end + table)
        except OSError:
            self._file.truncate(self._data.end + table)
            raise
        self._file.write(self._head(self._data, 0, self._outcome), 0)
        self._file.write(tail[:table], self._data.end)
        grown = Section(self._data.offset, self._data.size + len(tail) - table)
        self._file.write(self._head(grown, self._features, outcome), 0)
        self._data, self._outcome = grown, outcome


def _without(stats: Stats, samples: int) -> Stats:
    seen, kept = (None if count is None else count - samples for count in (stats.seen, stats.kept))
    return replace(stats, seen=seen, kept=kept, delivered=stats.delivered - samples)


def _batches(store: Store) -> Iterator[Store]:
    """One or more parts of a few MiB, so that saving needs little memory of its own."""
    sizes = (
        a.nbytes if isinstance(a, np.ndarray) else int(a.lengths.sum()) * a.data.itemsize
        for a in store.arrays.values()
    )
    rows = max(store.length * _BATCH_BYTES // max(sum(sizes), 1), 1)
    for first in range(0, max(store.length, 1), rows):
        yield store.take(slice(first, first + rows))
