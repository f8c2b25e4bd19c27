"""The command line, run as users run it."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

from tests.formats.callers import WHERE
from tests.support import ROOT

FAULTS = ["record", "-e", "page-faults", "-c", "1", "--where", WHERE]
PROGRAM = [sys.executable, "-m", "pyperfbpf"]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONIOENCODING": "utf-8"}


def run(*arguments, status=0, prefix=(), **options):
    command = [*prefix, *PROGRAM, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, **options)
    assert "Traceback" not in done.stderr and "internal error" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


def run_json(command, *arguments, **options):
    return json.loads(run(command, "--json", *arguments, **options).stdout.splitlines()[-1])


@contextmanager
def started(*command, **options):
    with subprocess.Popen(list(map(str, command)), env=ENVIRONMENT, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def words(text):
    """Each line with single spaces, whatever the columns' widths."""
    return [" ".join(line.split()) for line in text.splitlines()]
