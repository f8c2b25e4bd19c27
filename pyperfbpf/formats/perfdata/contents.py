"""Gathers what a file's records say."""

from __future__ import annotations

import struct
from collections import Counter
from dataclasses import replace

import numpy as np

from pyperfbpf.errors import FormatError
from pyperfbpf.fields.store import EventInfo, Store
from pyperfbpf.formats.perfdata import deferred
from pyperfbpf.formats.perfdata.columns import Columns
from pyperfbpf.formats.perfdata.counters import expand_readings
from pyperfbpf.formats.perfdata.events import UPDATE_NAME, Demultiplexer, check_count, identify, is_dummy
from pyperfbpf.formats.perfdata.extension import Description, mark_words, sample_tail
from pyperfbpf.formats.perfdata.features import Feature, Features
from pyperfbpf.formats.perfdata.header import Cursor
from pyperfbpf.formats.perfdata.notes import UPDATE_NOTE, Notes
from pyperfbpf.formats.perfdata.ordering import sort_by_time
from pyperfbpf.formats.perfdata.stream import Inflater
from pyperfbpf.formats.perfdata.typed import restore_types
from pyperfbpf.perf.decode import BadRecord, Decoded, Index, marked
from pyperfbpf.perf.decode_sideband import HEADER, Misc, Record, text
from pyperfbpf.perf.layout import ReadFormat
from pyperfbpf.perf.sideband import Sideband
from pyperfbpf.samples.stats import Stats

SMALLEST_ATTR = 64
_COMPRESSED = (Record.COMPRESSED, Record.COMPRESSED2)
_PERFS_OWN = Record.ATTR  # and up


class Contents:
    """Everything that a file's records have said so far: events, side band, samples and losses.

    The reader passes it buffers of records through `consume`, and at the end asks for the `store`.
    """

    def __init__(self) -> None:
        self.features = Features()
        self.description: Description | None = None
        self.notes = Notes()
        self.sideband: list[Sideband] = []
        self.inflater: Inflater | None = None
        self.size = 0  # of the input, if it is known
        self._events: list[EventInfo] = []
        self._events_offset = 0
        self._names: dict[int, str] = {}  # by id
        self._columns = Columns()
        self._deferred = deferred.DeferredFrames()
        self._tally: Counter[str] = Counter()
        self._demultiplexer: Demultiplexer | None = None

    def add_event(self, attr: bytes, ids: tuple[int, ...], offset: int) -> None:
        check_count(len(self._events) + 1, offset)
        self._events_offset = self._events_offset or offset
        self._events.append(EventInfo("", attr, ids))
        self._demultiplexer = None

    def consume(self, buffer: memoryview, index: Index, offset: int) -> None:
        self._consume(buffer, index, offset, compressed=False)

    def _consume_inflated(self, buffer: memoryview, index: Index, offset: int) -> None:
        self._consume(buffer, index, offset, compressed=True)

    def _consume(self, buffer: memoryview, index: Index, offset: int, *, compressed: bool) -> None:
        headers = [(start, *HEADER.unpack_from(buffer, start)) for start in index.others]
        # In a pipe, perf's own records describe the events, so they go first.
        headers.sort(key=lambda header: header[1] < _PERFS_OWN or header[1] in _COMPRESSED)
        for start, kind, misc, size in headers:
            body = buffer[start + HEADER.size : start + size]
            try:
                if kind in _COMPRESSED:
                    if compressed:
                        raise BadRecord("is compressed twice", start)
                    self._inflate(kind, body, start)
                elif kind >= _PERFS_OWN:
                    self._take_perfs(kind, buffer[start:], size, offset + start)
                elif kind == deferred.RECORD:
                    self._deferred.add(body)
                elif found := self._decoders(start).sideband.decode(buffer, start):
                    self.sideband.append(found)
                else:
                    self._count(kind, misc, body, start)
            except struct.error:
                raise BadRecord(f"is too short for its type, {kind}", start) from None
        if len(index.samples.starts):
            self._columns.expect((offset + index.end) / self.size if self.size and not compressed else 0)
            run = self._decoders(int(index.samples.starts[0])).decode(
                buffer, index.samples, self._columns.room
            )
            self._apply_marks(run)
            self._columns.append(run)

    def _decoders(self, start: int) -> Demultiplexer:
        if self._demultiplexer is None:
            if not self._events:
                raise BadRecord("comes before any event", start)
            ours = self.description
            tail = sample_tail(ours.extra, ours.arrays) if ours else ()
            self._demultiplexer = Demultiplexer(self._events, self.features, tail)
        return self._demultiplexer

    def _inflate(self, kind: int, body: memoryview, start: int) -> None:
        if kind == Record.COMPRESSED2:  # which is padded, so it states its size
            body = body[8:][: struct.unpack_from("<Q", body)[0]]
        self.inflater = self.inflater or Inflater(self._consume_inflated)
        self.inflater.feed(body, start)

    def _take_perfs(self, kind: int, rest: memoryview, size: int, offset: int) -> None:
        """Reads a record that the perf tool made, as opposed to one from the kernel."""
        record = Cursor(bytes(rest[:size]), offset, f"a record of type {kind}")
        if kind == Record.BUILD_ID:
            self.features.add_build_id(record)
            return
        record.take(HEADER.size)
        if kind == Record.ATTR:
            attr = record.take(max(struct.unpack_from("<I", record.data, 12)[0], SMALLEST_ATTR))
            self.add_event(attr, record.words(record.left // 8), offset)
        elif kind == Record.FEATURE:
            self.features.add(record.words(1)[0], record)
        elif kind == Record.TRACING_DATA:
            self.features.carried[Feature.TRACING_DATA] = bytes(rest[size:][: record.u32()])
        elif kind == Record.EVENT_UPDATE:
            update, event_id = record.words(2)
            if update == UPDATE_NAME:
                self._names[event_id] = text(record.take(record.left))
            elif update == UPDATE_NOTE:
                self.notes.add(record)

    def _count(self, kind: int, misc: int, body: memoryview, start: int) -> None:
        """Tallies the records that tell of lost samples and throttling."""
        if kind == Record.THROTTLE:
            self._tally["throttled"] += 1
        elif kind == Record.LOST:
            self._tally["lost in a ring"] += struct.unpack_from("<QQ", body)[1]
        elif kind == Record.LOST_SAMPLES:
            events = self._decoders(start)
            attr, (count,) = events.attrs[events.sideband.event(body)], struct.unpack_from("<Q", body)
            if misc & Misc.LOST_SAMPLES_BPF:
                self._tally["filtered"] += count
            elif attr.read_format & ReadFormat.LOST:
                self._tally["lost in all"] += 0 if is_dummy(attr) else count
            else:
                self._tally["lost by the PMU"] += count

    def _apply_marks(self, run: Decoded) -> None:
        """Turns the marks that end our own samples, where a bit stands for a missing value, into masks."""
        for word, names in mark_words(self.description.arrays).items() if self.description else ():
            marks = run.arrays.pop(word)
            assert isinstance(marks, np.ndarray)
            for name, mask in marked(marks, names):
                run.absent[name] = mask | run.absent.get(name, False)

    def stats(self, delivered: int) -> Stats:
        """Works out the Stats of a file that perf wrote, as far as its records tell them."""
        tally = self._tally
        # Since 6.1, perf ends with each event's exact losses, which include those that the rings reported.
        lost = tally.get("lost in all", tally["lost in a ring"]) + tally["lost by the PMU"]
        filtered = tally.get("filtered")
        others = None if filtered is None else 0
        return Stats(
            seen=None if filtered is None else delivered + lost + filtered,
            kept=delivered + lost,
            filtered=filtered,
            gated=others,
            consumed=others,
            delivered=delivered,
            lost=lost,
            undecided=None,
            throttled=tally["throttled"],
            missed=None,
        )

    def store(self, end: int) -> Store:
        """The samples in time order. `end` is where the input ended."""
        if not self._events:
            raise FormatError(f"it ends at offset {end}, before any event")
        decoders, samples = self._decoders(0), self._columns.finish()
        if len(self._events) > 1:
            samples.arrays.setdefault("event", np.zeros(samples.length, np.uint16))
        samples.absent.pop("event", None)  # samples from before a pipe's second event are the first one's
        self._deferred.join(samples.arrays)
        sort_by_time(samples)
        decoders.fill_periods(samples)
        samples = expand_readings(samples, decoders, self._events_offset)
        shown = self._shown_events(samples, decoders)
        if not samples.length:
            for index in shown:
                samples.arrays.update(decoders.empty(index).arrays)
        wanted = {*self.description.arrays, "event"} if self.description else samples.arrays.keys()
        arrays = {name: array for name, array in samples.arrays.items() if name in wanted and name[0] != "."}
        if len(shown) == 1:
            arrays.pop("event", None)
        elif len(shown) < len(self._events):
            arrays["event"] = np.searchsorted(shown, arrays["event"]).astype(np.uint16)  # type: ignore[arg-type]
        absent = {name: mask for name, mask in samples.absent.items() if name in arrays and mask.any()}
        events = tuple(self._identify(index) for index in shown)
        store = Store(samples.length, arrays, events, self.features.machine, absent)
        return restore_types(store, self.description.types, self.notes) if self.description else store

    def _shown_events(self, samples: Decoded, decoders: Demultiplexer) -> list[int]:
        """Returns the indices of the events, without the dummies that perf adds only to get side-band
        records.
        """
        dummies = [is_dummy(attr) for attr in decoders.attrs]
        events = samples.arrays.get("event")
        if all(dummies) or not any(dummies) or not isinstance(events, np.ndarray):
            return list(range(len(dummies)))
        hidden = np.array(dummies)
        hidden[events[hidden[events]]] = False
        return [int(index) for index in np.flatnonzero(~hidden)]

    def _identify(self, index: int) -> EventInfo:
        event = self._events[index]
        name = next((self._names[one] for one in event.ids if one in self._names), "")
        event = identify(replace(event, name=name), index, self.features)
        if self.description and index < len(self.description.events):
            known = self.description.events[index]
            return replace(event, exact_addr=known["exact_addr"], ibs=known["ibs"])
        return event
