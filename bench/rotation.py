"""Long runs of `record --switch-output`, on targets that have many processes."""

import re
import shutil
import sys
import time
from datetime import datetime, timezone
from pathlib import Path

from bench.processes import finish, running
from bench.results import Invalid, Row, benchmark
from tests.support import workload

_INTERVAL = 2  # seconds


@benchmark(runs=1)
def rotation(settings):
    """rotating files for a minute while processes come and go

    `record -e page-faults -c 1 -g -d --switch-output 2s`, for 60 s. One target forks children without a pause,
    half of which run another program, and is written as pprof. The other has 200 forked workers that share 2,000
    mappings and take 400 samples a file, and is written as perf.data. A file is on time if it is whole before the
    next one's interval ends. Memory is the recorder's peak resident size so far.
    """
    seconds = max(60 * settings.scale, 3 * _INTERVAL)
    targets = {
        "short-lived children": (".pb.gz", ["children", 10**9, 0]),
        "200 workers": (".data", ["workers", 200, 2000, 10**9]),
    }
    for name, (suffix, arguments) in targets.items():
        folder = settings.scratch / "rotation"
        folder.mkdir()
        try:
            early, late = _peaks(folder / f"run{suffix}", arguments, seconds)
            files = sorted(folder.iterdir())
            if len(files) < seconds // _INTERVAL:
                raise Invalid(f"{name} gave {len(files)} files in {seconds:g} s")
            ages = sorted(path.stat().st_mtime - _began(path) for path in files)
            size = sorted(path.stat().st_size for path in files)[len(files) // 2]
        finally:
            shutil.rmtree(folder)
        for which, age in (("median", ages[len(ages) // 2]), ("slowest", ages[-1])):
            yield Row(
                f"{name}: the {which} file, from its start until whole", age, "s", at_most=2 * _INTERVAL
            )
        what, against = f"{name}: memory after {seconds:g} s", f"after {seconds / 3:g} s"
        yield Row(what, late, "MiB", early, against, at_most=1.1)
        yield Row(f"{name}: the median size", size / 1024, "KiB")


def _peaks(output, arguments, seconds):
    """Returns the recorder's peak memory in MiB after a third of the time, and at its end."""
    record = [
        sys.executable,
        "-m",
        "pyperfbpf",
        "record",
        "-e",
        "page-faults",
        "-c",
        1,
        "-g",
        "-d",
        "-o",
        output,
    ]
    timing = ["--switch-output", f"{_INTERVAL}s", "--duration", seconds]
    with running([*record, *timing, "--", workload("forking.c"), *arguments]) as recorder:
        began, peaks = time.monotonic(), []
        for moment in (seconds / 3, seconds):
            time.sleep(began + moment - time.monotonic())
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{recorder.pid}/status").read_text())
            if not peak:
                raise Invalid("the recorder ended early")
            peaks.append(int(peak[1]) / 1024)
        finish(recorder)
    return peaks


def _began(path):
    stamp = re.search(r"\d{8}T\d{6}\.\d{3}", path.name)[0]
    return datetime.strptime(stamp, "%Y%m%dT%H%M%S.%f").replace(tzinfo=timezone.utc).timestamp()
