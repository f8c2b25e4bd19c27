"""Notes: JSON values of any size among a file's records, which perf skips.

A note has a kind, such as "texts", and a reader ignores the kinds that it does not know. perf refuses a record
whose type it does not know, but it skips an EVENT_UPDATE whose subtype it does not know, so notes travel in
those. docs/perf-data.md has the layout.
"""

from __future__ import annotations

import json
import struct
from collections import defaultdict
from typing import Any

from pyperfbpf.errors import FormatError
from pyperfbpf.formats.perfdata.header import Cursor
from pyperfbpf.perf.decode_sideband import Record
from pyperfbpf.perf.encode import record

UPDATE_NOTE = int.from_bytes(b"PPBNOTE\0", "little")

_PIECE = 65000  # bytes of a note in one record, whose own size is a u16


def encode_note(kind: str, value: object) -> bytes:
    text, records = json.dumps([kind, value], separators=(",", ":")).encode(), []
    for start in range(0, len(text), _PIECE):
        piece = text[start : start + _PIECE]
        # perf looks the event up before it looks at the subtype, and in our files the first has the id 1.
        head = struct.pack("<QQII", UPDATE_NOTE, 1, len(piece), start + _PIECE < len(text))
        records.append(record(Record.EVENT_UPDATE, 0, head + piece + bytes(-len(piece) % 8)))
    return b"".join(records)


class Notes:
    """The notes that have been read from a file. `notes[kind]` lists their values in the file's order."""

    def __init__(self) -> None:
        self._values: defaultdict[str, list[Any]] = defaultdict(list)
        self._pieces: list[bytes] = []

    def __getitem__(self, kind: str) -> list[Any]:
        return self._values[kind]

    def add(self, body: Cursor) -> None:
        """Takes what follows the subtype and the id in a record."""
        size, continues = body.unpack("II")
        self._pieces.append(body.take(size))
        if not continues:
            try:
                kind, value = json.loads(b"".join(self._pieces))
                self._values[kind].append(value)
            except (ValueError, TypeError, RecursionError):
                raise FormatError(f"the note that ends at offset {body.offset} is corrupt") from None
            self._pieces.clear()
