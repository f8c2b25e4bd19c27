"""How long it takes to begin: to import the package, to get a first sample, and to run one more Profiler."""

import mmap
import statistics
import sys
import time

from bench.contestants import bcc_command, bound_bpftrace
from bench.processes import PROGRAMS, finish, read_line, run, running
from bench.results import Invalid, Row, benchmark, expect

_REPEATS = 21


@benchmark()
def start(settings):
    """from starting Python to the first sample, and to a second Profiler

    Wall time from starting Python until it has filtered and read one fault of its own, and its peak resident
    memory. bpftrace is timed from its start until it has printed one filtered fault of a process that was already
    running. Each side has run once before, so that its files and bytecode are cached. A second Profiler is made,
    started, given one fault, closed and read, in a process that has done so before with another filter: the median
    of 21. The last row is timed inside a fresh Python, from before the import to the end of one labelled block.
    """
    warm = settings.scratch / "warm"
    bcc_argv, bcc_env = bcc_command(settings.scratch, "first_sample")
    for _ in range(1 if warm.exists() else 2):
        ours = run([sys.executable, PROGRAMS / "first_sample.py"], until_first_line=True)
        bcc = run(bcc_argv, env=bcc_env, until_first_line=True)
        bpftrace = _bpftrace_seconds()
    warm.touch()
    expect("pyperfbpf and BCC together", int(ours.output) + int(bcc.output), 2)
    first = "time to the first sample"
    yield Row(first, ours.seconds * 1000, "ms", bcc.seconds * 1000, "BCC", at_most=1 / 10)
    yield Row(first, ours.seconds * 1000, "ms", bpftrace * 1000, "bpftrace", at_most=1)
    yield Row("memory at the first sample", ours.peak_mib, "MiB", bcc.peak_mib, "BCC", at_most=1 / 3)

    later = run([sys.executable, PROGRAMS / "more_profilers.py", _REPEATS]).output.split()
    median = statistics.median(map(float, later))
    yield Row("a second Profiler, started and closed", median * 1000, "ms", at_most=30)

    seconds, has_numpy = run([sys.executable, PROGRAMS / "only_labels.py"]).output.split()
    if has_numpy != "False":
        raise Invalid("pb.label imported numpy")
    yield Row("`import pyperfbpf` and `pb.label`", float(seconds) * 1000, "ms", at_most=20)


def _bpftrace_seconds():
    with running([sys.executable, PROGRAMS / "one_fault.py"]) as subject:
        page = int(read_line(subject))
        condition = f"ctx->addr >= {page} && ctx->addr < {page + mmap.PAGESIZE}"
        script = f'software:page-faults:1 /{condition}/ {{ printf("sample\\n"); exit(); }}'
        with bound_bpftrace(script, subject.pid) as (bpftrace, began):
            finish(subject, "\n")
            if (line := read_line(bpftrace)) != "sample\n":
                raise Invalid(f"bpftrace printed {line!r}")
            return time.perf_counter() - began
