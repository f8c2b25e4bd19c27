"""The records of one live event, as the drain hands them over."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyperfbpf._native import ffi, lib
from pyperfbpf.fields.store import Array
from pyperfbpf.perf.attr import Attr
from pyperfbpf.perf.decode import BadRecord, Decoded, Decoder, Index, collect, fixed_period, marked, scan
from pyperfbpf.perf.decode_sideband import SidebandDecoder
from pyperfbpf.perf.layout import Layout, Payload, Steps, dtype_of, payload_layout, sample_layout, skip
from pyperfbpf.perf.pointers import bytes_of
from pyperfbpf.perf.sideband import Sideband


class RingDecoder:
    """Decodes the samples of one live event.

    If our BPF program sends a `payload`, it arrives as each sample's raw data, and its values replace the
    record's own.
    """

    def __init__(self, attr: Attr, arch: str, payload: Payload | None = None) -> None:
        own, sent = sample_layout(attr, arch), payload_layout(payload) if payload else ()
        self._own, self._sent = Decoder([own]), Decoder([sent])
        self._payload = payload
        flat = _flattened(own, sent) if payload else own
        self._even = _Even(flat) if all(step.kind == lib.PPB_STEP_NUMBER for step in flat) else None
        self._period = np.uint64(period).tobytes() if (period := fixed_period(attr)) else None

    def decode(self, buffer: Any) -> Decoded:
        """The samples among whole records. The arrays never alias the buffer."""
        decoded = (self._even and self._even.decode(buffer)) or self._decode_any(buffer)
        if self._payload:
            marks = decoded.arrays.pop(".absent")
            assert isinstance(marks, np.ndarray)
            decoded.absent.update(marked(marks, self._payload.slots))
        if self._period and "period" not in decoded.arrays:
            # Every row shares the one value, so the column takes no memory.
            decoded.arrays["period"] = np.ndarray(decoded.length, np.uint64, self._period, strides=(0,))
        return decoded

    def _decode_any(self, buffer: Any) -> Decoded:
        samples = _scan_whole(buffer).samples
        count = len(samples.starts)
        numbers, contents = self._own.locate(buffer, samples)
        if not self._payload:
            return collect(buffer, count, numbers, contents)
        sent = collect(buffer, count, *self._sent.locate(buffer, contents.pop("raw")))
        own = collect(buffer, count, numbers, contents)
        absent = {name: mask for name, mask in own.absent.items() if name not in sent.arrays}
        return Decoded(count, own.arrays | sent.arrays, absent | sent.absent)


class _Even:
    """A quicker decoder for samples that hold only numbers. They are all of one size, so they need no index."""

    def __init__(self, layout: Layout) -> None:
        self._steps = Steps([layout])
        self._size = sum(step.span for step in layout)
        narrow = {step.name for step in layout if step.name and step.size < dtype_of(step.name).itemsize}
        self._makers = [
            (np.zeros if name in narrow else np.empty, dtype_of(name)) for name in self._steps.names
        ]
        self._columns = ffi.new(
            "struct ppb_column[]", [{"width": dtype.itemsize} for _, dtype in self._makers]
        )

    def decode(self, buffer: Any) -> Decoded | None:
        """Returns None if the buffer holds any other kind of record."""
        records = bytes_of(buffer)
        count, rest = divmod(len(records), self._size)
        arrays: list[Array] = [make(count, dtype) for make, dtype in self._makers]
        for column, array in zip(self._columns, arrays, strict=True):
            column.values = bytes_of(array)
        if rest or not lib.ppb_decode_even(records, count, self._size, self._steps.native, self._columns):
            return None
        return Decoded(count, dict(zip(self._steps.names, arrays, strict=True)), {})


def _flattened(own: Layout, sent: Layout) -> Layout:
    """Puts the payload's layout in the place of the raw data. That has a u32 size before it, and padding
    after.
    """
    replaced = {step.name for step in sent}
    steps = [step._replace(name=None) if step.name in replaced else step for step in own]
    raw = next(index for index, step in enumerate(own) if step.name == "raw")
    return (*steps[:raw], skip(4), *sent, skip(4), *steps[raw + 1 :])


def decode_sideband(buffer: Any, decoder: SidebandDecoder) -> list[Sideband]:
    """The mappings, names, births and deaths among whole records."""
    records = memoryview(buffer).cast("B")
    found = (decoder.decode(records, start) for start in _scan_whole(buffer).others)
    return [record for record in found if record is not None]


def _scan_whole(buffer: Any) -> Index:
    index = scan(buffer)
    if index.end != memoryview(buffer).nbytes:
        raise BadRecord("has an impossible size", index.end)
    return index
