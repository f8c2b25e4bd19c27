"""A cut-off file gives its whole samples and a warning; a corrupt one, a FormatError with the offset."""

import gzip
import os
import random
import re
import struct
import warnings
from pathlib import Path

import pytest
import zstandard

from pyperfbpf.errors import FormatError, Notice
from pyperfbpf.fields.bits import Sample
from pyperfbpf.perf.attr import Attr
from pyperfbpf.recording import load
from tests.support import data

OURS = Path(__file__).with_name("version1.data")


def record(kind, body):
    return struct.pack("<IHH", kind, 2, 8 + len(body)) + body


def pipe(*records, attr=None):
    attr = attr or Attr(1, 2, period=1, sample_type=1).pack()
    return b"PERFILE2" + struct.pack("<Q", 16) + record(64, attr) + b"".join(records)


def sample(ip):
    return record(9, struct.pack("<Q", ip))


@pytest.fixture
def load_bytes(tmp_path):
    def load_it(content):
        (tmp_path / "test.data").write_bytes(content)
        return load(tmp_path / "test.data")

    return load_it


def sample_ends(content):
    start, size = (16, len(content) - 16) if content[8] == 16 else struct.unpack_from("<QQ", content, 40)
    at, ends = start, []
    while at < start + size:
        kind, _, length = struct.unpack_from("<IHH", content, at)
        at += length
        ends += [at] * (kind == 9)
    return ends


@pytest.mark.parametrize("name", ["lost_samples", "lbr_skl", "pipe_6.12", "ours"])
def test_a_cut_file_gives_its_whole_samples(name, load_bytes):
    content = (OURS if name == "ours" else data(f"{name}.perf.data")).read_bytes()
    ends = sample_ends(content)
    for size in [ends[0] - 1, ends[1] + 3, ends[-1] - 9, ends[-1] + 1]:
        with pytest.warns(Notice, match=f"cut off at offset {size}"):
            recording = load_bytes(content[:size])
        assert len(recording) == recording.stats.delivered == sum(end <= size for end in ends)


def test_a_file_cut_in_its_features_has_all_its_samples(load_bytes):
    with pytest.warns(Notice, match="after its samples"):
        assert len(load_bytes(data("lbr_skl.perf.data").read_bytes()[:-100])) == 13


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"PERFILE2", "ends at offset 8"),
        (b"hello, this is some text", "offset 0"),
        (b"2ELIFREP" + bytes(96), "big-endian"),
        (gzip.compress(pipe(), mtime=0), "gzip"),
        (pipe()[:16], "before any event"),
        (pipe(sample(1), bytes(8)), "offset 168 has an impossible size"),
        (pipe(sample(1), record(9, b"")), "offset 168 is a sample that does not fit"),
        (pipe(record(10, b"short")), "offset 152 is too short"),
        (pipe(record(81, b"not zstd")), "offset 152 cannot be decompressed"),
        (
            pipe(record(81, zstandard.compress(record(81, b"")))),
            "offset 0 of the decompressed data is compressed",
        ),
        (
            pipe(record(81, zstandard.compress(record(200, bytes(65520)) * 1500))),
            "offset 152 expands more than",
        ),
        (pipe(record(64, Attr(1).pack()), sample(1)), "which of several events"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_wrong_is_named(content, message, load_bytes):
    with pytest.raises(FormatError, match=message):
        load_bytes(content)


def test_paths_that_are_no_recording(tmp_path):
    with pytest.raises(FormatError, match=r"nothing\.data: No such file"):
        load(tmp_path / "nothing.data")
    with pytest.raises(FormatError, match="folder"):
        load(tmp_path)


@pytest.mark.parametrize("size", [64, 96, 136, 200])
def test_attributes_of_any_size_and_unknown_records(size, load_bytes):
    attr = struct.pack("<IIQQQ", 1, size, 2, 7, 1).ljust(size, b"\0")
    trace = record(71, struct.pack("<Q32x", 3 << 20)) + bytes(3 << 20)
    recording = load_bytes(pipe(sample(1), record(999, bytes(16)), trace, sample(2), attr=attr))
    assert [(row.ip, row.period, row.event) for row in recording] == [
        (1, 7, "page-faults"),
        (2, 7, "page-faults"),
    ]


def test_nothing_stays_behind_in_the_decompressor(load_bytes):
    """perf flushes its zstd stream, but never ends it."""
    stream = zstandard.ZstdCompressor().compressobj()
    pieces = [
        stream.compress(sample(7) * count) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        for count in (100, 8000, 20_000)
    ]
    assert len(load_bytes(pipe(record(81, b"".join(pieces))))) == 28_100


def test_records_straddle_compressed_records(load_bytes):
    packed = zstandard.compress(b"".join(map(sample, range(100_000))))
    pieces = [packed[at : at + 1001] for at in range(0, len(packed), 1001)]
    old = (record(81, piece) for piece in pieces)
    new = (record(83, struct.pack("<Q", len(piece)) + piece + bytes(-len(piece) % 8)) for piece in pieces)
    for records in (old, new):
        assert load_bytes(pipe(*records))["ip"].tolist() == list(range(100_000))


@pytest.mark.parametrize("name", ["group_desc", "lbr_skl", "pipe_6.12", "zstd2", "hybrid", "ours"])
def test_damage_gives_samples_or_an_error_with_an_offset(name, load_bytes, tmp_path):
    """PYPERFBPF_FUZZ_ROUNDS makes it longer."""
    content = (OURS if name == "ours" else data(f"{name}.perf.data")).read_bytes()
    chance, outcomes = random.Random(name), set()
    for _ in range(int(os.environ.get("PYPERFBPF_FUZZ_ROUNDS", 200))):
        damaged = bytearray(
            content[: chance.randrange(16, len(content))] if chance.random() < 0.1 else content
        )
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(min(len(damaged), chance.choice([600, 1 << 20])))
            if chance.random() < 0.6:
                damaged[at] ^= 1 << chance.randrange(8)
            else:
                damaged[at & ~7 : (at & ~7) + 8] = struct.pack(
                    "<Q", chance.choice([0, 1, 2**31, 2**63, 2**64 - 1])
                )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Notice)
            try:
                recording = load_bytes(damaged)
            except FormatError as error:
                assert re.search(r"offset \d+", str(error))
                outcomes.add("refused")
            else:
                recording.save(tmp_path / "copy.data")
                assert len(load(tmp_path / "copy.data")) == len(recording)
                outcomes.add("loaded")
    assert outcomes == {"refused", "loaded"}


def test_a_folder_of_a_later_version_is_refused(tmp_path):
    attr = Attr(1, 2, period=1, sample_type=1).pack() + bytes(16)
    start = 104 + len(attr)
    header = struct.pack("<8s6Q16xQ24x", b"PERFILE2", 104, len(attr), 104, len(attr), start, 16, 1 << 24)
    content = header + attr + sample(1) + struct.pack("<QQ", start + 32, 8)
    (tmp_path / "data.0").write_bytes(sample(2))
    (tmp_path / "data").write_bytes(content + struct.pack("<Q", 1))
    assert load(tmp_path)["ip"].tolist() == [1, 2]
    (tmp_path / "data").write_bytes(content + struct.pack("<Q", 2))
    with pytest.raises(FormatError, match="version 2"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("last", "problem"),
    [(struct.pack("<QQ", 13, 1), "is a sample of no event"), (b"", "is a sample that does not fit")],
)
@pytest.mark.parametrize("before", [0, 300])
def test_a_sample_must_say_which_event_it_belongs_to(load_bytes, before, last, problem):
    attr = Attr(1, 2, period=1, sample_type=Sample.IDENTIFIER | Sample.IP).pack()
    good = [record(9, struct.pack("<QQ", 11 + n % 2, n)) for n in range(before)]
    start = pipe(record(64, attr + struct.pack("<Q", 12)), *good, attr=attr + struct.pack("<Q", 11))
    with pytest.raises(FormatError, match=f"offset {len(start)} {problem}"):
        load_bytes(start + record(9, last))
