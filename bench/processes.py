"""Building and running the programs that the benchmarks need."""

import os
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from bench.results import Invalid
from pyperfbpf.build import compile_bpf
from tests.support import ROOT, workload

PROGRAMS = Path(__file__).parent / "programs"


class Finished(NamedTuple):
    output: str
    seconds: float
    peak_mib: float


def native(name, *flags):
    return workload(PROGRAMS / name, *flags)


def bpf_object(name, scratch):
    output = scratch / Path(name).with_suffix(".o")
    if not output.exists():
        compile_bpf(PROGRAMS / name, output)
    return output


@contextmanager
def running(command, *, env=None, **options):
    """A process with pipes for stdin and stdout. If the block fails, what it said on stderr is added."""
    command = list(map(str, command))
    # An installed package has its bytecode, so ours may be cached too.
    env = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": ""} | (env or {})
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE} | options
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, env=env, stderr=log, text=True, **options) as process,
    ):
        try:
            yield process
        except Invalid as error:
            log.seek(0)
            if said := log.read()[-2000:].strip():
                raise Invalid(f"{error}\n{Path(command[0]).name} said: {said}") from None
            raise
        finally:
            process.kill()


def read_line(process):
    line = process.stdout.readline()
    if not line:
        raise Invalid(f"{Path(process.args[0]).name} ended early, with status {process.wait()}")
    return line


def await_ready(process):
    while read_line(process).strip() != "ready":
        pass


def finish(process, text=None):
    """Ends the process's stdin, waits for it, and returns the rest of its stdout."""
    process.stdin.write(text or "")
    process.stdin.close()
    output = process.stdout.read() if process.stdout else ""
    if process.wait():
        raise Invalid(f"{' '.join(process.args)} ended with status {process.returncode}")
    return output


def run(command, *, text=None, until_first_line=False, **options):
    """GNU time reports the peak: Linux would start a child of ours at this process's own."""
    with tempfile.NamedTemporaryFile("r") as peak:
        began = time.perf_counter()
        with running(["time", "-f", "%M", "-o", peak.name, *command], **options) as process:
            output = read_line(process) if until_first_line else finish(process, text)
            seconds = time.perf_counter() - began
            if until_first_line:
                process.stdout.read()
                process.wait()
        return Finished(output, seconds, int(peak.read().split()[-1]) / 1024)
