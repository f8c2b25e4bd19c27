"""`python -m tests.soak [SECONDS]`: thread and process churn at the highest rate, with filter swaps."""

import itertools
import os
import subprocess
import sys
import time

import pyperfbpf as pb
from tests.faults import BASE, assert_balanced
from tests.support import workload

FILTERS = [
    f"addr >= {BASE} and addr >> 12 & 3 != 3",
    "addr >> 12 & 1 == 0 and (user or ip in mapping('libc*'))",
]
REPORTS = 10


def resident_mib():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def soak(seconds):
    """Gives the peak MiB and descriptors of each tenth of the run, and the Stats."""
    churn = [workload("churn.c"), "8", "20", "forever", "forks"]
    options = {"period": 1, "where": FILTERS[0], "fields": ["addr"], "stacks": True}
    filters, usage, received = itertools.cycle(FILTERS), [], 0
    with subprocess.Popen(churn, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pb.Profiler("page-faults", pb.Process(process.pid), **options) as profiler:
            for _ in range(REPORTS):
                deadline, peak = time.monotonic() + seconds / REPORTS, 0
                while time.monotonic() < deadline:
                    profiler.set_filter(next(filters))
                    batch = profiler.read()
                    assert not (batch["addr"] >> 12 & 3 == 3).any()
                    received, peak = received + len(batch), max(peak, resident_mib())
                usage.append((round(peak), len(os.listdir("/proc/self/fd"))))
    stats = profiler.stats
    assert_balanced(stats)
    assert received + len(profiler.recording()) == stats.delivered > 0
    return usage, stats


if __name__ == "__main__":
    usage, stats = soak(float(sys.argv[1]) if sys.argv[1:] else 600)
    print(stats, *(f"{mib} MiB, {descriptors} descriptors" for mib, descriptors in usage), sep="\n")
    early, late = usage[1 : REPORTS // 2], usage[REPORTS // 2 :]
    assert max(late)[0] <= 1.1 * max(early)[0], "memory grew"
    assert max(count for _, count in late) <= max(count for _, count in early) + 2, "descriptors grew"
