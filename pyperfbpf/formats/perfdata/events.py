"""A file's events: what they are called, and which of them each sample belongs to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pyperfbpf.errors import FormatError
from pyperfbpf.fields.bits import Sample
from pyperfbpf.fields.store import Array, EventInfo
from pyperfbpf.formats.perfdata.features import Features
from pyperfbpf.perf.attr import DUMMY, Attr, Flag, Type
from pyperfbpf.perf.decode import Allocator, BadRecord, Decoded, Decoder, Spans, find_owners, fixed_period
from pyperfbpf.perf.decode_sideband import SidebandDecoder
from pyperfbpf.perf.generic import GENERIC, cache_names, generic_attr
from pyperfbpf.perf.layout import BRANCH_COUNTERS, Layout, sample_layout

MAX_EVENTS = 65535
UPDATE_NAME = 2  # PERF_EVENT_UPDATE__NAME
_FAULTS = (2, 5, 6, 7, 8)
_BEFORE_ID = Sample.IP | Sample.TID | Sample.TIME | Sample.ADDR


def is_dummy(attr: Attr) -> bool:
    return (attr.type, attr.config) == (Type.SOFTWARE, DUMMY)


def identify(event: EventInfo, index: int, features: Features) -> EventInfo:
    """Completes an event that has only its attribute and ids."""
    attr = Attr.unpack(event.attr)
    pmu = features.pmus.get(attr.type, "")
    fault = attr.type == Type.SOFTWARE and attr.config in _FAULTS
    event = replace(
        event,
        name=features.names.get(index) or event.name or _name(attr, pmu),
        exact_addr=fault or attr.type == Type.BREAKPOINT,
    )
    amd = (features.machine.cpuid or "").startswith("AuthenticAMD")
    if pmu == "ibs_op" or (amd and attr.precise and attr.type in (Type.HARDWARE, Type.RAW)):
        return replace(event, ibs="op")  # AMD's core PMU forwards precise events to IBS
    return replace(event, ibs="fetch") if pmu == "ibs_fetch" else event


def _name(attr: Attr, pmu: str) -> str:
    """Makes up an event's name from its attribute, for a file that is cut off before its names."""
    known = {(event.type.value, event.config): event.names[0] for event in GENERIC}
    if attr.type == Type.HW_CACHE:
        known = {(a.type, a.config): name for name in cache_names() if (a := generic_attr(name))}
    config = attr.config & 0xFFFFFFFF if attr.type in (Type.HARDWARE, Type.HW_CACHE) else attr.config
    if (attr.type, config) in known:
        name = known[attr.type, config]
    elif attr.type == Type.RAW:
        name = f"r{config:x}"
    elif attr.type == Type.BREAKPOINT:
        name = f"mem:{attr.config1:#x}"
    else:
        return "dummy" if is_dummy(attr) else f"{pmu or f'type{attr.type}'}/config={config:#x}/"
    modes = {Flag.EXCLUDE_KERNEL.value: "u", Flag.EXCLUDE_USER.value: "k"}
    modifiers = modes.get(attr.flags & (Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_USER), "") + "p" * attr.precise
    return f"{name}:{modifiers}" if modifiers else name


class Demultiplexer:
    """Finds the event of each sample in a file, and decodes the sample by that event's layout.

    `tail` is the layout of what our extension adds to every sample, after perf's fields.
    """

    def __init__(self, events: Sequence[EventInfo], features: Features, tail: Layout) -> None:
        self.attrs = [Attr.unpack(event.attr) for event in events]
        _share_branch_counters(self.attrs, features.groups)
        arch = features.machine.arch
        self.layouts = [sample_layout(attr, arch) + tail for attr in self.attrs]
        # perf gives the id 0 to what it makes up, and means the first event.
        by_id = {0: 0} | {one: index for index, event in enumerate(events) for one in event.ids}
        self.sideband = SidebandDecoder(self.attrs, by_id)
        self._ids = np.array(sorted(by_id), np.uint64)
        self._owners = np.array([by_id[one] for one in sorted(by_id)], np.uint16)
        self._periods = np.array([fixed_period(attr) for attr in self.attrs], np.uint64)
        self._id_offset = _id_offset(self.attrs[0].sample_type)
        self._mixed = Decoder(self.layouts)
        self._alone = {layout: Decoder([layout]) for layout in set(self.layouts)}

    def decode(self, buffer: memoryview, samples: Spans, allocate: Allocator) -> Decoded:
        events = self._events(buffer, samples) if len(self.attrs) > 1 else None
        first = 0 if events is None else int(events[0])
        if events is None or len(self._alone) == 1 or (events == first).all():
            run = self._alone[self.layouts[first]].decode(buffer, samples, None, allocate)
        else:
            run = self._mixed.decode(buffer, samples, events, allocate)
        if events is not None:
            run.arrays["event"] = events
        return run

    def fill_periods(self, samples: Decoded) -> None:
        """Gives their event's fixed period to the samples that state none."""
        if not self._periods.any():
            return
        events, stated = samples.arrays.get("event"), samples.arrays.get("period")
        fixed = (
            self._periods[events] if isinstance(events, np.ndarray) else self._periods.repeat(samples.length)
        )
        if not isinstance(stated, np.ndarray):
            samples.arrays["period"] = fixed
            if not self._periods.all():
                samples.absent["period"] = fixed == 0
        elif "period" in samples.absent:
            samples.arrays["period"] = stated + fixed
            samples.absent["period"] &= fixed == 0

    def empty(self, index: int) -> Decoded:
        """No samples, in the arrays that an event has."""
        nowhere = np.empty(0, np.int64)
        run = self._alone[self.layouts[index]].decode(b"", Spans(nowhere, nowhere))
        if self._periods[index]:
            run.arrays["period"] = np.empty(0, np.uint64)
        return run

    def owners(self, ids: Array) -> tuple[Array, Array]:
        """The event of each id, and whether it has one."""
        places = np.searchsorted(self._ids, ids, "right") - 1
        return self._owners[places], self._ids[places] == ids

    def _events(self, buffer: memoryview, samples: Spans) -> Array:
        if not self._id_offset:
            raise BadRecord("does not say to which of several events it belongs", int(samples.starts[0]))
        return find_owners(buffer, samples, self._id_offset, self._ids, self._owners)


def _share_branch_counters(attrs: list[Attr], groups: Sequence[slice]) -> None:
    """If one event asks for them, the kernel puts them in the branch stacks of its whole group."""
    end = 0
    for group in groups:  # in order, and apart unless the file is corrupt
        start, end = max(group.start, end), max(group.stop, end)
        if any(attr.branch_sample_type & BRANCH_COUNTERS for attr in attrs[start:end]):
            attrs[start:end] = (
                replace(attr, branch_sample_type=attr.branch_sample_type | BRANCH_COUNTERS)
                for attr in attrs[start:end]
            )


def _id_offset(bits: int) -> int | None:
    if bits & Sample.IDENTIFIER:
        return 8
    return 8 + 8 * (bits & _BEFORE_ID).bit_count() if bits & Sample.ID else None


def check_count(count: int, offset: int) -> None:
    if not 0 < count <= MAX_EVENTS:
        raise FormatError(f"it has {count} events, at offset {offset}; a file has from 1 to {MAX_EVENTS}")
