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

from pyperfbpf.errors import printable
from pyperfbpf.fields.ragged import flatten, slices
from pyperfbpf.fields.store import EventInfo
from pyperfbpf.filters.labels import label_field
from pyperfbpf.formats.profile import Profile, by_event, frame_name, summarise, unit, weigh
from pyperfbpf.labels import PREFIX
from pyperfbpf.perf.attr import Attr, Flag
from pyperfbpf.samples.samples import Samples
from pyperfbpf.samples.stats import Stats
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


def write(file: BinaryIO, samples: Samples, stats: Stats, where: str | None) -> None:
    """Each event has two values, its samples and its periods."""
    events = by_event(samples)
    labels = [name for name in samples.columns if label_field(name)]
    with gzip.GzipFile("", "wb", 1, file, mtime=0) as stream:
        encoder = _Encoder(stream, 2 * len(events))
        tail, strings = encoder.tail, encoder.strings
        for number, (event, part) in enumerate(events):
            name = printable(event.name)
            measure = "nanoseconds" if unit(event, part) == "nanoseconds" else "count"
            counted = "samples" if len(events) == 1 else f"{name} samples"
            tail.sample_type.add(type=strings[counted], unit=strings["count"])
            tail.sample_type.add(type=strings[name], unit=strings[measure])
            encoder.add(summarise(part, lines=True, columns=labels), 2 * number)
        tail.period_type.CopyFrom(tail.sample_type[1])
        tail.period = _period(*events[0])
        tail.default_sample_type = tail.sample_type[1].type
        if len(samples) and "time" in samples.columns:
            tail.duration_nanos = int(np.ptp(samples._store.flat("time"))) % 2**63
        facts = {"host": samples._store.machine.host, "filter": where, **asdict(stats)}
        tail.comment.extend(strings[printable(f"{k}: {v}")] for k, v in facts.items() if v is not None)
        encoder.finish()


def _period(event: EventInfo, samples: Samples) -> int:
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
        self.tail = _profile_class()()
        self.strings: dict[str, int] = defaultdict(count(1).__next__, {"": 0})
        self._mappings: dict[str, int] = defaultdict(count(1).__next__)
        self._functions: dict[tuple[str, str], int] = defaultdict(count(1).__next__)
        #: A location is the frames of one address, innermost first.
        self._locations: dict[tuple[Frame, ...], int] = defaultdict(count(1).__next__)

    def add(self, profile: Profile, first_value: int) -> None:
        locations = np.zeros(len(profile.frames), np.int64)
        for first, end in pairwise([0, *(np.flatnonzero(~profile.inlined) + 1).tolist()]):
            locations[end - 1] = self._locations[tuple(profile.frames[first:end])]
        keys = _label_keys({name for pairs in profile.labels for name, _ in pairs})
        labels = [
            [{"key": self.strings[keys[key]], "str": self.strings[value]} for key, value in pairs]
            for pairs in profile.labels
        ]
        for part in slices(profile.stacks):
            stacks = flatten(profile.stacks[part])
            real = ~profile.inlined[stacks.data]
            entries, before = locations[stacks.data[real]].tolist(), np.append(0, np.cumsum(real))
            values = np.zeros((len(stacks.starts), self._values), np.int64)
            values[:, first_value], values[:, first_value + 1] = profile.counts[part], profile.weights[part]
            columns = (
                before[stacks.starts],
                before[stacks.starts + stacks.lengths],
                values,
                profile.label_ids[part],
                profile.truncated[part],
            )
            batch = _profile_class()()
            for start, end, value, label, cut in zip(*(c.tolist() for c in columns), strict=True):
                stack = entries[start:end]
                if cut:
                    stack.append(self._locations[(TRUNCATED,)])
                elif not stack:  # counts without stacks: their keys make the graph
                    stack = [self._stand_in(f"{k} = {v}") for k, v in reversed(profile.labels[label])]
                batch.sample.add(location_id=stack, value=value, label=labels[label])
            self._stream.write(batch.SerializeToString())

    def finish(self) -> None:
        tail, strings = self.tail, self.strings
        for frames, number in self._locations.items():
            lines = [
                {"function_id": self._functions[frame_name(f), printable(f.file or "")], "line": f.line or 0}
                for f in frames
            ]
            mapping = self._mappings[printable(frames[0].module or "")]
            tail.location.add(id=number, mapping_id=mapping, address=frames[0].address, line=lines)
        for (name, source), number in self._functions.items():
            tail.function.add(id=number, name=strings[name], filename=strings[source])
        # These flags keep pprof from naming addresses again, with whatever binaries its own machine has.
        named = dict.fromkeys(
            ("has_functions", "has_filenames", "has_line_numbers", "has_inline_frames"), True
        )
        for path, number in sorted(self._mappings.items(), key=lambda item: _is_library(item[0])):
            tail.mapping.add(id=number, filename=strings[path], **named)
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


@cache
def _profile_class() -> Any:
    """Builds the Profile message's class at run time, because generated code is tied to one version of
    protobuf.
    """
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
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Profile"))
