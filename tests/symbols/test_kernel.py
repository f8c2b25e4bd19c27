"""Kernel names come only from the kernel that ran."""

import os
from pathlib import Path

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.fields.store import Machine, Store
from pyperfbpf.symbols.history import procfs
from pyperfbpf.symbols.history.history import History
from pyperfbpf.symbols.search.lookup import kernel_symbols
from pyperfbpf.symbols.stacks.resolve import resolve_leaves, resolve_stacks
from tests.support import data


@pytest.fixture(scope="module")
def vfs_read():
    text = Path("/proc/kallsyms").read_bytes()
    end = text.index(b" T vfs_read\n")
    return int(text[end - 16 : end], 16) or pytest.skip("kernel addresses are hidden from this user")


def name_at(address, records):
    machine = Machine(os.uname().machine, os.uname().nodename, os.uname().release)
    history = History(machine)
    history.add(records)
    (frame,) = resolve_leaves(Store(1, {"ip": np.array([address], np.uint64)}, (), machine), history).frames
    return frame.symbol


@pytest.mark.kernel
def test_another_boot_is_rebased_and_another_build_is_not_named(vfs_read):
    core, slide = procfs.kernel_snapshot()[0], 0x600000
    moved = core._replace(start=core.start - slide, offset=core.offset - slide)
    assert [start for start, _ in kernel_symbols("vfs_read")] == [vfs_read]
    assert name_at(vfs_read + 1, [core]) == name_at(vfs_read + 1 - slide, [moved]) == "vfs_read"
    assert name_at(vfs_read, [core._replace(build_id=b"another build")]) is None
    assert name_at(vfs_read - slide, [moved._replace(build_id=b"")]) is None
    assert name_at(vfs_read, []) is None


def test_a_recording_from_elsewhere_has_modules_and_no_names():
    samples = pb.load(data("callchain.perf.data"))
    frames = resolve_stacks(samples._store, samples._history).frames
    assert {frame.symbol for frame in frames} == {None}
    assert "[kernel.kallsyms]" in {frame.module for frame in frames}
