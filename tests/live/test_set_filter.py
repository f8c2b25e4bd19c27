import mmap
import os
import sys

import numpy as np
import pytest

import pyperfbpf as pb
from tests.expected import expected
from tests.faults import BASE, PAGE, assert_balanced, fresh_pages, in_memory, touch
from tests.soak import soak
from tests.support import workload

pytestmark = pytest.mark.kernel


def test_no_sample_falls_between_two_filters():
    """Both keep pages 0 mod 4, one keeps those that are 1 and the other 2, and neither keeps 3."""
    slots, pages = 4, 400
    ours = f"addr >> 32 == {BASE >> 32} and "
    filters = [ours + "addr >> 12 & 3 in {0, 1}", ours + "addr >> 12 & 1 == 0"]
    hold, finish = os.pipe()
    target = pb.Command([workload("churn.c"), str(slots), str(pages), "forever"], stdin=hold)
    with pb.Profiler("page-faults", target, period=1, where=filters[0], fields=["addr"]) as profiler:
        for swap in range(200 if expected("host") else 20):
            profiler.set_filter(filters[swap % 2])
        os.close(hold)
        os.close(finish)
    recording = profiler.recording()
    assert recording.stats.lost == recording.stats.undecided == recording.stats.missed == 0
    assert_balanced(recording.stats)
    by_page = np.bincount(
        ((recording["addr"] - np.uint64(BASE)) // PAGE).astype(int), minlength=slots * pages
    )
    by_slot = by_page.reshape(slots, pages // 4, 4)
    assert by_slot[..., 1].any()
    assert by_slot[..., 2].any()
    assert not by_slot[..., 3].any()
    # A thread touches each of its pages once, so a page that both filters keep misses no round.
    assert (by_slot[..., 0] == by_slot[:, :1, 0]).all()


@pytest.mark.parametrize("first", [None, "user"])
def test_a_filter_can_come_later_and_go_again(first):
    memory = fresh_pages(30)
    with pb.Profiler("page-faults", period=1, where=first, fields=["addr"]) as profiler:
        touch(memory, 0, 10)
        profiler.set_filter("addr not in $memory", {"memory": memory})
        touch(memory, 10, 25)
        profiler.set_filter(None)
        touch(memory, 25, 30)
    recording = profiler.recording()
    assert len(recording.where("addr in $memory", {"memory": memory})) == 15
    assert recording.stats.filtered >= 15
    assert_balanced(recording.stats)


@pytest.mark.needs("host")
def test_a_bad_filter_leaves_the_old_one():
    memory = fresh_pages(10)
    with pb.Profiler("page-faults", **in_memory(memory)) as profiler:
        with pytest.raises(pb.FilterError, match="`addr`"):
            profiler.set_filter("adr > 0")
        touch(memory)
    assert len(profiler.recording()) == 10


@pytest.mark.needs("prepared_sample")
def test_a_field_that_the_event_was_not_opened_with_must_be_listed():
    memory = fresh_pages(10)
    where = "addr in $memory and data_pgsz == 4KiB"
    with pb.Profiler("minor-faults", period=1) as profiler, pytest.raises(pb.FilterError, match="`fields`"):
        profiler.set_filter(where, {"memory": memory})
    with pb.Profiler("minor-faults", period=1, where="0", fields=["data_pgsz"]) as profiler:
        profiler.set_filter(where, {"memory": memory})
        touch(memory)
    assert len(profiler.recording()) == 10


@pytest.mark.needs("host")
def test_a_short_soak():
    usage, stats = soak(2)
    assert stats.seen > 1000
    assert usage[-1][1] <= usage[2][1] + 2


@pytest.mark.needs("host")
@pytest.mark.parametrize("stacks", [False, True, "dwarf"])
def test_a_later_search_of_the_stack_sees_all_of_it(stacks):
    memory, search = fresh_pages(5), "stack has symbol('__libc_start_main') and not stack has 1..2"
    with pb.Profiler("page-faults", period=1, stacks=stacks) as profiler:
        profiler.stop()
        profiler.read(0)
        profiler.set_filter(f"addr in $memory and {search}", {"memory": memory})
        profiler.start()
        touch(memory)
    assert len(profiler.recording()) == 5


@pytest.mark.needs("host")
def test_a_later_filter_finds_a_symbol_in_a_library_that_a_command_has_opened():
    library = workload("faults.c", "-shared", "-fPIC")
    script = f"import ctypes; ctypes.CDLL({library!r}); print(flush=True); input()"
    (hold, finish), (hear, tell) = os.pipe(), os.pipe()
    with pb.Profiler(
        "cpu-clock", pb.Command([sys.executable, "-c", script], stdin=hold, stdout=tell)
    ) as profiler:
        os.read(hear, 1)
        profiler.set_filter("ip in symbol('touch')")
        profiler.set_filter("ip in symbol('touch', 'faults')")
        os.write(finish, b"\n")
    for fd in (hold, finish, hear, tell):
        os.close(fd)


@pytest.mark.needs("host")
@pytest.mark.filterwarnings("error")
def test_a_later_mapping_of_data_is_not_reported_missing(tmp_path):
    (tmp_path / "blob").write_bytes(bytes(4 * PAGE))
    with pb.Profiler("page-faults", period=1, where="0") as profiler, open(tmp_path / "blob", "r+b") as file:
        profiler.set_filter("addr in mapping('blob')")
        touch(mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE))
    assert profiler.stats.kept == 4


@pytest.mark.needs("host")
@pytest.mark.filterwarnings("error")
def test_a_mapping_of_a_filter_that_never_ran_is_not_reported_missing():
    profiler = pb.Profiler("page-faults", where="addr in mapping('replaced')", fields=["addr"])
    profiler.set_filter("user")
    with profiler, pytest.raises(pb.FilterError):
        profiler.set_filter("addr in mapping('refused') and adr")
