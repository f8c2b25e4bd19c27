"""Deferred call chains, as the running kernel writes them."""

import struct
import subprocess

import pytest

import pyperfbpf as pb
from tests.support import workload
from tests.symbols.places import IN_ARENA, reloaded


def sampled(path, *how):
    status = subprocess.call([workload("deferring.c", "-no-pie", "-static"), path, *how])
    if status == 77:
        pytest.skip("this kernel cannot defer call chains")
    assert status == 0
    return pb.load(path).where(IN_ARENA)


def addresses(samples):
    """As far as the second user frame. Beyond `main`, libc has no frame pointers."""
    stacks = [[frame.address for frame in row.stack] for row in samples]
    return [stack[: sum(address >> 48 == 0xFFFF for address in stack) + 2] for stack in stacks]


def test_they_are_the_chains_that_are_not_deferred(tmp_path):
    plain, deferred = sampled(tmp_path / "plain"), sampled(tmp_path / "deferred", "defer")
    assert len(plain) == 5
    assert addresses(deferred) == addresses(reloaded(deferred, tmp_path)) == addresses(plain)
    in_read = addresses(plain)[-1][-2]
    assert len(deferred.where(f"stack has {{{in_read}}}")) == 2
    assert len(deferred.where("not stack has 1..2")) == 5


def test_without_their_user_frames_they_are_truncated(tmp_path):
    whole = addresses(sampled(tmp_path / "deferred", "defer"))
    data, at = bytearray((tmp_path / "deferred").read_bytes()), 16
    while at < len(data):
        kind, _, size = struct.unpack_from("<IHH", data, at)
        data[at] = 63 if kind == 22 else kind  # a type that nobody knows
        at += size
    (tmp_path / "cut").write_bytes(data)
    cut = pb.load(tmp_path / "cut").where(IN_ARENA)
    assert addresses(cut) == [
        [leaf, *(a for a in callers if a >> 48 == 0xFFFF), 0] for leaf, *callers in whole
    ]
    assert {row.stack[-1].symbol for row in cut} == {"[truncated]"}
    assert len(cut.where("not stack has 1..2")) == 0
