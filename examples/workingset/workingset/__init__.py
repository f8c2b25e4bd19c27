"""How much memory does each process of a command touch?"""

import mmap
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

import pyperfbpf as pb


@dataclass(frozen=True)
class Usage:
    pid: int
    bytes: int  # in the blocks that it faulted on
    faults: int


@dataclass(frozen=True)
class Result:
    processes: list[Usage]
    uncounted: int  # faults that the map had no room for
    stats: pb.Stats
    returncode: int


def measure(argv: list[str], where: str | None = None, block: int = mmap.PAGESIZE) -> Result:
    """Runs a command to its end. `where` is a pyperfbpf filter; `block` is the unit of memory, in bytes."""
    if block < 1 or block & (block - 1):
        raise ValueError(f"a block is a power of two, not {block}")
    image = files("workingset").joinpath("touch.bpf.o").read_bytes()
    with pb.BpfObject(image, constants={"block_size": block}) as bpf:
        run = pb.record("page-faults", pb.Command(argv), period=1, where=where, program=bpf.programs["touch"])
        blocks, faults = bpf.maps["touches"].to_numpy()
        uncounted = bpf.globals["uncounted"].value
    pids, owners, counts = np.unique(blocks["pid"], return_inverse=True, return_counts=True)
    totals = np.bincount(owners, weights=faults)
    processes = [
        Usage(int(pid), int(count) * block, int(total))
        for pid, count, total in zip(pids, counts, totals, strict=True)
    ]
    return Result(processes, uncounted, run.stats, run.returncode)
