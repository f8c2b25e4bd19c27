"""PEBS and LBR records, built here and replayed: the kernel keeps those that plain Python would."""

import random
from typing import NamedTuple

import pytest

from tests.vm.accounts import assert_accounted
from tests.vm.replay import MEM_LOADS, MEMORY, Record, branch, branches, table

pytestmark = [pytest.mark.kernel, pytest.mark.needs("replay_pmu")]

# These are the PERF_MEM_* values of linux/perf_event.h. A level has a number, and also an older bit.
OPS = {"load": 0x02, "store": 0x04}
LEVELS = {"l1": (1, 0x08), "l2": (2, 0x20), "l3": (3, 0x40), "lfb": (12, 0x10), "ram": (13, 0x80)}
SNOOPS = {"none": 0x02, "hit": 0x04, "hitm": 0x10}
LEVEL_HIT, LOCKED, TLB_HIT = 0x02, 0x02, 0x1A
KERNEL = 0xFFFFFFFF81000000


class Access(NamedTuple):
    ip: int
    addr: int
    op: str
    level: str
    snoop: str
    locked: bool
    #: Whether the level's number is given. Older CPUs set only its bit.
    numbered: bool
    weight: int
    weight2: int

    @property
    def data_src(self):
        number, bit = LEVELS[self.level]
        word = OPS[self.op] | (bit | LEVEL_HIT) << 5 | SNOOPS[self.snoop] << 19 | TLB_HIT << 26
        return word | self.locked * LOCKED << 24 | self.numbered * number << 33


def accesses(count):
    rng = random.Random(1)
    return [
        Access(
            rng.choice([0x401000, KERNEL]) + serial,
            0x7F0000000000 + 8 * rng.randrange(1 << 20),
            *(rng.choice(list(names)) for names in (OPS, LEVELS, SNOOPS)),
            locked=rng.random() < 0.2,
            numbered=rng.random() < 0.7,
            weight=rng.randrange(30, 300),
            weight2=rng.randrange(1, 1 << 16),
        )
        for serial in range(count)
    ]


CONDITIONS = {
    "weight > 100": lambda a: a.weight > 100,
    "mem_lvl == l1 or mem_lvl == l2": lambda a: a.level in ("l1", "l2"),
    "mem_op == load, mem_lvl > l2 || weight < 75": lambda a: (
        a.op == "load" and (a.level not in ("l1", "l2") or a.weight < 75)
    ),
    "kernel and addr & 0x40": lambda a: a.ip >= KERNEL and a.addr & 0x40,
    "not (mem_op == load and log2(weight) == 6)": lambda a: not (a.op == "load" and 64 <= a.weight < 128),
    "mem_lock == locked": lambda a: a.locked,
    "mem_snoop == hitm and mem_lvl in {lfb, ram}": lambda a: a.snoop == "hitm" and a.level in ("lfb", "ram"),
}


def test_latencies_and_data_sources(replay):
    played = accesses(100)
    records = [
        Record("cpu", ip=a.ip, addr=a.addr, data_src=a.data_src, weight=a.weight | a.weight2 << 32)
        for a in played
    ]
    for where, (kept, undecided) in replay.each_filter(MEM_LOADS, records, CONDITIONS, MEMORY).items():
        wanted = list(filter(CONDITIONS[where], played))
        assert 0 < len(wanted) < len(played) and undecided == 0, where
        assert table(kept, MEMORY) == [[getattr(a, name) for a in wanted] for name in MEMORY], where
        assert len(kept.where(where)) == len(kept), where


def test_three_weights_and_a_transaction(replay):
    records = [
        Record("cpu", ip=i + 1, weight=i % 2 * 7 | i % 3 << 32 | i % 5 << 48, txn=i) for i in range(30)
    ]
    names = ["weight", "weight2", "weight3", "txn"]
    recording = replay.record(
        MEM_LOADS, records, where="weight2 == 2 or weight3 == 4 and txn < 20", fields=names
    )
    kept = [i for i in range(30) if i % 3 == 2 or (i % 5 == 4 and i < 20)]
    assert table(recording, names) == [
        [i % 2 * 7 or None for i in kept],
        [i % 3 or None for i in kept],
        [i % 5 or None for i in kept],
        kept,
    ]


@pytest.mark.parametrize("side", ["from", "to"])
def test_branch_stacks(replay, side):
    rng, sought = random.Random(2), 0x500000

    def stack(depth, at=None, end=None):
        """Entry `at` has the sought address as its source (`end` is 0) or its target (1)."""
        ends = [[0x400000 + rng.randrange(1 << 16) for _ in range(2)] for _ in range(depth)]
        if at is not None:
            ends[at][end] = sought
        return [(*pair, rng.random() < 0.3, rng.randrange(1, 1 << 16)) for pair in ends]

    end = int(side == "to")
    # Finding the oldest entry of the deepest stack takes the whole walk.
    wanted = [stack(1, 0, end), stack(16, 7, end), stack(32, 31, end)]
    stacks = [stack(32), wanted[0], stack(0), wanted[1], stack(32, 31, 1 - end), wanted[2], stack(3)]
    records = [Record("cpu", ip=1, branches=[branch(*entry) for entry in entries]) for entries in stacks]
    where = f"branch.{side} has {sought}..{sought + 1}"
    recording = replay.record("cycles:pp", records, where=where, fields=["branches"])
    assert branches(recording) == wanted
    assert_accounted(recording, seen=len(records))
