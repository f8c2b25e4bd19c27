"""The bytes of a BPF object, checked before libbpf sees them."""

from __future__ import annotations

import os
import struct

from pyperfbpf.errors import FormatError, UsageError, printable

Source = str | os.PathLike[str] | bytes | bytearray | memoryview

_HEADER = struct.Struct("<6s12xH20xQ10xHH2x")  # of ELF: identity, machine, and where the section table is
_LITTLE_ENDIAN_ELF64 = b"\x7fELF\2\1"
_EM_BPF = 247
_CURE = "Compile BPF C with `pyperfbpf build` or pyperfbpf.build.compile_bpf."


def read_image(source: Source) -> tuple[bytes, str]:
    """Returns the object's bytes, and the name by which messages refer to it."""
    if isinstance(source, bytes | bytearray | memoryview):
        image, label = bytes(source), "the BPF object"
        _check_header(image, "what was given as bytes")
    elif isinstance(source, str | os.PathLike):
        label = printable(os.fsdecode(source))
        try:
            with open(source, "rb") as file:
                image = file.read(_HEADER.size)
                _check_header(image, label)
                image += file.read()
        except OSError as error:
            raise FormatError(f"cannot read the BPF object {label}: {error.strerror}.") from None
    else:
        raise UsageError(f"a BPF object comes from a path or from bytes, not from {type(source).__name__}.")
    _, _, table, entry_size, entries = _HEADER.unpack_from(image)
    if table + entry_size * entries > len(image):
        raise FormatError(f"{label} is cut short at {len(image)} bytes. {_CURE}")
    return image, label


def _check_header(image: bytes, label: str) -> None:
    if len(image) < _HEADER.size or not image.startswith(b"\x7fELF"):
        raise FormatError(f"{label} is not a BPF object: it is not an ELF file. {_CURE}")
    if _HEADER.unpack_from(image)[:2] != (_LITTLE_ENDIAN_ELF64, _EM_BPF):
        raise FormatError(f"{label} is not a BPF object: it is an ELF file for another machine. {_CURE}")
