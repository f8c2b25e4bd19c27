"""A slow consumer of a flood of samples: flooded.py duration|interrupt|dwarf SECONDS COMMAND...

Prints the seconds from when it should have ended until it had.
"""

import os
import signal
import subprocess
import sys
import threading
import time

import pyperfbpf as pb

how, seconds, argv = sys.argv[1], float(sys.argv[2]), sys.argv[3:]
with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as subject:
    print(10**12, file=subject.stdin, flush=True)
    target = pb.Process(subject.pid)
    try:
        if how == "interrupt":
            with pb.Profiler("page-faults", target, period=1, fields=["addr"], stacks="fp") as profiler:
                due = time.monotonic() + seconds
                threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT)).start()
                for _ in profiler:
                    time.sleep(seconds / 2.5)
        elif how == "duration":
            recording = pb.record("page-faults", target, period=1, fields=["addr"], duration=seconds)
            due = int(recording["time"][0]) / 1e9 + seconds
        else:
            recording = pb.record("cpu-clock", target, stacks="dwarf", duration=seconds)
            due = int(recording["time"][0]) / 1e9 + seconds
    except KeyboardInterrupt:
        pass
    finally:
        ended = time.monotonic()
        subject.kill()
print(ended - due)
