"""The formats of tracepoints, which perf copies from tracefs into a file's TRACING_DATA section."""

from __future__ import annotations

import re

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
