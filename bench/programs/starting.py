"""starting.py PID yes|no: starts a Profiler with or without stacks, and prints the seconds and the bytes of BPF."""

import json
import re
import sys
import time
from contextlib import suppress
from pathlib import Path

import pyperfbpf as pb

began = time.perf_counter()
with pb.Profiler("cpu-clock", pb.Process(int(sys.argv[1])), stacks=sys.argv[2] == "yes"):
    seconds, sizes = time.perf_counter() - began, {}
    for path in Path("/proc/self/fdinfo").iterdir():
        with suppress(FileNotFoundError):
            info = dict(re.findall(r"(\w+):\s+(\d+)", path.read_text()))
            sizes[info.get("map_id"), info.get("prog_id")] = int(info.get("memlock", 0))
print(json.dumps([seconds, sum(sizes.values())]))
