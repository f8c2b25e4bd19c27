"""Folded stacks, as flamegraph.pl and speedscope read them: `root;caller;leaf weight`."""

from __future__ import annotations

from typing import BinaryIO

import numpy as np

from pyperfbpf.errors import printable
from pyperfbpf.fields.ragged import flatten, slices
from pyperfbpf.fields.store import Ragged
from pyperfbpf.formats.calls import call_paths
from pyperfbpf.formats.profile import Profile, by_event, summarise
from pyperfbpf.samples.stats import Stats
from pyperfbpf.samples.table import Table


def write(file: BinaryIO, samples: Table, stats: Stats, where: str | None) -> None:
    events = by_event(samples)
    for event, part in events:
        prefix = _escape(printable(event.name)) + b";" if len(events) > 1 else b""
        _write_profile(file, summarise(part, lines=True), prefix)


def _write_profile(file: BinaryIO, profile: Profile, prefix: bytes) -> None:
    calls = call_paths(profile)
    texts = np.array([_escape(function.name) for function in calls.functions], object)
    names, numbers = np.unique(texts, return_inverse=True)
    # Paths are merged and sorted as big-endian numbers, which take a fraction of the memory of their text.
    numbers = numbers.astype(">u4")
    merged: dict[bytes, int] = {}
    for part in slices(calls.paths):
        paths = flatten(calls.paths[part])
        packed = numbers[paths.data].tobytes()
        starts, ends = (4 * paths.starts).tolist(), (4 * (paths.starts + paths.lengths)).tolist()
        for start, end, weight in zip(starts, ends, profile.weights[part].tolist(), strict=True):
            path = packed[start:end]
            merged[path] = merged.get(path, 0) + weight

    ordered = sorted(merged)
    lengths = np.fromiter(map(len, ordered), np.int64, len(ordered)) // 4
    distinct = Ragged.packed(np.frombuffer(b"".join(ordered), ">u4"), lengths)
    for part in slices(distinct):
        paths = flatten(distinct[part])
        words = names[paths.data].tolist()
        file.writelines(
            b"%s%s %d\n" % (prefix, b";".join(words[start : start + len(path) // 4]), merged[path])
            for start, path in zip(paths.starts.tolist(), ordered[part], strict=True)
        )


def _escape(name: str) -> bytes:
    """The format has no quoting, so a semicolon is spelled as other special characters are."""
    return name.replace(";", r"\x3b").encode()
