"""Files of many reads, whose columns have to grow."""

import struct

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.fields.bits import Sample
from pyperfbpf.perf.attr import Attr
from tests.formats.perfdata.test_bad_files import pipe

COUNT = 1_000_003


@pytest.fixture(scope="module")
def samples():
    """Header, ip, time and addr. The ip changes only once, late."""
    words = np.empty((COUNT, 4), np.uint64)
    words[:, 0] = int.from_bytes(struct.pack("<IHH", 9, 2, 32), "little")
    words[:, 1] = np.where(np.arange(COUNT) == 900_000, 7, 5)
    words[:, 2] = np.arange(COUNT) + 1
    words[:, 3] = np.random.default_rng(0).integers(1, 2**63, COUNT)
    return words


def write(path, *records):
    attr = Attr(1, 2, period=1, sample_type=Sample.IP | Sample.TIME | Sample.ADDR)
    path.write_bytes(pipe(*records, attr=attr.pack()))
    return path


def test_every_value_arrives(samples, tmp_path):
    recording = pb.load(write(tmp_path / "large.data", samples.tobytes()))
    for column, name in enumerate(["ip", "time", "addr"], 1):
        assert (recording[name] == samples[:, column]).all()
    assert (recording.where("addr % 3 == 0")["time"] == samples[samples[:, 3] % 3 == 0, 2]).all()


def test_a_bad_record_at_the_end_is_named_by_its_offset(samples, tmp_path):
    path = write(tmp_path / "large.data", samples.tobytes(), struct.pack("<IHH", 9, 2, 4))
    with pytest.raises(pb.FormatError, match=f"offset {path.stat().st_size - 8} has an impossible size"):
        pb.load(path)
