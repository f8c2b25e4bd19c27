"""Runs the tests marked `kernel` on other kernels.

    ./dev matrix                               every row; then rewrites docs/compatibility.md
    ./dev matrix 6.1 6.12                      some rows
    ./dev matrix 6.1 -- tests/live -k gate     some tests: the rest goes to pytest
    ./dev matrix 6.1 --run -- uname -a         any command, in the guest's copy of the checkout

Kernels are kept in ~/.cache/pyperfbpf/vm. Delete that folder to get Debian's latest.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import ROOT
from tests.vm.harness import page
from tests.vm.harness.cache import SetupError
from tests.vm.harness.qemu import run_guest
from tests.vm.harness.rows import HOST, ROWS

RESULTS = ROOT / ".cache/matrix"
# Named plugins only: looking for others takes seconds under emulation.
PYTEST = ["-m", "pytest", "--disable-plugin-autoload", "-p", "pytest_timeout", "-p", "no:cacheprovider"]
PYTEST += ["-m", "kernel"]


def parse_arguments(argv):
    split = argv.index("--") if "--" in argv else len(argv)
    parser = argparse.ArgumentParser(
        "./dev matrix", epilog=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=" ".join([*ROWS, HOST]))
    parser.add_argument("--jobs", type=int, default=1, help="rows to run at once")
    parser.add_argument("--run", action="store_true", help="what follows -- is a command, not pytest's")
    options = parser.parse_intermixed_args(argv[:split])
    options.rest = argv[split + 1 :]
    for name in set(options.rows) - {*ROWS, HOST}:
        parser.error(f"there is no row {name}; there are {', '.join([*ROWS, HOST])}")
    if options.jobs < 1 or (options.run and not options.rest):
        parser.error("--jobs is at least 1, and --run needs a command after --")
    options.rows = list(dict.fromkeys(options.rows)) or [*ROWS, HOST]
    return options


def pytest_command(arguments):
    # Collecting here leaves the bytecode that a guest would otherwise compile under emulation, and tells
    # which files have kernel tests, so that it imports no others.
    collect = [sys.executable, *PYTEST, "--collect-only", "--ignore-needs", *arguments, "--verbosity=-2"]
    listing = subprocess.run(collect, cwd=ROOT, capture_output=True, text=True)
    named = any((ROOT / argument.split("::")[0]).exists() for argument in arguments if argument)
    if listing.returncode == 0 and not named:
        arguments = [*arguments, *re.findall(r"(?m)^(\S+\.py): \d+$", listing.stdout)]
    subprocess.run([sys.executable, "-m", "compileall", "-q", "pyperfbpf"], cwd=ROOT, capture_output=True)
    return ["python", *PYTEST, "-p", "tests.vm.guest.results", *arguments]


def run_row(name, command, output):
    """The row's exit status, and its results if it got as far as having any."""
    with tempfile.TemporaryDirectory(prefix="pyperfbpf-vm-") as temporary:
        results = Path(temporary, "exchange/results.json")
        if name == HOST:
            results.parent.mkdir()
            environment = os.environ | {"PYPERFBPF_RESULTS": str(results)}
            argv = [sys.executable, *command[1:]] if command[0] == "python" else command
            status = subprocess.call(argv, cwd=ROOT, env=environment, stdout=output, stderr=output)
        else:
            try:
                status = run_guest(ROWS[name], command, Path(temporary), output)
            except SetupError as error:
                output.write(f"matrix: {error}\n".encode())
                status = 1
        return status, json.loads(results.read_text()) if results.exists() else None


def keep_results(path, results, *, whole):
    """A run of some tests brings just their results up to date."""
    if not whole and path.exists():
        results["tests"] = json.loads(path.read_text())["tests"] | results["tests"]
    path.write_text(json.dumps(results))


def update_page():
    """From each row's latest results in this checkout, once every row has some."""
    paths = {name: RESULTS / f"{name}.json" for name in [*ROWS, HOST]}
    if all(path.exists() for path in paths.values()):
        page.write_page({name: json.loads(path.read_text()) for name, path in paths.items()})
        print(f"matrix: wrote {page.PAGE.relative_to(ROOT)}")


def main():
    options = parse_arguments(sys.argv[1:])
    command = options.rest if options.run else pytest_command(options.rest)
    RESULTS.mkdir(parents=True, exist_ok=True)

    def run_and_show(name):
        started = time.monotonic()
        if options.jobs == 1:
            print(f"matrix: {name}", flush=True)
            status, results = run_row(name, command, sys.stdout.buffer)
        else:
            with open(RESULTS / f"{name}.log", "wb", buffering=0) as log:
                status, results = run_row(name, command, log)
            print(f"matrix: {name}\n{Path(log.name).read_text(errors='replace')}", flush=True)
        if results:
            keep_results(RESULTS / f"{name}.json", results, whole=not options.rest)
        return status, time.monotonic() - started

    if options.jobs == 1:
        outcomes = list(map(run_and_show, options.rows))
    else:
        with ThreadPoolExecutor(options.jobs) as pool:
            outcomes = list(pool.map(run_and_show, options.rows))
    for name, (status, seconds) in zip(options.rows, outcomes, strict=True):
        print(f"matrix: {name:<10} {'FAILED' if status else 'passed'} in {seconds:.0f} s")
    if not options.rest:
        update_page()
    return int(any(status for status, _ in outcomes))


if __name__ == "__main__":
    sys.exit(main())
