"""Parquet files that make one table together, from whichever machines and events they come."""

from __future__ import annotations

import json
from dataclasses import asdict
from itertools import chain
from typing import BinaryIO

import pyarrow.parquet

from pyperfbpf.formats.keys import are_counts
from pyperfbpf.samples.arrow import batches
from pyperfbpf.samples.stats import Stats
from pyperfbpf.samples.table import Table

_ORIGIN = ("host", "event")
_SAMPLE = ("time", "pid", "tid", "cpu", "comm", "ip", "period")
_PLACE = ("symbol", "module", "stack", "truncated")


def write(file: BinaryIO, samples: Table, stats: Stats, where: str | None) -> None:
    if are_counts(samples):
        names = (*_ORIGIN, *samples.columns, *(_PLACE if "stack" in samples.columns else ()))
    else:
        names = (*_ORIGIN, *_SAMPLE, *_PLACE, *samples.columns)
    parts = batches(samples, dict.fromkeys(names))
    first = next(parts)
    about = {"where": where, "stats": asdict(stats), "machine": asdict(samples._store.machine)}
    schema = first.schema.with_metadata({"pyperfbpf": json.dumps(about)})
    with pyarrow.parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for batch in chain([first], parts):
            writer.write_batch(batch)
