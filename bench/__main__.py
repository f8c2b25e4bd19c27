"""Measures each speed and memory goal, and writes the results into docs/performance.md.

Run it as root, on a quiet machine. With any option, it only prints the results.
"""

import argparse
import importlib
import os
import pkgutil
import platform
import re
import sys
import tempfile
import time
from pathlib import Path

import bench
import pyperfbpf as pb
from bench.publish import HEADINGS, PAGE, markdown, publish
from bench.results import BENCHMARKS, Invalid, Settings, summarise

ROUNDS = 60


def main():
    found = [module.name for module in pkgutil.iter_modules(bench.__path__) if module.name != "__main__"]
    for name in ["overhead", "reader", *found]:  # the quick ones, and those in the README, come first
        importlib.import_module(f"bench.{name}")
    arguments = _arguments()
    publishing = not (arguments.runs or arguments.rounds or arguments.scale or arguments.beside)
    table, failed = [], False
    try:
        for name in arguments.names:
            print(f"{name}: {BENCHMARKS[name].title}", end=" ", file=sys.stderr, flush=True)
            began = time.monotonic()
            try:
                lines = summarise(_run(BENCHMARKS[name], arguments))
            except (Invalid, pb.Error, OSError) as error:
                print(f"failed: {error}", file=sys.stderr)
                table.append((name, BENCHMARKS[name].title, "", "", "", "", "", "failed"))
                failed = True
                continue
            print(f"({time.monotonic() - began:.0f} s)", file=sys.stderr)
            table += [(name, *line) for line in lines]
            if publishing:  # at once, so that an interrupted run keeps what it has finished
                publish(name, lines, BENCHMARKS[name].method, _machine())
    except KeyboardInterrupt:
        failed = True
    print(f"\n{_machine()}\n\n{markdown(HEADINGS, table)}")
    if publishing:
        print(f"The benchmarks that finished are in {PAGE}.", file=sys.stderr)
    return int(failed)


def _run(benchmark, arguments):
    with tempfile.TemporaryDirectory(prefix="pyperfbpf-bench-") as scratch:
        settings = Settings(arguments.rounds or ROUNDS, arguments.scale or 1, Path(scratch), arguments.beside)
        return [row for _ in range(arguments.runs or benchmark.runs) for row in benchmark.measure(settings)]


def _arguments():
    listing = "\n".join(f"  {name:9} {benchmark.title}" for name, benchmark in BENCHMARKS.items())
    comparable = [name for name, benchmark in BENCHMARKS.items() if benchmark.beside]
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog=f"benchmarks:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="benchmarks to run (default: all)")
    parser.add_argument("--runs", type=int, help="of each benchmark (5, and fewer of the long ones)")
    parser.add_argument("--rounds", type=int, help=f"turns that each contestant takes in a run ({ROUNDS})")
    parser.add_argument("--scale", type=float, help="of the files' and runs' sizes (1)")
    parser.add_argument(
        "--beside",
        type=lambda path: Path(path).resolve(),
        metavar="CHECKOUT",
        help=f"measure another built checkout in turns with this one; for {', '.join(comparable)}",
    )
    arguments = parser.parse_args()
    choices = comparable if arguments.beside else list(BENCHMARKS)
    if unknown := [name for name in arguments.names if name not in choices]:
        kind = " that works with --beside" if arguments.beside else ""
        parser.error(f"there is no benchmark {unknown[0]}{kind}; choose from {', '.join(choices)}")
    if any(size is not None and not size > 0 for size in (arguments.runs, arguments.rounds, arguments.scale)):
        parser.error("--runs, --rounds and --scale must be above 0")
    if arguments.beside and not any(arguments.beside.glob("pyperfbpf/_native*.so")):
        parser.error(f"{arguments.beside} is not a built checkout: run ./dev demo in it first")
    arguments.names = arguments.names or choices
    return arguments


def _machine():
    processor = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", processor)
    cpus = f"{model[1] if model else platform.machine()}, {os.cpu_count()} CPUs"
    cpus += " in a virtual machine" if re.search(r"\bhypervisor\b", processor) else ""
    return f"{cpus}, Linux {platform.release()}, Python {platform.python_version()}"


if __name__ == "__main__":
    sys.exit(main())
