"""Files of many reads, whose columns are large enough for a thread to fault them in."""

import struct
import subprocess
import threading

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.fields.bits import Sample
from pyperfbpf.perf.attr import Attr
from tests.faults import python_argv
from tests.formats.perfdata.test_bad_files import pipe
from tests.support import ROOT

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


def test_every_value_arrives_and_no_thread_stays(samples, tmp_path):
    threads = threading.enumerate()
    recording = pb.load(write(tmp_path / "large.data", samples.tobytes()))
    assert set(threading.enumerate()) <= set(threads)
    for column, name in enumerate(["ip", "time", "addr"], 1):
        assert (recording[name] == samples[:, column]).all()
    assert (recording.where("addr % 3 == 0")["time"] == samples[samples[:, 3] % 3 == 0, 2]).all()


def test_a_bad_record_at_the_end_leaves_no_thread(samples, tmp_path):
    threads = threading.enumerate()
    path = write(tmp_path / "large.data", samples.tobytes(), struct.pack("<IHH", 9, 2, 4))
    with pytest.raises(pb.FormatError, match=f"offset {path.stat().st_size - 8} has an impossible size"):
        pb.load(path)
    assert set(threading.enumerate()) <= set(threads)


def test_a_file_loads_while_python_shuts_down(samples, tmp_path):
    """Its rounds overlap, as two CPUs' do, so threads would sort it too."""
    rounds = samples[:1_000_000].reshape(100, -1, 2, 4).transpose(0, 2, 1, 3)
    path = write(tmp_path / "large.data", rounds.tobytes())
    script = f"""
        import atexit
        atexit.register(lambda: print((pb.load({str(path)!r})["time"] == range(1, 10**6 + 1)).all()))
    """
    done = subprocess.run(python_argv(script), cwd=ROOT, capture_output=True, timeout=60)
    assert done.stdout == b"True\n", done.stderr
