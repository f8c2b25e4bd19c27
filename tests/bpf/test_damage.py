"""Damaged types are an error of ours, where libbpf and the kernel let them through."""

import struct

import pytest

from pyperfbpf.bpf.btf import Kind
from pyperfbpf.bpf.object import BpfObject
from pyperfbpf.errors import FormatError
from tests.bpf.objects import PREAMBLE, from_text

SOURCE = """
struct pair { short first; unsigned flag : 3; short rest[77]; } pair;
SEC("raw_tp") int run(void) { return pair.first; }
"""
SHORT = struct.pack("III", Kind.INT << 24, 2, 1 << 24 | 16)
PAIR = struct.pack("II", 1 << 31 | Kind.STRUCT << 24 | 3, 160)


def damaged(landmark, word, value):
    """With one 32-bit word changed, counted from the `info` of a type."""
    data = bytearray(from_text(PREAMBLE + SOURCE))
    start = data.index(landmark, data.index(b"\x9f\xeb\1\0"))
    struct.pack_into("I", data, start + 4 * word, value(start, data) if callable(value) else value)
    return bytes(data)


def type_of_pair(start, data):
    """A struct's first member has the type that follows it."""
    return struct.unpack_from("I", data, start + 12)[0] - 1


@pytest.mark.parametrize(
    "change",
    [
        pytest.param((SHORT, 1, 3), id="a number of three bytes"),
        pytest.param((SHORT, 1, 0), id="a number of no bytes"),
        pytest.param((PAIR, 1, 8), id="a struct smaller than its members"),
        pytest.param((PAIR, 1, 1 << 20), id="a variable larger than its section"),
        pytest.param((PAIR, 3, type_of_pair), id="a struct inside itself"),
        pytest.param((PAIR, 4, 1 << 20), id="a member outside its struct"),
        pytest.param((PAIR, 10, 0), id="members that overlap"),
        pytest.param((PAIR, 7, 200 << 24 | 16), id="a bit field wider than its type"),
        pytest.param((PAIR, 10, 1 << 24 | 32), id="an array as a bit field"),
    ],
)
def test_damaged_types(change):
    with pytest.raises(FormatError, match="damaged"), BpfObject(damaged(*change)) as bpf:
        repr(bpf.globals["pair"])
