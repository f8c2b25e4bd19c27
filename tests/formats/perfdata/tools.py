"""perf as a witness, and recordings made by hand."""

import dataclasses
import os
import shutil
import subprocess

import numpy as np
import pytest

from pyperfbpf.fields.store import BRANCH, EventInfo, Machine, Ragged, Store
from pyperfbpf.perf.attr import Attr
from pyperfbpf.perf.sideband import CgroupName, Comm, Mmap
from pyperfbpf.recording import Recording
from pyperfbpf.samples.stats import Stats
from pyperfbpf.symbols.history.history import History
from tests import peers

MACHINE = Machine("x86_64", "example", "6.12.0", "AuthenticAMD,25,1,1")
FAULTS = EventInfo("page-faults:u", Attr(1, 2, period=1).pack(), exact_addr=True)
SIDEBAND = [
    Comm(0, 10, 10, "app"),
    Mmap(0, 10, 10, 0x400000, 0x1000, 0, "/opt/app", 5, 2, bytes(range(20))),
    CgroupName(5, 9, "/a/b"),
]


def perf_named(version):
    if version == "6.12":
        return peers.perf()
    return shutil.which("perf") or pytest.skip("perf is not installed")


def run(perf, *arguments):
    done = subprocess.run([perf, *map(str, arguments)], capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr
    return done.stdout


def perf_record(path, *arguments, version="6.12"):
    if os.geteuid():
        pytest.skip("perf record needs root")
    run(perf_named(version), "record", "-N", "--no-bpf-event", "-o", path, *arguments)
    return path


def script(perf, path, fields, *options):
    output = run(perf, "script", "-f", "-i", path, "--ns", "-F", fields, *options)
    return [line.split() for line in output.splitlines() if line.strip()]


def stats(delivered, lost=0):
    kept = delivered + lost
    return Stats(
        seen=kept + 600,
        kept=kept,
        filtered=100,
        gated=200,
        consumed=300,
        delivered=delivered,
        lost=lost,
        undecided=4,
        throttled=5,
        missed=None,
    )


def ragged(rows, dtype):
    lengths = np.array([len(row) for row in rows], np.int64)
    return Ragged(np.array([x for row in rows for x in row], dtype), np.cumsum(lengths) - lengths, lengths)


def simple(count, first=0):
    n = np.arange(first, first + count, dtype=np.uint64)
    ids = np.full(count, 10, np.uint32)
    arrays = {
        "ip": n + 0x400000,
        "pid": ids,
        "tid": ids,
        "time": n + 1000,
        "period": n * 0 + 1,
        "addr": n << 12,
    }
    return Store(count, arrays, (FAULTS,), MACHINE)


def rich():
    """Three samples with an array of each kind. version1.data holds them, so they must not change."""
    flat = {
        "misc": ([2, 1, 2], "u2"),
        "cpu": ([0, 1, 2], "u4"),
        "id": ([7, 8, 9], "u8"),
        "weight": ([300, 0, 9], "u8"),
        "weight2": ([1, 2, 3], "u2"),
        "data_src": ([0x142, 0, 1], "u8"),
        "reg.ax": ([1, 0, 3], "u8"),
        "reg.r15": ([4, 0, 6], "u8"),
        "cgroup": ([9, 9, 9], "u8"),
        "value": ([2**64 - 1, 5, 0], "u8"),
        "uid": ([0, 1000, 65534], "u4"),
        "comm": ([b"app", b"fifteen-letters", b""], "S16"),
        "addr % $n": ([0, 11, 12], "u8"),
    }
    arrays = {
        **simple(3).arrays,
        **{name: np.array(values, dtype) for name, (values, dtype) in flat.items()},
        "raw": ragged([b"abcd", b"abcdefghijkl", b"wxyz"], "u1"),
        "branches": ragged([[(1, 2, 0x51)], [], [(3, 4, 2), (5, 6, 0)]], BRANCH),
        "callchain": ragged([[2**64 - 512, 0x400000, 0x400010], [], [2**64 - 512, 0x400002]], "u8"),
    }
    marks = {"reg.ax": 1, "reg.r15": 1, "callchain": 1, "value": 2, "addr % $n": 0}
    absent = {name: np.arange(3) == row for name, row in marks.items()}
    history = History(MACHINE)
    history.add(SIDEBAND)
    columns = [name for name in arrays if name not in ("misc", "callchain")] + ["stack", "mem_lvl"]
    store = Store(3, arrays, (FAULTS,), MACHINE, absent)
    return Recording(store, columns, history, stats=stats(3, lost=2), returncode=-15, where="uid < $n # é")


def everything(recording):
    """All that a recording knows, as plain values."""
    store = recording._store
    return {
        "arrays": {
            name: [array.row(i).tobytes() for i in range(store.length)]
            if isinstance(array, Ragged)
            else (array.dtype, array.tolist())
            for name, array in store.arrays.items()
        },
        "absent": {name: mask.tolist() for name, mask in store.absent.items()},
        "events": [dataclasses.replace(event, attr=b"", ids=()) for event in store.events],
        "machine": store.machine,
        "columns": [name for name in recording.columns if name != "event"],
        # A record names a file by its build id or by its inode, never by both.
        "history": [
            r._replace(device=0, inode=0) if getattr(r, "build_id", b"") else r
            for r in recording._history.records()
        ],
        "rest": (recording.stats, recording.returncode, recording._where),
    }
