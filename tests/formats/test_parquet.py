"""Parquet as DuckDB reads it, and Arrow tables."""

import json
import os
import re
import shutil
from dataclasses import asdict

import duckdb
import pyarrow.parquet
import pytest

import pyperfbpf as pb
from pyperfbpf.samples import arrow
from tests.formats.callers import BASE, SHOWN, WHERE
from tests.release.contents import FILES
from tests.support import ROOT, data

OTHER_MACHINES = {"callchain": 1768, "armv7": 700, "zstd_arm64": 8, "lost_samples": 191, "lbr_skl": 13}


def query(recording, folder, text):
    recording.save(folder / "a.parquet")
    return duckdb.sql(text.replace("FILE", f"'{folder}/a.parquet'")).fetchall()


def test_columns_stacks_and_metadata(plain, tmp_path, monkeypatch):
    monkeypatch.setattr(arrow, "_BATCH_FRAMES", 500)
    text = "SELECT host, event, comm, symbol, stack[2].symbol, truncated, count(*), min(addr) FROM FILE"
    rows = query(plain, tmp_path, text + " GROUP BY ALL ORDER BY min(time)")
    assert [row[:4] for row in rows] == [(os.uname().nodename, "page-faults", "callers", "touch")] * 3
    assert [row[4:7] for row in rows] == [("left", False, 300), ("right", False, 100), ("down", False, 40)]
    assert rows[0][7] == BASE
    about = json.loads(pyarrow.parquet.read_metadata(tmp_path / "a.parquet").metadata[b"pyperfbpf"])
    assert (about["where"], about["stats"]) == (WHERE, asdict(plain.stats))


def test_files_from_many_machines_are_one_table(plain, nothing, tmp_path, monkeypatch):
    (tmp_path / "fleet").mkdir()
    monkeypatch.chdir(tmp_path)
    others = {name: pb.load(data(f"{name}.perf.data")) for name in OTHER_MACHINES}
    for name, recording in {"one": plain, "nothing": nothing, **others}.items():
        recording.save(f"fleet/{name}.parquet")
    shutil.copy("fleet/one.parquet", "fleet/two.parquet")
    schemas = [pyarrow.parquet.read_schema(path) for path in tmp_path.glob("fleet/*")]
    assert len({tuple(schema)[:13] for schema in schemas}) == 1
    count = "SELECT count(*) FROM read_parquet('fleet/*.parquet', union_by_name = true)"
    assert duckdb.sql(count).fetchall() == [(880 + sum(OTHER_MACHINES.values()),)]
    # armv7 has no `addr`, and callchain was recorded with `cpu`; what was not recorded is null.
    assert duckdb.sql(count + " WHERE addr IS NOT NULL").fetchall() == [(880,)]

    documented = re.search(r"(?s)```sql\n(.*?)```", (ROOT / "docs/long-runs.md").read_text())[1]
    host = os.uname().nodename
    assert duckdb.sql(documented).fetchall() == [
        (host, "touch", "left", 600),
        (host, "touch", "right", 200),
        (host, "touch", "down", 80),
    ]


def test_hostile_text_stays_text(hostile, tmp_path):
    rows = query(hostile, tmp_path, "SELECT DISTINCT comm, stack[2].symbol FROM FILE")
    assert set(rows) == {(r"x \x1b[2J\xfe;", shown) for shown in SHOWN.values()}


def test_counts(counted_stacks, counted_keys, tmp_path):
    rows = query(
        counted_stacks, tmp_path, "SELECT stack[2].symbol, count, period, overflow FROM FILE ORDER BY 2"
    )
    assert rows == [("down", 40, 40, False), ("right", 100, 100, False), ("left", 300, 300, False)]
    rows = query(counted_keys, tmp_path, 'SELECT "addr / 4096 % 4", "user", count FROM FILE ORDER BY 1')
    assert rows == [(key, True, 110) for key in range(4)]


@pytest.mark.parametrize("name", ["x86_64", "aarch64", "stacks", "missing", "events"])
def test_an_arrow_table_holds_what_the_rows_do(name):
    def plain_value(value):
        return [item._asdict() for item in value] if isinstance(value, tuple) else value

    recording = pb.load(FILES / f"{name}.data")
    table = recording.to_arrow()
    assert table.to_pylist() == [{c: plain_value(row[c]) for c in recording.columns} for row in recording]
    assert recording.where("ip == 1").to_arrow().schema == table.schema
