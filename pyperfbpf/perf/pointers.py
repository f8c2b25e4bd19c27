"""Arrays as C sees them. A pointer keeps its memory alive, but a struct member that is set from it does not."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyperfbpf._native import ffi
from pyperfbpf.fields.store import Array

_BYTES = ffi.typeof("uint8_t[]")


def pointer(kind: str, array: Array) -> Any:
    """With elements of a type from stdint.h. To a copy, unless the array is contiguous and of that type."""
    return ffi.from_buffer(f"{kind}[]", np.ascontiguousarray(array, kind.removesuffix("_t")))


def bytes_of(buffer: Any) -> Any:
    return ffi.from_buffer(_BYTES, buffer)
