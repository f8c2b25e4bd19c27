"""Prints each speed and memory goal beside what this machine measures. Run it as root, on a quiet machine."""

import argparse
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

import pyperfbpf as pb
from bench import files, overhead, reader
from bench.results import Invalid, Settings, table

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(overhead.reject, overhead.plain, overhead.stacks, overhead.regions),
        *(overhead.gate, overhead.count, overhead.watch),
        *(reader.drain, reader.start, reader.memory, reader.flood, reader.maps, reader.enter),
        *(files.load, files.fold),
    )
}


def main():
    arguments = _arguments()
    rows, failures = [], 0
    for name in arguments.names or BENCHMARKS:
        print(f"{name}: {BENCHMARKS[name].__doc__}", file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix="pyperfbpf-bench-") as scratch:
            try:
                for row in BENCHMARKS[name](Settings(arguments.rounds, arguments.scale, Path(scratch))):
                    rows.append((name, *row.cells()))
            except (Invalid, pb.Error, OSError) as error:
                print(f"{name} failed: {error}", file=sys.stderr)
                rows.append((name, BENCHMARKS[name].__doc__, "", "", "", "", "failed"))
                failures += 1
    print(f"{_machine()}; {arguments.rounds} rounds, scale {arguments.scale:g}.\n\n{table(rows)}")
    return 1 if failures else 0


def _arguments():
    listing = "\n".join(f"  {name:9} {benchmark.__doc__}" for name, benchmark in BENCHMARKS.items())
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog=f"benchmarks:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="benchmarks to run (default: all)")
    parser.add_argument("--rounds", type=int, default=800, help="turns that each contestant takes (800)")
    parser.add_argument("--scale", type=float, default=1, help="of the files' and runs' sizes (1)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(BENCHMARKS)}")
    if arguments.rounds < 1 or not arguments.scale > 0:
        parser.error("--rounds and --scale must be above 0")
    return arguments


def _machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = model[1] if model else platform.machine()
    return f"{cpu}, {os.cpu_count()} CPUs, Linux {platform.release()}, Python {platform.python_version()}"


if __name__ == "__main__":
    sys.exit(main())
