"""Our side of the start-up benchmark: filters one page fault of its own and prints how many arrived."""

import mmap

import pyperfbpf as pb

memory = mmap.mmap(-1, mmap.PAGESIZE)
with pb.Profiler(
    "page-faults", period=1, where="addr in $page", params={"page": memory}, fields=["addr"]
) as p:
    memory[0] = 1
    print(len(next(iter(p))), flush=True)
