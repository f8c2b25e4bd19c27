"""Columns of strings, whose batches each number their strings in their own way."""

from dataclasses import replace

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.fields.store import concatenate
from pyperfbpf.formats.perfdata.writer import Writer
from pyperfbpf.symbols.history.history import History
from tests.formats.perfdata.tools import FAULTS, MACHINE, perf_named, script, simple, stats

NAME = "label.Route"
LONG = "é" * 70_000  # more than one record holds
BATCHES = [["/a", None, "/b", "/a"], [], [None], ["/b", "", LONG, "\udcff\n"]]
ALL = [text for batch in BATCHES for text in batch]


def stores():
    first = 0
    for batch in BATCHES:
        texts = tuple(dict.fromkeys(text for text in batch if text is not None))
        codes = np.array([0 if text is None else texts.index(text) for text in batch], np.uint32)
        absent = np.array([text is None for text in batch], bool)
        store = simple(len(batch), first)
        yield replace(store, arrays={**store.arrays, NAME: codes}, texts={NAME: texts}, absent={NAME: absent})
        first += len(batch)


def stream(path):
    writer = Writer(path, FAULTS, MACHINE, ["ip", NAME], None)
    for store in stores():
        writer.write(store, [], stats(len(ALL)))
    writer.note("from a later release", {"is": "skipped"})
    writer.close(stats(len(ALL)))
    return path


@pytest.fixture(params=["joined", "streamed"])
def rec(request, tmp_path):
    if request.param == "joined":
        return pb.Recording(
            concatenate(list(stores())), ["ip", NAME], History(MACHINE), stats=stats(len(ALL))
        )
    return pb.load(stream(tmp_path / "texts.data"))


def test_they_are_read_ranked_and_filtered(rec):
    assert rec[NAME].tolist() == rec["label.route"].tolist() == ALL
    assert rec.top(NAME, 3) == [("/a", 2), ("/b", 2), (None, 2)]
    assert rec.where("label.route == '/b'")[NAME].tolist() == ["/b", "/b"]
    assert rec.where("label.route not in {'/a', '/b', $long}", {"long": LONG})[NAME].tolist() == [
        "",
        "\udcff\n",
    ]
    assert len(rec.where("label.route == 'never seen'")) == 0
    assert rec.to_arrow()[NAME].to_pylist() == [*ALL[:-1], r"\xff\n"]


@pytest.mark.parametrize("text", ["label.route > 'a'", "label.route == 0", "label.route + 1", "label.route"])
def test_they_are_not_numbers(rec, text):
    with pytest.raises(pb.FilterError, match=r"label\.route"):
        rec.where(text)
    with pytest.raises(ValueError, match="not a number"):
        rec.top("ip", weight=NAME)


@pytest.mark.parametrize("version", ["packaged", "6.12"])
def test_perf_skips_them(version, tmp_path):
    assert len(script(perf_named(version), stream(tmp_path / "texts.data"), "ip")) == len(ALL)


@pytest.mark.parametrize("damaged", [b'["/a",1234]', b'["/a"]     ', b'["/a","/b"}'])
def test_damaged_strings_are_refused(damaged, tmp_path):
    path = stream(tmp_path / "texts.data")
    path.write_bytes(path.read_bytes().replace(b'["/a","/b"]', damaged).replace(b'["",', b"[   "))
    with pytest.raises(pb.FormatError, match=r"corrupt|does not hold"):
        pb.load(path)
