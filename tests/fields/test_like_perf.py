"""Records that are built here mean to pyperfbpf what they mean to perf. No public file is needed."""

import random
import re
import struct
import subprocess

import pytest

import pyperfbpf as pb
from tests.fields.printed import PRINTED
from tests.vm.ibs_records import TYPICAL, ZEN4

IP, RAW, DATA_SRC = 1, 1 << 10, 1 << 15  # PERF_SAMPLE_*
TYPES = {"cpu": 4, "ibs_op": 10, "ibs_fetch": 11}


def text(string):
    return struct.pack("<I64s", 64, string.encode())


def write(path, pmu, sample_type, bodies):
    """A perf.data as a Zen 4 machine would write it. Each body is what follows a sample's `ip`."""
    attr = struct.pack("<IIQQQ32x16x", TYPES[pmu], 64, 0, 4096, IP | sample_type)
    samples = b"".join(struct.pack("<IHHQ", 9, 2, 16 + len(body), 1) + body for body in bodies)
    features = {
        6: text("x86_64"),
        9: text("AuthenticAMD,25,17,1"),
        16: struct.pack("<II", 1, TYPES[pmu]) + text(pmu),
        31: struct.pack("<II", 1, 1) + text("zen4_ibs_extensions") + text("1") + text("ibs_op"),
    }
    start = 104 + len(attr)
    header = struct.pack("<8s6Q16x", b"PERFILE2", 104, len(attr), 104, len(attr), start, len(samples))
    header += sum(1 << number for number in features).to_bytes(32, "little")
    table, at = b"", start + len(samples) + 16 * len(features)
    for section in features.values():
        table, at = table + struct.pack("<QQ", at, len(section)), at + len(section)
    path.write_bytes(header + attr + samples + table + b"".join(features.values()))
    return path


def perf(*arguments):
    return subprocess.run(["perf", *arguments], check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize(("pmu", "least"), [("ibs_op", 25), ("ibs_fetch", 11)])
def test_ibs_fields(pmu, least, tmp_path):
    """Where both give a field, they agree. When a field is missing is the matter of test_ibs.py."""
    rng, bodies = random.Random(1), []
    for record in [*TYPICAL[pmu].values()] * 50:
        control, *others = record.registers
        # perf prints only a record whose control register says that it is enabled and valid.
        registers = [control | rng.getrandbits(64), *(word ^ rng.getrandbits(64) for word in others)]
        bodies.append(struct.pack(f"<II{len(registers)}Q", 4 + 8 * len(registers), ZEN4, *registers))
    path = write(tmp_path / "ibs.data", pmu, RAW, bodies)
    recording, compared = pb.load(path), set()
    dumps = perf("report", "-D", "-i", path).split(f"{pmu}_ctl:")[1:]
    assert len(dumps) == len(recording) == len(bodies)
    for index, dump in enumerate(dumps):
        for word, address, number in re.findall(r"(\w+)(?::\s+([0-9a-f]{16})| +(\d+))", dump):
            name = PRINTED.get(word)
            if name and (ours := recording[f"ibs.{name}"][index : index + 1].tolist()[0]) is not None:
                assert ours == (int(address, 16) if address else int(number)), (index, word)
                compared.add(name)
    assert len(compared) >= least, compared


@pytest.mark.parametrize(
    ("where", "printed"),
    [
        ("mem_op == load", "OP LOAD"),
        ("mem_op == store", "OP STORE"),
        ("mem_lvl == l1", r"LVL [^|]*L1"),
        ("mem_lvl == l3", r"LVL [^|]*L3"),
        ("mem_lvl == lfb", r"LVL [^|]*LFB"),
        ("mem_lvl == ram", r"LVL [^|]*RAM"),
        ("mem_remote", r"LVL [^|]*Remote"),
        ("mem_snoop == hitm", "SNP HitM"),
        ("mem_snoop == fwd", "SNP Fwd"),
        ("mem_lock == locked", "LCK Yes"),
        ("mem_dtlb == l2_miss", "TLB L2 miss"),
        ("mem_blk == by_addr", "BLK +Addr"),
    ],
)
def test_data_sources(where, printed, tmp_path):
    rng = random.Random(2)
    # The choices for the op, the level, remoteness, the snoop, the lock, the TLB and what blocked the access.
    parts = [
        (2, 4),
        [n << 33 | 2 << 5 for n in (1, 2, 3, 12, 13)],
        (0, 1 << 37),
        (2 << 19, 16 << 19, 1 << 38),
    ]
    parts += [(0, 2 << 24), (10 << 26, 18 << 26, 20 << 26), (1 << 40, 2 << 40, 4 << 40)]
    words = [sum(map(rng.choice, parts)) for _ in range(100)]
    path = write(tmp_path / "loads.data", "cpu", DATA_SRC, [struct.pack("<Q", word) for word in words])
    lines = perf("script", "-i", path, "-F", "data_src").splitlines()
    expected = [int(line.split()[0], 16) for line in lines if re.search(printed, line)]
    assert 0 < len(expected) < len(words)
    assert pb.load(path).where(where)["data_src"].tolist() == expected
