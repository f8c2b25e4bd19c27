"""A Profiler in a process of its own, so that any checkout can supply it: attached.py CHECKOUT PID OPTIONS

It prints `ready`. Then, for each number on stdin, it reads until it has that many samples in all, and prints
how many it has and its CPU time so far. At the end of stdin it prints its statistics.
"""

import json
import sys
import time
from pathlib import Path

checkout, pid, options = Path(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3])
sys.path.insert(0, str(checkout))

import pyperfbpf as pb  # noqa: E402

assert Path(pb.__file__).parent == checkout / "pyperfbpf", pb.__file__
options["params"] = {name: range(*span) for name, span in options.get("params", {}).items()}
with pb.Profiler("page-faults", pb.Process(pid), period=1, **options) as profiler:
    print("ready", flush=True)
    read = 0
    for wanted in map(int, sys.stdin):
        while read < wanted and (batch := profiler.read(timeout=2)):
            read += len(batch["addr"])
        print(read, time.process_time(), flush=True)
print(
    json.dumps(
        {name: getattr(profiler.stats, name) for name in ("seen", "kept", "consumed", "lost", "undecided")}
    )
)
