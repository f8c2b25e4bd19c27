"""Choosing a format by a file's suffix."""

from __future__ import annotations

import importlib
import os

from pyperfbpf.errors import UsageError, printable
from pyperfbpf.formats.atomic import PathName, replacing
from pyperfbpf.samples.arrow import require_pyarrow
from pyperfbpf.samples.samples import Samples
from pyperfbpf.samples.stats import Stats

PERF_DATA = ".data"

#: Each module has `write(file, samples, stats, where)`, and is imported only when it is needed.
_MODULES = {".pb.gz": "pprof", ".folded": "folded", ".html": "html", ".parquet": "parquet"}


def check_suffix(path: PathName) -> str:
    """The suffix that decides the format of `path`, in lower case."""
    name = os.fspath(path)
    for suffix in (PERF_DATA, *_MODULES):
        if name.lower().endswith(suffix):
            if suffix == ".parquet":
                require_pyarrow()
            return suffix
    raise UsageError(
        f"cannot tell a format from the name `{printable(name)}`. End it in .data (perf.data), "
        ".html (flame graph), .pb.gz (pprof), .folded or .parquet."
    )


def is_export(path: PathName) -> bool:
    """Whether the name asks for another format than perf.data."""
    return os.fsdecode(path).lower().endswith(tuple(_MODULES))


def export(samples: Samples, path: PathName, *, stats: Stats, where: str | None) -> None:
    """Writes samples or counts in any format but perf.data."""
    module = importlib.import_module(f"pyperfbpf.formats.{_MODULES[check_suffix(path)]}")
    with replacing(path) as file:
        module.write(file, samples, stats, where)
