"""Real programs, and runs that never stop making code."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import pyperfbpf as pb
from pyperfbpf.live.runtime import collector
from tests.python.interpreters import python
from tests.support import ROOT

pytestmark = pytest.mark.needs("host")

SERVICE = str(ROOT / "tests/workloads/service.py")


def test_a_web_application_has_whole_stacks():
    """A timer interrupts at any instruction, so some samples meet frames that are half built. 3.12 has the most."""
    recording = pb.record(
        "cpu-clock", pb.Command([python("3.12"), SERVICE, "2.5"]), frequency=9999, stacks="python"
    )
    stacks = [stack for stack in recording["stack"] if stack[0].kind == "python" or len(stack) == 1]
    assert recording.returncode == 0 and len(stacks) > 0.9 * len(recording) > 5000
    roots = {"<module>", "Thread._bootstrap", "_bootstrap"}
    serving = [s for s in stacks if s[-1].symbol == "[truncated]" or any(f.file == SERVICE for f in s)]
    whole = [s for s in serving if s[-1].symbol in roots and all(f.symbol and f.line for f in s)]
    assert len(whole) >= 0.999 * len(serving) > 4000


def test_the_top_functions_are_py_spys(tmp_path):
    """Both look at the same run. Only py-spy's newer releases qualify names."""
    folded = tmp_path / "spy.folded"
    argv, env = [python("3.12"), SERVICE, "6000", "alone"], {"MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
    with subprocess.Popen(argv, stdout=subprocess.PIPE, env=env) as service:
        service.stdout.readline()
        with pb.Profiler("cpu-clock", pb.Process(service.pid), frequency=999, stacks="python") as profiler:
            spy = [Path(sys.executable).with_name("py-spy"), "record", "-r", "400", "-f", "raw", "-o", folded]
            subprocess.run([*spy, "-p", str(service.pid)], capture_output=True, check=False)
    theirs = Counter()
    for stack, _, count in (line.rpartition(" ") for line in folded.read_text().splitlines()):
        theirs[stack.rpartition(";")[2].partition(" (")[0].rpartition(".")[2]] += int(count)
    ours = Counter()
    for name, count in profiler.recording().top("function", weight=None):
        ours[name.rpartition(".")[2]] += count
    assert theirs.total() > 300
    # py-spy goes by the wall clock, so on a busy machine many of its samples are repeats.
    for one, other in ((ours, theirs), (theirs, ours)):
        assert dict(one.most_common(3)).keys() <= dict(other.most_common(7)).keys()
        for name, count in one.most_common(7):
            assert count / one.total() == pytest.approx(other[name] / other.total(), abs=0.15), name


def test_code_that_no_longer_runs_is_forgotten(monkeypatch):
    monkeypatch.setattr(collector, "_SHORT_HISTORY", 300)
    monkeypatch.setattr(collector, "_WHOLE_HISTORY", 300)
    program = """
import mmap, sys
def lasting(function): function()
for line in sys.stdin:
    for turn in range(200):
        name = f"f{line.strip()}_{turn}"
        exec(f"def {name}(): mmap.mmap(-1, 4096)[0] = 1\\nlasting({name})", globals(), {})
    print(flush=True)
"""
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        with pb.Profiler("page-faults", pb.Process(child.pid), period=1, stacks="python") as profiler:
            known = []
            for step in range(16):
                print(step, file=child.stdin, flush=True)
                child.stdout.readline()
                batch = profiler.read()
                called = {(s[0].symbol, s[1].symbol) for s in batch["stack"] if len(s) == 4}
                assert called == {(f"f{step}_{turn}", "lasting") for turn in range(200)}
                known.append(len(batch._history.python))
        child.stdin.close()
    assert max(known) < 6 * 200
