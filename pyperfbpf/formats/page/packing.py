"""Arrays of numbers as compact text. web/packing.js is the other half."""

from __future__ import annotations

import base64
import zlib
from typing import TypedDict

import numpy as np

from pyperfbpf.fields.store import Array


class Packed(TypedDict):
    """An array, with the lowest byte of every item first, then the next byte of every item, and so on.

    Bytes of equal significance resemble each other, so they compress better side by side.
    """

    length: int
    coding: str  # "plain", "steps" or "float"
    bytes: str  # deflated, in base64


def pack(values: Array) -> Packed:
    """Packs floats, or integers that are not negative."""
    if values.dtype.kind == "f":
        return _pack(values.astype("<f8").view("<u8"), "float")
    return _pack(values.astype("<u8"), "plain")


def pack_steps(values: Array) -> Packed:
    """Packs 32-bit integers that mostly rise, as the difference of each from the one before it."""
    return _pack(np.diff(values.astype(np.uint32), prepend=np.uint32(0)).astype("<u8"), "steps")


def _pack(words: Array, coding: str) -> Packed:
    width = 8 if coding == "float" else (int(words.max(initial=0)).bit_length() + 7) // 8
    planes = words.view(np.uint8).reshape(-1, 8).T[:width]
    text = base64.b64encode(zlib.compress(planes.tobytes(), 4)).decode()
    return {"length": len(words), "coding": coding, "bytes": text}
