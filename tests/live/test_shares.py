"""A Recording, or a file, has the Stats of its own samples."""

import os
import signal
import subprocess
import time

import pytest

import pyperfbpf as pb
from tests.faults import assert_balanced, fresh_pages, in_memory, python_argv, touch
from tests.support import ROOT, workload

pytestmark = pytest.mark.needs("host")


def test_each_recording_has_its_own_share():
    memory, parts = fresh_pages(60), []
    with pb.Profiler("page-faults", pb.Thread(), **in_memory(memory)) as profiler:
        touch(memory, 0, 40)
        parts.append(profiler.recording())
        touch(memory, 40, 42)
        parts.append(profiler.recording())
        touch(memory, 42, 60)
    parts += [profiler.recording(), profiler.recording()]
    assert [(len(part), part.stats.kept, part.stats.delivered) for part in parts] == [
        (size,) * 3 for size in (40, 2, 18, 0)
    ]
    for part in parts:
        assert_balanced(part.stats)
    assert sum(part.stats.seen for part in parts) == profiler.stats.seen


def test_samples_that_were_read_are_not_a_recordings():
    memory = fresh_pages(30)
    with pb.Profiler("page-faults", pb.Thread(), **in_memory(memory)) as profiler:
        touch(memory, 0, 20)
        assert len(profiler.read()) == 20
        touch(memory, 20, 30)
    assert (profiler.recording().stats.kept, profiler.stats.kept) == (10, 30)


def test_counts_are_of_the_whole_run_and_so_are_their_stats():
    memory = fresh_pages(30)
    with pb.Profiler("page-faults", pb.Thread(), count_by=["tid"], **in_memory(memory)) as profiler:
        touch(memory, 0, 20)
        profiler.recording()
        touch(memory, 20, 30)
    recording = profiler.recording()
    assert recording.counts["count"].sum() == recording.stats.consumed == 30


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_file_of_a_killed_recorder_adds_up(tmp_path):
    """The recorder is slowed between its looks at the counters and at the queue, as a busy machine would."""
    path = tmp_path / "killed.data"
    with subprocess.Popen([workload("churn.c"), "2", "20", "forever"], stdin=-1, stdout=-1) as target:
        script = f"""
            import time
            from pyperfbpf.perf.drain import Drain
            Drain.flush = lambda self, flush=Drain.flush: (time.sleep(0.02), flush(self))[1]
            with pb.Profiler("page-faults", pb.Process({target.pid}), period=1, output={str(path)!r}):
                time.sleep(60)
        """
        with subprocess.Popen(python_argv(script), cwd=ROOT) as recorder:
            while recorder.poll() is None and not (path.exists() and path.stat().st_size > 200_000):
                time.sleep(0.05)
            os.kill(recorder.pid, signal.SIGKILL)
        target.kill()
    recording = pb.load(path)
    stats = recording.stats
    assert 0 < len(recording) == stats.delivered <= stats.kept
    assert stats.seen == stats.kept + stats.filtered + stats.gated + stats.consumed
