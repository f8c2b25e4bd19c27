"""Our side of the file benchmarks, in a process of its own so that its memory can be measured.

on_file.py where FILE EXPRESSION | fold FILE OUTPUT; prints the number of samples and the seconds taken.
"""

import sys
import time

from pyperfbpf import load

job, path, argument = sys.argv[1:]
began = time.perf_counter()
samples = load(path)
if job == "where":
    samples = samples.where(argument)
else:
    samples.save(argument)
print(len(samples), time.perf_counter() - began)
