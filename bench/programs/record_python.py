"""record_python.py PID STACKS FILE: samples at 999 Hz until stdin ends, and writes folded stacks, as py-spy can."""

import sys

import pyperfbpf as pb

pid, stacks, file = sys.argv[1:]
with pb.Profiler("cpu-clock", pb.Process(int(pid)), frequency=999, stacks=stacks) as profiler:
    print("ready", flush=True)
    sys.stdin.read()
profiler.recording().save(file)
