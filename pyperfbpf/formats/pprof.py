"""pprof's profile.proto, compressed by gzip."""

from __future__ import annotations

import gzip
from collections import defaultdict
from dataclasses import asdict
from functools import cache
from itertools import count, pairwise
from typing import Any, BinaryIO

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from pyperfbpf._native import ffi, lib
from pyperfbpf.errors import printable
from pyperfbpf.fields.store import EventInfo, Ragged
from pyperfbpf.filters.labels import label_field
from pyperfbpf.formats.profile import Profile, by_event, frame_name, summarise, unit, weigh
from pyperfbpf.labels import PREFIX
from pyperfbpf.perf.attr import Attr, Flag
from pyperfbpf.perf.pointers import bytes_of, pointer
from pyperfbpf.samples.ranking import combine
from pyperfbpf.samples.stats import Stats
from pyperfbpf.samples.table import Table
from pyperfbpf.symbols.history.joined import by_run
from pyperfbpf.symbols.stacks.resolve import TRUNCATED, Frame

#: The fields that we write, as "number name type"; `*` marks a repeated one.
_MESSAGES = {
    "Profile": "1 sample_type *ValueType, 2 sample *Sample, 3 mapping *Mapping, 4 location *Location,"
    "5 function *Function, 6 string_table *string, 10 duration_nanos int64,"
    "11 period_type ValueType, 12 period int64, 13 comment *int64, 14 default_sample_type int64",
    "ValueType": "1 type int64, 2 unit int64",
    "Sample": "1 location_id *uint64, 2 value *int64, 3 label *Label",
    "Label": "1 key int64, 2 str int64",
    "Mapping": "1 id uint64, 5 filename int64, 7 has_functions bool, 8 has_filenames bool,"
    "9 has_line_numbers bool, 10 has_inline_frames bool",
    "Location": "1 id uint64, 2 mapping_id uint64, 3 address uint64, 4 line *Line",
    "Line": "1 function_id uint64, 2 line int64",
    "Function": "1 id uint64, 2 name int64, 4 filename int64",
}


def write(file: BinaryIO, samples: Table, stats: Stats, where: str | None) -> None:
    """Each event has two values, its samples and their weight, which is their periods unless the user chose another."""
    events = by_event(samples)
    weight, labels = samples._store.weight, samples._store.labels
    if labels is None:
        labels = tuple(name for name in samples.columns if label_field(name))
    with gzip.GzipFile("", "wb", 1, file, mtime=0) as stream:
        encoder = _Encoder(stream, 2 * len(events))
        tail, strings = encoder.tail, encoder.strings
        for number, (event, part) in enumerate(events):
            name = printable(event.name)
            measure = "nanoseconds" if unit(event, part) == "nanoseconds" else "count"
            counted = "samples" if len(events) == 1 else f"{name} samples"
            tail.sample_type.add(type=strings[counted], unit=strings["count"])
            if weight is not None:  # two values must not have one name
                name = f"{name} {weight}" if len(events) > 1 else "weight" if weight == counted else weight
                name += " weight" * (name == counted)
            tail.sample_type.add(type=strings[name], unit=strings[measure])
            encoder.add(summarise(part, lines=True, columns=labels), 2 * number)
        tail.period_type.CopyFrom(tail.sample_type[1])
        tail.period = _period(*events[0])
        tail.default_sample_type = tail.sample_type[1].type
        tail.duration_nanos = _duration(samples)
        facts = {"host": samples._store.machine.host, "filter": where, **asdict(stats)}
        tail.comment.extend(strings[printable(f"{k}: {v}")] for k, v in facts.items() if v is not None)
        encoder.finish()


def _duration(samples: Table) -> int:
    """Returns the ns from the first sample to the last. Each run of a joined recording has a clock of its own."""
    runs = by_run(samples._store, samples._history) if len(samples) and "time" in samples.columns else ()
    return sum(int(np.ptp(store.flat("time"))) for _, store, _ in runs) % 2**63


def _period(event: EventInfo, samples: Table) -> int:
    """Returns how many events one sample stands for. Under a frequency that varies, so this is the mean."""
    counts, weights = (int(values.sum()) for values in weigh(samples))
    if counts:
        return min(round(weights / counts), 2**63 - 1)
    attr = Attr.unpack(event.attr)
    if not attr.flags & Flag.FREQ:
        return min(attr.period, 2**63 - 1)
    return 10**9 // attr.period if attr.period and unit(event, samples) == "nanoseconds" else 0


class _Encoder:
    """Writes one profile.

    Protobuf reads messages that are written end to end as one message. So the samples are written in batches,
    and the tables that they refer to follow at the end, in `tail`.
    """

    def __init__(self, stream: gzip.GzipFile, values: int) -> None:
        self._stream, self._values = stream, values
        self.tail = _message_class("Profile")()
        self.strings: dict[str, int] = defaultdict(count(1).__next__, {"": 0})
        self._mappings: dict[str, int] = defaultdict(count(1).__next__)
        self._functions: dict[tuple[str, str], int] = defaultdict(count(1).__next__)
        #: A location is the frames of one address, innermost first.
        self._locations: dict[tuple[Frame, ...], int] = defaultdict(count(1).__next__)

    def add(self, profile: Profile, first_value: int) -> None:
        locations = np.zeros(len(profile.frames), np.uint64)
        for first, end in pairwise([0, *(np.flatnonzero(~profile.inlined) + 1).tolist()]):
            locations[end - 1] = self._locations[tuple(profile.frames[first:end])]
        values = np.zeros((len(profile.counts), self._values), np.uint64)
        values[:, first_value], values[:, first_value + 1] = profile.counts, profile.weights
        stacks, _keep = _for_c("int32_t", profile.stacks)
        rest, _keep_too = _for_c("uint8_t", self._labels_and_roots(profile))
        arguments = (
            len(values),
            stacks,
            pointer("uint64_t", locations),
            pointer("uint64_t", values),
            self._values,
            rest,
        )
        samples = np.empty(lib.ppb_pprof_samples(ffi.NULL, *arguments), np.uint8)
        lib.ppb_pprof_samples(bytes_of(samples), *arguments)
        self._stream.write(samples.data)

    def _labels_and_roots(self, profile: Profile) -> Ragged:
        """Encodes, for each row, its labels and any frames that we add above its stack. Rows share few of those."""
        keys = _label_keys({name for pairs in profile.labels for name, _ in pairs})
        bare = profile.stacks.lengths == 0
        ids, members = combine((profile.label_ids, profile.truncated, bare), len(bare))
        encoded = []
        for row in members.tolist():
            pairs = profile.labels[profile.label_ids[row]]
            roots = [self._locations[(TRUNCATED,)]] if profile.truncated[row] else []
            if bare[row] and not roots:  # counts without stacks: their keys make the graph
                roots = [self._stand_in(f"{key} = {value}") for key, value in reversed(pairs)]
            labels = [{"key": self.strings[keys[key]], "str": self.strings[value]} for key, value in pairs]
            encoded.append(_message_class("Sample")(location_id=roots, label=labels).SerializeToString())
        sizes = np.array([len(fields) for fields in encoded], np.int64)
        return Ragged.packed(np.frombuffer(b"".join(encoded), np.uint8), sizes)[ids]

    def finish(self) -> None:
        tail, strings = self.tail, self.strings

        @cache  # many addresses lie in one function
        def function_id(symbol: str | None, module: str | None, file: str | None) -> int:
            return self._functions[frame_name(Frame(0, symbol, module, file, None)), printable(file or "")]

        add_location = tail.location.add
        for frames, number in self._locations.items():
            mapping = self._mappings[frames[0].module or ""]
            add_line = add_location(id=number, mapping_id=mapping, address=frames[0].address).line.add
            for _, symbol, module, file, line in frames:
                add_line(function_id=function_id(symbol, module, file), line=line or 0)
        for (name, source), number in self._functions.items():
            tail.function.add(id=number, name=strings[name], filename=strings[source])
        # These flags keep pprof from naming addresses again, with whatever binaries its own machine has.
        named = dict.fromkeys(
            ("has_functions", "has_filenames", "has_line_numbers", "has_inline_frames"), True
        )
        for path, number in sorted(self._mappings.items(), key=lambda item: _is_library(item[0])):
            tail.mapping.add(id=number, filename=strings[printable(path)], **named)
        tail.string_table.extend(strings)
        self._stream.write(tail.SerializeToString())

    def _stand_in(self, name: str) -> int:
        return self._locations[(Frame(0, name, None, None, None),)]


def _label_keys(columns: set[str]) -> dict[str, str]:
    """pprof knows `label.route` as `route`, unless another column has that name."""
    return {
        name: name if name.removeprefix(PREFIX) in columns else name.removeprefix(PREFIX) for name in columns
    }


def _is_library(path: str) -> bool:
    """Says whether a mapping should come late, since pprof takes the first one for the main program."""
    return not path.startswith("/") or ".so" in path


def _for_c(kind: str, rows: Ragged) -> tuple[Any, object]:
    """Returns a `struct ppb_pprof_rows *`, and what must be kept for as long as it is used."""
    parts = pointer(kind, rows.data), pointer("int64_t", rows.starts), pointer("int64_t", rows.lengths)
    return ffi.new("struct ppb_pprof_rows *", parts), parts


@cache
def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_schema().FindMessageTypeByName(name))


@cache
def _schema() -> Any:
    """Describes the messages at run time, because generated code is tied to one version of protobuf."""
    kinds = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="profile.proto", syntax="proto3")
    for message, fields in _MESSAGES.items():
        described = schema.message_type.add(name=message)
        for number, name, spelling in map(str.split, fields.split(",")):
            kind = spelling.lstrip("*")
            field = described.field.add(name=name, number=int(number))
            field.label = kinds.LABEL_OPTIONAL if kind == spelling else kinds.LABEL_REPEATED
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, kind
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return pool
