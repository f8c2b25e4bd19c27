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
_MODULES = {".pb.gz": "pprof", ".pprof": "pprof", ".folded": "folded", ".html": "html", ".parquet": "parquet"}
#: Suffixes that promise a format which we do not write. A perf.data under such a name would mislead.
_FOREIGN = (
    ".arrow .bz2 .collapsed .cpuprofile .csv .db .feather .gif .gz .htm .jfr .jpeg .jpg .json .jsonl .md .pb .pdf "
    ".png .pq .prof .proto .speedscope .sqlite .svg .tar .tgz .tsv .txt .xls .xlsx .xml .xz .yaml .zip .zst"
)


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
        ".html (flame graph), .pb.gz or .pprof, .folded or .parquet."
    )


def is_export(path: PathName) -> bool:
    """Says whether the name asks for another format than perf.data, be it one that we write or not."""
    return os.fsdecode(path).lower().rstrip().endswith((*_MODULES, *_FOREIGN.split()))


def export(samples: Samples, path: PathName, *, stats: Stats, where: str | None) -> None:
    """Writes samples or counts in any format but perf.data."""
    module = importlib.import_module(f"pyperfbpf.formats.{_MODULES[check_suffix(path)]}")
    with replacing(path) as file:
        module.write(file, samples, stats, where)
