"""What the command line needs of a Profiler, and anyone may use: wait, returncode and windows."""

import asyncio
import inspect

import pytest

import pyperfbpf as pb
from tests.faults import PAGE, fresh_pages, in_memory, touch


def test_wait_says_whether_the_command_has_ended(tmp_path):
    script = "while [ ! -e done ]; do sleep 0.01; done; exit 3"
    with pb.Profiler("page-faults", pb.Command(["sh", "-c", script], cwd=tmp_path), period=1) as profiler:
        assert (profiler.wait(0.05), profiler.returncode) == (False, None)
        (tmp_path / "done").touch()
        assert (profiler.wait(), profiler.returncode) == (True, 3)
    assert len(profiler.recording()) == profiler.stats.kept > 0


def check_shares(windows, whole, pages):
    addresses = [address for window in windows for address in window["addr"].tolist()]
    assert addresses == list(range(addresses[0], addresses[0] + pages * PAGE, PAGE))
    for window in windows:
        stats = window.stats
        assert stats.seen == stats.kept + stats.filtered + stats.gated + stats.consumed
        assert stats.kept == stats.delivered == len(window)
    assert sum(window.stats.seen for window in windows) == whole.seen


@pytest.mark.kernel
def test_each_sample_is_in_exactly_one_window():
    memory, windows = fresh_pages(60), []
    with pb.Profiler("page-faults", pb.Thread(), **in_memory(memory)) as profiler:
        for window in profiler.windows(0.02):
            first = 10 * len(windows)
            windows.append(window)
            touch(memory, first, min(first + 10, 60))
            if first == 50:
                profiler.stop()
    assert [len(window) for window in windows] == [0, 10, 10, 10, 10, 10, 10]
    check_shares(windows, profiler.stats, 60)


def test_windows_let_other_tasks_run():
    memory = fresh_pages(20)

    async def work(profiler):
        for page in range(20):
            touch(memory, page, page + 1)
            await asyncio.sleep(0.01)
        profiler.close()

    async def main(profiler):
        worker = asyncio.create_task(work(profiler))
        windows = [window async for window in profiler.windows(0.03)]
        await worker
        return windows

    with pb.Profiler("page-faults", pb.Thread(), **in_memory(memory)) as profiler:
        windows = asyncio.run(main(profiler))
    assert sum(len(window) > 0 for window in windows) > 1
    check_shares(windows, profiler.stats, 20)


def test_the_last_window_comes_with_the_command_s_end():
    with pb.Profiler("page-faults", pb.Command(["sh", "-c", "exit 4"]), period=1) as profiler:
        (window,) = profiler.windows(3600)
    assert (window.returncode, window.stats) == (4, profiler.stats)


@pytest.mark.parametrize("seconds", [0, -1, "10", None, float("nan")])
def test_a_senseless_length_is_refused(seconds):
    with pytest.raises(pb.Error, match="seconds"):
        pb.Profiler("page-faults").windows(seconds)


def test_record_shows_every_option_of_a_profiler():
    of_profiler, of_record = (inspect.signature(each).parameters for each in (pb.Profiler, pb.record))
    assert of_record.keys() - of_profiler.keys() == {"duration"}
    assert [of_record[name] for name in list(of_profiler)[2:]] == list(of_profiler.values())[2:]
