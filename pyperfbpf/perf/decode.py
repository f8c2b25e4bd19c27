"""Records to arrays: one decoder for the live ring and for files. The work is in csrc/decode.c."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.errors import FormatError
from pyperfbpf.fields.bits import Sample
from pyperfbpf.fields.store import Array, Mask, Ragged
from pyperfbpf.perf.attr import Attr, Flag
from pyperfbpf.perf.layout import RAGGED, Layout, Steps, dtype_of
from pyperfbpf.perf.pointers import bytes_of, pointer

_MISFIT = "is a sample that does not fit its event's layout"


class BadRecord(FormatError):
    """A record that cannot be decoded. Its offset is in the buffer, and the file's reader adds the buffer's
    own.
    """

    def __init__(self, problem: str, offset: int) -> None:
        super().__init__(f"the record at offset {offset} {problem}")
        self.problem, self.offset = problem, offset


class Spans(NamedTuple):
    """Places in a buffer, in bytes."""

    starts: Array
    sizes: Array

    def pointers(self) -> tuple[Any, Any]:
        return pointer("int64_t", self.starts), pointer("int64_t", self.sizes)


class Index(NamedTuple):
    """Where the records in a buffer lie, as `scan` finds them."""

    samples: Spans
    others: list[int]  # where the other records start, but for perf's FINISHED_ROUND
    end: int  # of the last whole record
    corrupt: bool  # the record at `end` has an impossible size


class Decoded(NamedTuple):
    """Decoded samples. The members mean what those of a Store do, but can still be changed."""

    length: int
    arrays: dict[str, Array | Ragged]
    absent: dict[str, Mask]


#: Gives zeroed room for so many values of the named array.
Allocator = Callable[[str, int], Array]


def zeroes(name: str, count: int) -> Array:
    return np.zeros(count, dtype_of(name))


def scan(buffer: Any) -> Index:
    """Finds the whole records at the start of a buffer."""
    records = bytes_of(buffer)
    capacity = len(records) // 8  # the smallest record; pages that are not needed are never touched
    # One block, because glibc then keeps that much freed memory for the next batch instead of unmapping it.
    starts, sizes, others = np.empty((3, capacity), np.int64)
    found = ffi.new(
        "struct ppb_scan *", [*(pointer("int64_t", a) for a in (starts, sizes, others)), capacity]
    )
    lib.ppb_scan_records(records, len(records), found)
    samples = Spans(starts[: found.sample_count], sizes[: found.sample_count])
    return Index(samples, others[: found.other_count].tolist(), found.end, found.corrupt)


class Decoder:
    """Decodes the samples of one or more events, each with its layout, into one set of arrays."""

    def __init__(self, layouts: Sequence[Layout]) -> None:
        self._steps = Steps(layouts)
        carried = [{step.name for step in layout} for layout in layouts]
        lacking = {name: np.array([name not in names for names in carried]) for name in self._steps.names}
        self._lacking = {name: events for name, events in lacking.items() if events.any()}

    def locate(
        self, buffer: Any, samples: Spans, events: Array | None = None, allocate: Allocator = zeroes
    ) -> tuple[dict[str, Array], dict[str, Spans]]:
        """The numbers in the samples, and where in the buffer their contents of varying length lie."""
        count = len(samples.starts)
        numbers, contents = {}, {}
        columns = ffi.new("struct ppb_column[]", len(self._steps.names))
        for name, column in zip(self._steps.names, columns, strict=True):
            if name in RAGGED:
                contents[name] = Spans(np.zeros(count, np.int64), np.zeros(count, np.int64))
                column.starts, column.lengths = contents[name].pointers()
            else:
                numbers[name] = allocate(name, count)
                column.values, column.width = bytes_of(numbers[name]), numbers[name].itemsize
        done = lib.ppb_decode_samples(
            bytes_of(buffer),
            *samples.pointers(),
            count,
            self._steps.native,
            self._steps.choose(events),
            columns,
        )
        if done < count:
            raise BadRecord(_MISFIT, int(samples.starts[done]))
        return numbers, contents

    def decode(
        self, buffer: Any, samples: Spans, events: Array | None = None, allocate: Allocator = zeroes
    ) -> Decoded:
        """`events` is each sample's index into the layouts, if there are several."""
        decoded = collect(buffer, len(samples.starts), *self.locate(buffer, samples, events, allocate))
        if events is not None:
            for name, lacking in self._lacking.items():
                decoded.absent[name] = lacking[events] | decoded.absent.get(name, False)
        return decoded


def find_owners(buffer: Any, samples: Spans, offset: int, ids: Array, owners: Array) -> Array:
    """For each sample, the owner of the id that it has at `offset`. `ids` ascend."""
    found = np.empty(len(samples.starts), np.uint16)
    table = pointer("uint64_t", ids), pointer("uint16_t", owners), len(ids)
    done = lib.ppb_find_owners(
        bytes_of(buffer), *samples.pointers(), len(found), offset, *table, pointer("uint16_t", found)
    )
    if done < len(found):
        problem = _MISFIT if samples.sizes[done] < offset + 8 else "is a sample of no event in the file"
        raise BadRecord(problem, int(samples.starts[done]))
    return found


def collect(buffer: Any, count: int, numbers: dict[str, Array], contents: dict[str, Spans]) -> Decoded:
    """Completes what `Decoder.locate` found, by copying the contents of varying length out of the buffer."""
    decoded = Decoded(count, dict(numbers), {})
    if ".abi" in numbers:
        no_registers = numbers[".abi"] == 0
        del decoded.arrays[".abi"]
        decoded.absent.update({name: no_registers for name in numbers if name.startswith("reg.")})
    for name, spans in contents.items():
        if (left_out := spans.sizes < 0).any():
            decoded.absent[name] = left_out
            spans.sizes[left_out] = 0
        decoded.arrays[name] = _gather(buffer, spans, RAGGED[name])
    return decoded


def _gather(buffer: Any, spans: Spans, dtype: np.dtype[Any]) -> Ragged:
    lengths = spans.sizes // dtype.itemsize
    data = np.empty(int(lengths.sum()), dtype)
    lib.ppb_gather(bytes_of(buffer), *spans.pointers(), len(lengths), bytes_of(data))
    return Ragged.packed(data, lengths)


def marked(word: Array, names: Sequence[str]) -> Iterator[tuple[str, Mask]]:
    """Bit i of `word` marks the samples without `names[i]`. Gives the masks that mark any."""
    ever = int(np.bitwise_or.reduce(word))
    for bit, name in enumerate(names):
        if ever >> bit & 1:
            yield name, word & np.uint64(1 << bit) != 0


def fixed_period(attr: Attr) -> int:
    """The period of every sample of an event whose samples do not state theirs; otherwise 0."""
    return 0 if attr.sample_type & Sample.PERIOD or attr.flags & Flag.FREQ else attr.period
