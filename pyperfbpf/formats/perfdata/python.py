"""Python's code objects, as notes in a perf.data."""

from __future__ import annotations

import base64
from collections.abc import Sequence

from pyperfbpf.errors import FormatError
from pyperfbpf.formats.perfdata.notes import Notes, encode_note
from pyperfbpf.perf.sideband import PythonCode

_KIND = "python"


def encode_codes(codes: Sequence[PythonCode]) -> bytes:
    rows = [
        [
            f"{code.hash:x}",
            code.name,
            code.file,
            code.first_line,
            code.minor,
            base64.b64encode(code.lines).decode(),
        ]
        for code in codes
    ]
    return encode_note(_KIND, rows) if rows else b""


def decode_codes(notes: Notes) -> list[PythonCode]:
    try:
        return [_code(*row) for rows in notes[_KIND] for row in rows]
    except (TypeError, ValueError):
        raise FormatError("a note with Python's code objects is corrupt") from None


def _code(
    digits: str, name: object, file: object, first_line: object, minor: object, lines: str
) -> PythonCode:
    if not (
        isinstance(name, str)
        and isinstance(file, str)
        and isinstance(first_line, int)
        and isinstance(minor, int)
    ):
        raise TypeError
    if abs(first_line) >> 31:
        raise ValueError
    return PythonCode(
        0, int(digits, 16), name, file, first_line, minor, base64.b64decode(lines, validate=True)
    )
