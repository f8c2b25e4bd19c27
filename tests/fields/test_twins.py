"""The C decoders, which run in the kernel, agree with the numpy ones."""

import ctypes
import random
import re
import struct
import subprocess
from pathlib import Path

import pytest

from pyperfbpf.fields import processors
from pyperfbpf.fields.table import FIELDS
from tests.fields.stores import IBS_FETCH, IBS_OP, samples_of
from tests.support import ROOT

INCLUDE = ROOT / "pyperfbpf/include"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("decoders") / "decoders.so"
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", f"-I{INCLUDE}"]
    subprocess.run(["gcc", *flags, Path(__file__).with_name("decoders.c"), "-o", path], check=True)
    return ctypes.CDLL(str(path))


def call(function, *arguments):
    out = ctypes.c_uint64()
    function.restype = ctypes.c_bool
    return out.value if function(*arguments, ctypes.byref(out)) else None


def fields_read_by(reader):
    return [field for field in FIELDS.values() if field.reader == reader]


@pytest.mark.parametrize(("reader", "header"), [("ibs", "ibs.h"), ("mem", "data_src.h")])
def test_the_enums_are_in_the_order_of_the_table(reader, header):
    body = re.search(
        rf"enum ppb_{reader}_field {{(.*?)}}", (INCLUDE / "pyperfbpf" / header).read_text(), re.S
    )
    names = {f.argument: "PPB_" + f.name.replace(".", "_").upper() for f in fields_read_by(reader)}
    assert dict(enumerate(re.findall(r"PPB_\w+", body[1]))) == names


def test_both_know_the_same_weights_of_each_model():
    cases = re.findall(r"((?:\s+case 0x\w+:)+)\s+return (\d)", (INCLUDE / "pyperfbpf/sample.h").read_text())
    models = {int(count): {int(model, 16) for model in re.findall(r"0x\w+", text)} for text, count in cases}
    assert models == {1: processors.ONE_WEIGHT, 2: processors.TWO_WEIGHTS}


def test_data_src(library):
    rng = random.Random(1)
    words = [rng.getrandbits(64) & rng.getrandbits(64) for _ in range(2000)]
    words += [rng.getrandbits(64) & ~(0x3FFF << 5 | 15 << 33) | older << 5 for older in range(1 << 14)]
    words += [word | 15 << 33 for word in words[:2000]]
    words += [3 << 33 | older << 5 for older in range(1 << 10)]
    samples = samples_of({"data_src": words})
    for field in fields_read_by("mem"):
        expected = [call(library.decode_mem, ctypes.c_uint64(word), field.argument) for word in words]
        assert samples[field.name].tolist() == expected, field.name


@pytest.mark.parametrize("event", [IBS_OP, IBS_FETCH], ids=["op", "fetch"])
@pytest.mark.parametrize("errata", [False, True])
def test_ibs(library, event, errata):
    rng = random.Random(2)
    counts = [rng.choice([0, 2, 3, 4, 6, 7, 7, 8, 8, 9]) for _ in range(2000)]
    records = [rng.randbytes(struct.calcsize(f"<I{count}Q")) for count in counts]
    samples = samples_of({"raw": records}, (event,), "AuthenticAMD,25,1,1" if errata else None)
    for field in fields_read_by("ibs"):
        decoded = [
            call(library.decode_ibs, r, len(r), event is IBS_FETCH, errata, field.argument) for r in records
        ]
        ours = samples[field.name].tolist() if event.ibs in field.ibs else [None] * len(records)
        assert ours == decoded, field.name
