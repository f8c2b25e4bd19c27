"""Below the oldest supported kernel, every way to sample gives the one error; and recordings still load."""

import subprocess
import sys

import pytest

import pyperfbpf as pb
from tests.release.contents import FILES, PAGES

pytestmark = [pytest.mark.kernel, pytest.mark.any_kernel, pytest.mark.needs("guest")]


@pytest.mark.needs("too_old")
def test_one_error_names_the_first_kernel_that_works(tmp_path):
    ran = tmp_path / "ran"
    messages = set()
    for target in (pb.Command(["touch", ran]), pb.Process(), pb.System()):
        for options in ({}, {"where": "addr > 0", "stacks": True}, {"count_by": ["cpu"]}):
            with pytest.raises(pb.UnsupportedError, match=r"6\.1\b") as refusal:
                pb.record("page-faults", target, duration=0.1, **options)
            messages.add(str(refusal.value))
    [message] = messages
    assert not ran.exists()

    argv = [sys.executable, "-m", "pyperfbpf", "record", "--", "true"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert " ".join(message.split()) in " ".join(done.stderr.split())
    assert list(tmp_path.iterdir()) == []


def test_recordings_load_and_filter():
    recording = pb.load(FILES / "stacks.data")
    assert recording["addr"].tolist() == PAGES
    assert (
        recording.where("user and addr & 0x1000 and stack has mapping('app')")["addr"].tolist() == PAGES[1::2]
    )
