"""Runs one Profiler after another, each with a filter of its own, and prints the seconds of all but the first."""

import mmap
import sys
import time

import pyperfbpf as pb

for number in range(int(sys.argv[1]) + 1):
    page = mmap.mmap(-1, mmap.PAGESIZE)
    began = time.perf_counter()
    where = f"addr in $page and period < {number + 2}"
    with pb.Profiler(
        "page-faults", period=1, where=where, params={"page": page}, fields=["addr"]
    ) as profiler:
        page[0] = 1
    assert len(profiler.recording()) == 1
    if number:
        print(time.perf_counter() - began)
