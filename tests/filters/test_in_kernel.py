"""Random filters in the real kernel, against plain Python and against numpy on a recording of everything."""

import ctypes
import mmap
import os
import random
from pathlib import Path

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf._native import ffi
from tests.expected import GUEST
from tests.faults import fresh_pages
from tests.filters.expressions import Generator

pytestmark = pytest.mark.kernel

PAGE, PAGES = mmap.PAGESIZE, 48
WIDTHS = {"addr": 64, "ip": 64, "pid": 32, "tid": 32, "period": 64, "uid": 32, "kernel": 8, "user": 8}
COMM = Path("/proc/thread-self/comm")


class Faults:
    """The same page faults of this thread again and again: under three names, in user and in kernel mode."""

    def __init__(self):
        self.memory = fresh_pages(PAGES)
        self.array = np.frombuffer(self.memory, np.uint8)
        self.offsets = [page * PAGE + random.Random(page).randrange(PAGE) for page in range(PAGES)]
        everything = self.record("1", {}, ["comm", *WIDTHS])
        assert everything["addr"].tolist() == [self.array.ctypes.data + offset for offset in self.offsets]
        self.everything = everything
        self.rows = [{name: int(row[name]) for name in WIDTHS} | {"comm": row.comm} for row in everything]

    def record(self, text, params, fields=("addr",)):
        # Python's own faults make the first term false, so they are never undecided.
        where, params = f"addr in $memory and ({text})", {"memory": self.array, **params}
        options = {"period": 1, "where": where, "params": params, "fields": fields}
        for _ in range(3):  # the kernel skips the filter while another task on this CPU is using a map
            self.memory.madvise(mmap.MADV_DONTNEED)
            with pb.Profiler("page-faults", pb.Thread(), **options) as p:
                self._touch()
            if not p.stats.missed:
                break
        assert p.stats.missed == p.stats.lost == 0
        return p.recording()

    def _touch(self):
        name = COMM.read_text().removesuffix("\n")
        with open("/dev/zero", "rb", buffering=0) as zeros:
            try:
                for index, offset in enumerate(self.offsets):
                    if index % 16 == 0:
                        COMM.write_text(["a", "worker", "exactly-15-long"][index // 16])
                    if index % 3:
                        self.memory[offset] = 1
                    else:
                        os.readv(zeros.fileno(), [self.array[offset : offset + 1]])
            finally:
                COMM.write_text(name)

    def check(self, expression, params, rows):
        """Gives the addresses kept."""
        verdicts = [expression.meaning(row) for row in rows]
        expected = [row["addr"] for row, verdict in zip(rows, verdicts, strict=True) if verdict]
        recording = self.record(expression.text, params)
        assert recording["addr"].tolist() == expected, expression.text
        assert recording.stats.undecided == verdicts.count(None), expression.text
        return expected


@pytest.fixture(scope="module")
def faults():
    return Faults()


def telling(rows, count, **options):
    """Random filters that treat the rows differently, since the others show little."""
    seed = 0
    while count:
        seed += 1
        generator = Generator(seed, rows, WIDTHS, **options)
        expression = generator.condition()
        if len({verdict and True for verdict in map(expression.meaning, rows)}) > 1:
            count -= 1
            yield expression, generator.params


def test_random_filters(faults):
    for expression, params in telling(faults.rows, 8 if GUEST else 50):
        kept = faults.check(expression, params, faults.rows)
        assert faults.everything.where(expression.text, params)["addr"].tolist() == kept, expression.text


@pytest.mark.parametrize("seed", range(1 if GUEST else 6))
def test_random_values_as_columns(faults, seed):
    generator = Generator(seed, faults.rows, WIDTHS)
    values = [generator.value(3) for _ in range(25)]
    recording = faults.record("1", generator.params, [value.text for value in values])
    for text, _, meaning in values:
        assert recording[text].tolist() == [meaning(row) for row in faults.rows], text


def test_random_filters_that_read_memory(faults):
    """Sixteen bytes are followed by a page that cannot be read, so some loads are unknown."""
    pages, content = mmap.mmap(-1, 2 * PAGE), random.Random(0).randbytes(16)
    pages[PAGE - 16 : PAGE] = content
    end = np.frombuffer(pages, np.uint8).ctypes.data + PAGE
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(end), ctypes.c_size_t(PAGE), 0) == 0
    rows = [{**row, "raw": content} for row in faults.rows]
    for expression, params in telling(rows, 4 if GUEST else 20, memory=end - 16):
        faults.check(expression, params, rows)


def test_kernel_memory_is_unknown(faults):
    recording = faults.record("kernel and mem.u64(ip) != 1", {})
    assert len(recording) == 0
    assert recording.stats.undecided == sum(row["kernel"] for row in faults.rows) > 0


@pytest.mark.needs("host")
@pytest.mark.parametrize(("cheap", "unwinds"), [("addr == 1", False), ("addr != 1", True)])
def test_a_stack_is_unwound_only_after_the_cheap_terms(cheap, unwinds):
    with pb.Profiler("page-faults", pb.Thread(), period=1, where=f"stack has 1..9 and {cheap}") as profiler:
        mmap.mmap(-1, PAGE)[0] = 1
        chain_lengths = profiler._session.samplers[0].dispatcher._per_cpu[0][
            :, ffi.offsetof("struct ppb_cpu", "chain") // 8
        ]
        assert chain_lengths.any() == unwinds
    assert profiler.stats.filtered > 0


@pytest.mark.needs("host")
def test_a_label_that_only_recordings_have_is_refused():
    with pytest.raises(pb.FilterError, match=r"(?s)\[vvar\].*\[heap\], \[stack\], \[vdso\], \[anon\]"):
        pb.Profiler("page-faults", where="addr in mapping('[vvar]')")


@pytest.mark.parametrize("ranges", [False, True], ids=["values", "ranges"])
def test_sets_of_ten_thousand(faults, ranges):
    rng, addresses = random.Random(0), [row["addr"] for row in faults.rows]
    others = {addresses[0] + rng.randrange(-(1 << 32), 1 << 32) for _ in range(10_000)}
    members = {*addresses[::2], *(address - 3 for address in addresses[1::2]), *others}
    members = {range(start, start + 3) for start in members} if ranges else members
    assert faults.record("addr in $set", {"set": members})["addr"].tolist() == addresses[::2]
    assert faults.record("addr not in $set", {"set": members})["addr"].tolist() == addresses[1::2]


@pytest.mark.needs("host")
@pytest.mark.parametrize(
    "text",
    [
        " or ".join(f"addr >> 12 & 0xfff == {n}" for n in range(0, 1200, 2)),
        " and ".join(f"addr != {n}" for n in range(1990)),
        "addr" + " + addr" * 90 + " & 8",
        "addr - (" * 30 + "ip" + " ^ addr)" * 30 + " & 8",
    ],
    ids=["alternatives", "terms", "chain", "nesting"],
)
def test_filters_near_the_limits(faults, text):
    expected = [row["addr"] for row in faults.rows if eval(text, dict(row))]  # these mean the same in Python
    assert faults.record(text, {})["addr"].tolist() == expected
