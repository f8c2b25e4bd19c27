import os
import re
import signal
import subprocess
from pathlib import Path

from tests.cli.running import run, started
from tests.support import ROOT


def test_prints_who_wrote_what_with_the_stack(callers):
    done = run("watch", "counter", "--where", "value % 700 == 0, value", "--", callers, 2, 0, 5, status=5)
    hits = re.findall(
        r"callers \(pid \d+, tid \d+\) wrote counter = (\d+) \S+\n +(\w+) .*\n +main  (.*)", done.stdout
    )
    source = ROOT / "tests/workloads/callers.c"
    call = f"{source}:{source.read_text().splitlines().index(2 * chr(9) + 'tally();') + 1}"
    assert hits == [("700", "tally", call), ("1400", "tally", call)]


def test_execution_in_a_running_process(callers):
    with started(callers, 10**6, 10) as target:
        done = run("watch", "left", "--access", "x", "--limit", 3, "-p", target.pid)
        assert done.stdout.count(f"tid {target.pid}) executed left\n    left") == 3
        assert target.poll() is None


def test_stop_leaves_the_process_at_that_very_write(callers):
    # The stopped process would hold a pipe open.
    quiet = ["sh", "-c", 'exec "$@" >out 2>err', "-"]
    run("watch", "counter", "--where", "value == 777", "--stop", "--", callers, prefix=quiet)
    pid = int(re.search(r"gdb -p (\d+)", Path("err").read_text())[1])
    try:
        assert "T (stopped)" in Path(f"/proc/{pid}/status").read_text()
        gdb = [
            "gdb",
            "-nx",
            "-batch",
            "-iex",
            "set debuginfod enabled off",
            "-p",
            str(pid),
            "-ex",
            "print counter",
        ]
        assert "$1 = 777" in subprocess.check_output(gdb, text=True)
    finally:
        os.kill(pid, signal.SIGKILL)


def test_refusals(callers):
    assert "Did you mean `counter`" in run("watch", "countr", "--", callers, status=1).stderr
    assert "1, 2, 4 or 8" in run("watch", "counter", "--size", 3, "--", callers, status=1).stderr
    assert "-p PID" in run("watch", "counter", status=2).stderr
