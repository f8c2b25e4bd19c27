import argparse
import dataclasses
import json
import mmap
import sys

import pyperfbpf as pb
from workingset import measure


def main() -> int:
    parser = argparse.ArgumentParser("workingset", description="Count the memory that a command touches.")
    parser.add_argument("--where", help="count only the faults that pass this filter")
    parser.add_argument("--block", type=int, default=mmap.PAGESIZE, help="the unit of memory, in bytes")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    try:
        result = measure(options.command, options.where, options.block)
    except (pb.Error, ValueError) as error:
        sys.exit(f"workingset: {error}")

    if options.json:
        print(json.dumps(dataclasses.asdict(result)))
    else:
        print(f"{'pid':>8} {'KiB':>12} {'faults':>10}")
        for usage in result.processes:
            print(f"{usage.pid:>8} {usage.bytes // 1024:>12,} {usage.faults:>10,}")
        if result.uncounted:
            print(f"{result.uncounted:,} faults found the map full: try a larger --block", file=sys.stderr)
    return result.returncode


if __name__ == "__main__":
    sys.exit(main())
