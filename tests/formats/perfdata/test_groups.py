"""One member of a group can change the layout of the others' samples."""

import struct

import pytest

from pyperfbpf.fields.bits import Sample
from pyperfbpf.perf.attr import Attr
from pyperfbpf.recording import load
from tests.formats.perfdata.test_bad_files import pipe, record

ANY, COUNTERS = 1 << 3, 1 << 19


@pytest.mark.parametrize("members", [2, 3])
def test_branch_counters_are_in_the_samples_of_the_whole_group(tmp_path, members):
    """As from `{a/branch_type=any/,b/branch_type=counter/,c/branch_type=any/}`, or with c outside."""
    bits = int(Sample.IDENTIFIER | Sample.BRANCH_STACK | Sample.WEIGHT)
    first, *others = (
        Attr(4, n, period=1, sample_type=bits, branch_sample_type=kind).pack() + struct.pack("<Q", n)
        for n, kind in enumerate([ANY, ANY | COUNTERS, ANY], 1)
    )
    group = record(80, struct.pack("<QII12sII", 17, 1, 12, b"group", 0, members))
    samples = (
        record(9, struct.pack("<5Q", n, 1, 10, 20, 0) + b"\xff" * 8 * (n <= members) + struct.pack("<Q", n))
        for n in (1, 2, 3)
    )
    (tmp_path / "in.data").write_bytes(pipe(*(record(64, a) for a in others), group, *samples, attr=first))
    recording = load(tmp_path / "in.data")
    assert recording["weight"].tolist() == [1, 2, 3]
    recording.save(tmp_path / "out.data")
    assert load(tmp_path / "out.data")["weight"].tolist() == [1, 2, 3]
