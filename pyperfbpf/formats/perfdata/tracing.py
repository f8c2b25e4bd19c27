"""The formats of tracepoints, which perf copies from tracefs into a file's TRACING_DATA section."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence

from pyperfbpf.fields.arguments import parse_format, with_arguments
from pyperfbpf.fields.store import Store
from pyperfbpf.perf.attr import Attr, Type

# The section holds other files too, but only a format begins like this.
_FORMAT = re.compile(r"ID: \d+\nformat:\n(?:\tfield:.*\n|\n)+")


def with_tracepoint_arguments(store: Store, section: bytes) -> Store:
    """Adds a column for each argument of the file's tracepoints."""
    if "raw" not in store.arrays:
        return store
    known = {f.id: f for text in _FORMAT.findall(section.decode("latin-1")) if (f := parse_format(text))}
    attrs = enumerate(Attr.unpack(event.attr) for event in store.events)
    return with_arguments(
        store,
        {n: known[attr.config] for n, attr in attrs if attr.type == Type.TRACEPOINT and attr.config in known},
    )


def joined_sections(sections: Sequence[bytes]) -> bytes:
    """One section with the formats of them all, since perf refuses a file that lacks one. The rest is the first's."""
    try:
        head, _, tail = _split(sections[0])
        systems = dict.fromkeys(system for section in sections for system in _split(section)[1])
    except (struct.error, ValueError, OverflowError):
        # Only perf needs the section, so a damaged one is passed on.
        return sections[0]
    return head + struct.pack("<I", len(systems)) + b"".join(systems) + tail


def _split(section: bytes) -> tuple[bytes, list[bytes], bytes]:
    """What precedes the count of subsystems, each subsystem with its formats, and what follows them."""

    def after_files(at: int, count: int) -> int:
        for _ in range(count):
            at += 8 + struct.unpack_from("<Q", section, at)[0]
        return at

    def after_counted_files(at: int) -> int:
        return after_files(at + 4, struct.unpack_from("<I", section, at)[0])

    at = after_files(section.index(b"header_page\0") + len(b"header_page\0"), 1)
    start = after_counted_files(after_files(at + len(b"header_event\0"), 1))  # those are ftrace's own formats
    systems, at = [], start + 4
    for _ in range(struct.unpack_from("<I", section, start)[0]):
        end = after_counted_files(section.index(b"\0", at) + 1)
        systems.append(section[at:end])
        at = end
    return section[:start], systems, section[at:]
