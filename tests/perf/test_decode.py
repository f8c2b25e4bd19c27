"""The decoder, on records laid out by hand from perf_event_open(2), and under sanitizers."""

import mmap
import os
import struct
import subprocess

import numpy as np
import pytest

from pyperfbpf.errors import FormatError
from pyperfbpf.fields.bits import Sample
from pyperfbpf.perf.attr import Attr, Flag
from pyperfbpf.perf.decode_ring import RingDecoder, decode_sideband
from pyperfbpf.perf.decode_sideband import SidebandDecoder
from pyperfbpf.perf.layout import Payload
from pyperfbpf.perf.sideband import CgroupName, Comm, Exit, Fork, Mmap
from tests.support import ROOT


def decode_samples(buffer, *description):
    return RingDecoder(*description).decode(buffer)


def record(kind, body, misc=2):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def plain(arrays):
    return {
        name: array.tolist()
        if hasattr(array, "tolist")
        else [array.row(i).tolist() for i in range(len(array.starts))]
        for name, array in arrays.items()
    }


def test_every_field_of_a_sample():
    attr = Attr(
        1,
        sample_type=sum(Sample) - Sample.WEIGHT,
        read_format=1 | 2 | 16,
        branch_sample_type=1 << 17 | 1 << 19,
        sample_regs_user=0b11,
        sample_regs_intr=1 << 0 | 1 << 12 | 1 << 16,
    )
    body = b"".join(
        [
            words(7, 0x401000) + struct.pack("<II", 10, 11) + words(1234, 0xA000, 7, 99, 3, 500),
            words(90, 91, 92, 93),  # the counter's value, its two times and its losses
            words(2, 0x11, 0x22),
            struct.pack("<I4s", 4, b"abcd"),
            words(1, 94, 0x31, 0x32, 0x33, 95),  # with the hardware's index, and a counter for each branch
            words(2, 0x41, 0x42),
            words(16) + b"0123456789abcdef" + words(3),
            struct.pack("<IHH", 300, 20, 5) + words(0x51, 0x52),
            words(2, 0x61, 96, 0x62),
            words(0x71, 0x72, 4096, 8192),
            words(8, 97),
        ]
    )
    length, arrays, _ = decode_samples(record(9, body, misc=1), attr, "x86_64")
    assert length == 1
    assert {name: rows[0] for name, rows in plain(arrays).items()} == {
        "misc": 1,
        "id": 7,
        "ip": 0x401000,
        "pid": 10,
        "tid": 11,
        "time": 1234,
        "addr": 0xA000,
        "cpu": 3,
        "period": 500,
        "callchain": [0x11, 0x22],
        "raw": list(b"abcd"),
        "branches": [(0x31, 0x32, 0x33)],
        "user_regs": [2, 0x41, 0x42],
        "user_stack": list(b"012"),
        "weight": 300,
        "weight2": 20,
        "weight3": 5,
        "data_src": 0x51,
        "txn": 0x52,
        "reg.ax": 0x61,
        "reg.r8": 0x62,
        "phys_addr": 0x71,
        "cgroup": 0x72,
        "data_pgsz": 4096,
        "code_pgsz": 8192,
    }
    for size in range(0, len(body), 8):
        with pytest.raises(FormatError, match="offset 0"):
            decode_samples(record(9, body[:size]), attr, "x86_64")


def test_a_sample_without_registers_marks_them_absent():
    attr = Attr(1, sample_type=Sample.REGS_INTR | Sample.CGROUP, sample_regs_intr=1 << 32)
    _, arrays, absent = decode_samples(record(9, words(0, 5)) + record(9, words(2, 77, 6)), attr, "aarch64")
    assert plain(arrays) == {"misc": [2, 2], "reg.pc": [0, 77], "cgroup": [5, 6]}
    assert plain(absent) == {"reg.pc": [True, False]}


def test_a_fixed_period_is_filled_in_and_a_frequency_is_not():
    records = record(9, words(1)) + record(5, words(0, 0, 0)) + record(9, words(2))
    fixed = decode_samples(records, Attr(1, period=100, sample_type=Sample.IP), "x86_64")
    assert plain(fixed.arrays) == {"misc": [2, 2], "ip": [1, 2], "period": [100, 100]}
    varying = decode_samples(records, Attr(1, period=100, sample_type=Sample.IP, flags=Flag.FREQ), "x86_64")
    assert "period" not in varying.arrays


def test_a_payload_replaces_the_records_own_values_and_nothing_aliases_the_buffer():
    def sample(payload):
        return record(9, words(0) + struct.pack("<I", len(payload) + 4) + payload + bytes(4))

    buffer = bytearray(
        sample(
            words(0, 0xA000) + b"worker".ljust(16, b"\0") + words(1000, 3) + b"abc\0\0\0\0\0" + words(8, 0x11)
        )
        + sample(words(0b100, 0xB000) + bytes(16) + words(0, 2**64 - 1, 0))
    )
    payload = Payload(("addr", "comm", "uid"), ("raw", "callchain"))
    _, arrays, absent = decode_samples(
        buffer, Attr(1, sample_type=Sample.ADDR | Sample.RAW), "x86_64", payload
    )
    buffer[:] = bytes(len(buffer))
    assert plain(arrays) == {
        "misc": [2, 2],
        "addr": [0xA000, 0xB000],
        "comm": [b"worker", b""],
        "uid": [1000, 0],
        "raw": [list(b"abc"), []],
        "callchain": [[0x11], []],
    }
    assert plain(absent) == {"uid": [False, True], "raw": [False, True]}
    assert arrays["uid"].dtype == "u4"


@pytest.mark.parametrize("count", [0, 1, 128, 300])
@pytest.mark.parametrize("stranger", [b"", record(5, bytes(64))], ids=["alone", "beside another record"])
def test_samples_of_one_size(count, stranger):
    def sample(n):
        payload = words(n % 3 == 0, n + 1000) + b"%-16d" % n + words(n + 2000)
        return record(9, words(n) + struct.pack("<I", len(payload) + 4) + payload + bytes(4) + words(7))

    attr = Attr(1, sample_type=Sample.IP | Sample.RAW | Sample.CGROUP)
    records = b"".join(map(sample, range(count))) + stranger
    length, arrays, absent = decode_samples(records, attr, "x86_64", Payload(("addr", "comm", "cgroup")))
    assert (length, len(sample(0))) == (count, 72)
    assert plain(arrays) == {
        "misc": [2] * count,
        "ip": list(range(count)),
        "addr": list(range(1000, 1000 + count)),
        "comm": [b"%-16d" % n for n in range(count)],
        "cgroup": list(range(2000, 2000 + count)),
    }
    assert plain(absent) == ({"addr": [n % 3 == 0 for n in range(count)]} if count else {})


@pytest.mark.parametrize("stranger", [b"", record(5, bytes(8))], ids=["alone", "beside another record"])
@pytest.mark.parametrize("weights", [[300] * 50, list(range(50))], ids=["equal", "different"])
def test_a_narrow_field_fills_its_wider_column(stranger, weights):
    records = b"".join(record(9, struct.pack("<IHH", weight, 20, 5)) for weight in weights) + stranger
    decoder = RingDecoder(Attr(1, sample_type=Sample.WEIGHT_STRUCT), "x86_64")
    np.full(50, -1)  # leaves its memory for the next array of that size
    assert decoder.decode(records).arrays["weight"].tolist() == weights


def test_sideband():
    attr = Attr(1, sample_type=Sample.TID | Sample.TIME | Sample.CPU, flags=Flag.SAMPLE_ID_ALL)
    end = words(0, 50, 1)
    place = struct.pack("<iiQQQ", 10, 11, 0x1000, 0x2000, 0x3000)
    records = [
        record(10, place + struct.pack("<IIQQII", 8, 1, 42, 0, 5, 2) + b"/bin/\xff\0\0" + end),
        record(10, place + struct.pack("<B3x20sII", 2, b"\xab\xcd", 5, 2) + b"/bin/b\0\0" + end, 2 | 1 << 14),
        record(1, place + b"//anon\0\0" + end, 2 | 1 << 13),
        record(3, struct.pack("<ii8s", 10, 11, b"name") + end, 1 << 13),
        record(7, struct.pack("<iiiiQ", 12, 10, 13, 11, 60) + end),
        record(4, struct.pack("<iiiiQ", 12, 10, 13, 11, 70) + end),
        record(19, words(9) + b"/a/b\0\0\0\0" + end),
        record(2, words(0, 3) + end),
    ]
    where = (50, 10, 11, 0x1000, 0x2000, 0x3000)
    assert decode_sideband(b"".join(records), SidebandDecoder([attr])) == [
        Mmap(*where, os.fsdecode(b"/bin/\xff"), 5, 2, b"", os.makedev(8, 1), 42),
        Mmap(*where, "/bin/b", 5, 2, b"\xab\xcd"),
        Mmap(*where, "//anon", mmap.PROT_READ),
        Comm(50, 10, 11, "name", True),
        Fork(60, 12, 13, 10, 11),
        Exit(70, 12, 13, 10, 11),
        CgroupName(50, 9, "/a/b"),
    ]


def test_fuzzing_under_sanitizers(tmp_path):
    """PYPERFBPF_FUZZ_ROUNDS makes it longer."""
    sources = [ROOT / "tests/perf/fuzz_records.c", ROOT / "csrc/decode.c", ROOT / "csrc/encode.c"]
    flags = [
        "-O1",
        "-g",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover",
    ]
    subprocess.run(["gcc", *flags, "-I", ROOT / "csrc", *sources, "-o", tmp_path / "fuzz"], check=True)
    rounds = os.environ.get("PYPERFBPF_FUZZ_ROUNDS", "5000")
    # gcc 12's AddressSanitizer cannot start under the wider address randomisation of newer kernels.
    done = subprocess.run(["setarch", "-R", tmp_path / "fuzz", "1", rounds], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    accepted, refused = map(int, done.stdout.split())
    assert min(accepted, refused) > int(rounds) // 2
