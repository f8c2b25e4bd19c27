"""Runs the tests marked `kernel` on other kernels.

    ./dev matrix                               every row; then rewrites docs/compatibility.md
    ./dev matrix --resume                      only the tests that failed, are new, or have not run yet
    ./dev matrix 6.1 6.12                      some rows
    ./dev matrix 6.1 -- tests/live -k gate     some tests: the rest goes to pytest
    ./dev matrix 6.1 --run -- uname -a         any command, in the guest's copy of the checkout

Each row's results, and its output if several run at once, are kept in .cache/matrix.
Kernels are kept in ~/.cache/pyperfbpf/vm. Delete that folder to get Debian's latest.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import ROOT
from tests.vm.harness import ledger, page
from tests.vm.harness.cache import SetupError
from tests.vm.harness.qemu import interrupted, run_guest
from tests.vm.harness.rows import HOST, ROWS

# Named plugins only: looking for others takes seconds under emulation.
PYTEST = ["-m", "pytest", "--disable-plugin-autoload", "-p", "pytest_timeout", "-p", "no:cacheprovider"]
PYTEST += ["-m", "kernel"]
NO_TESTS = 5  # pytest's exit status when it has nothing to run


def parse_arguments(argv):
    split = argv.index("--") if "--" in argv else len(argv)
    parser = argparse.ArgumentParser(
        "./dev matrix", epilog=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=" ".join([*ROWS, HOST]))
    parser.add_argument(
        "--jobs",
        type=int,
        default=len(os.sched_getaffinity(0)),
        help="rows to run at once (one for each CPU)",
    )
    parser.add_argument("--resume", action="store_true", help="leave out the tests that have passed")
    parser.add_argument("--run", action="store_true", help="what follows -- is a command, not pytest's")
    options = parser.parse_intermixed_args(argv[:split])
    options.rest = argv[split + 1 :]
    for name in set(options.rows) - {*ROWS, HOST}:
        parser.error(f"there is no row {name}; there are {', '.join([*ROWS, HOST])}")
    if options.jobs < 1 or (options.run and not options.rest):
        parser.error("--jobs is at least 1, and --run needs a command after --")
    options.rows = list(dict.fromkeys(options.rows)) or sorted([*ROWS, HOST], key=_shortness)
    options.jobs = min(options.jobs, len(options.rows))
    return options


def _shortness(name):
    """Long rows start first, so that no CPU idles for long at the end."""
    return name == "5.10", name == HOST, not name.endswith("arm64")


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


def run_row(name, command, output, options):
    """Gives the row's exit status. The ledger gets its results, however far it came."""
    with tempfile.TemporaryDirectory(prefix="pyperfbpf-vm-") as temporary:
        results = Path(temporary, "exchange/results.json")
        results.parent.mkdir()
        results.touch()
        results.with_name("done.json").write_text(json.dumps(ledger.passed(name) if options.resume else {}))
        try:
            if name == HOST:
                environment = os.environ | {"PYPERFBPF_RESULTS": str(results)}
                argv = [sys.executable, *command[1:]] if command[0] == "python" else command
                status = subprocess.call(argv, cwd=ROOT, env=environment, stdout=output, stderr=output)
            else:
                status = run_guest(ROWS[name], command, Path(temporary), output)
        except SetupError as error:
            output.write(f"matrix: {error}\n".encode())
            status = 1
        ledger.add(name, results.read_text(), whole=not options.rest)
        if results.with_name("warned").exists():  # any of the tests that passed may have made the kernel warn
            ledger.forget(name)
    nothing_left = options.resume and status == NO_TESTS and ledger.passed(name)
    return 0 if nothing_left else status


def run_and_show(name, command, options):
    """Runs one row, and gives whether it passed and a line that says how it went."""
    if interrupted.is_set():
        return False, f"matrix: {name:<10} did not start"
    started = time.monotonic()
    if options.jobs == 1:
        print(f"matrix: {name}", flush=True)
        status = run_row(name, command, sys.stdout.buffer, options)
    else:
        with open(ledger.FOLDER / f"{name}.log", "wb", buffering=0) as log:
            status = run_row(name, command, log, options)
        print(f"matrix: {name}\n{Path(log.name).read_text(errors='replace')}", flush=True)
    outcome = "passed" if not status else "was interrupted" if interrupted.is_set() else "FAILED"
    return not status, f"matrix: {name:<10} {outcome} in {time.monotonic() - started:.0f} s"


def update_page():
    """From each row's latest results in this checkout, once all of them are complete."""
    if lacking := [name for name in [*ROWS, HOST] if not ledger.is_complete(name)]:
        print(
            f"matrix: {page.PAGE.name} is not rewritten until `./dev matrix --resume {' '.join(lacking)}` has run"
        )
    else:
        page.write_page({name: ledger.read(name) for name in [*ROWS, HOST]})
        print(f"matrix: wrote {page.PAGE.relative_to(ROOT)}")


def main():
    options = parse_arguments(sys.argv[1:])
    command = options.rest if options.run else pytest_command(options.rest)
    ledger.FOLDER.mkdir(parents=True, exist_ok=True)
    if not (options.rest or options.resume):  # or a row that never starts would pass for done
        for name in options.rows:
            ledger.forget(name)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: interrupted.set())
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = list(pool.map(lambda name: run_and_show(name, command, options), options.rows))
    print(*(line for _, line in outcomes), sep="\n")
    if not options.rest:
        update_page()
    return int(not all(passed for passed, _ in outcomes))


if __name__ == "__main__":
    sys.exit(main())
