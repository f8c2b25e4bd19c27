"""What examples/continuous costs the application that it profiles."""

import random
import signal
import statistics
import sys
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

from bench.processes import finish, read_line, running
from bench.results import Invalid, Row, benchmark
from tests.shop import client, receiver, shop

_WINDOW = 10
_REQUESTS_A_TURN = 20


@benchmark(runs=3)
def continuous(settings):
    """the continuous profiler of `examples/`, at 99 Hz

    An aiohttp application serves one client with requests that compute. First it and a bare copy take turns of 20
    requests, for one window, and the median turn gives the time that it loses. Then it is kept busy for a whole
    window of 10 s, and the CPU time of all its other threads is added, or that of py-spy. Ours includes the labels,
    the export and the upload; py-spy's leaves out writing its profile, and it sees idle threads too, as ours does.
    """
    seconds = settings.scale * _WINDOW
    with shop("-") as bare, receiver() as (url, bodies):
        with shop(url, seconds) as app:
            ours = _cost(bare, app, nullcontext(app), seconds)
        if len(bodies) < 2:
            raise Invalid("the profiles did not arrive")
        with shop("-") as app:
            theirs = _cost(bare, app, _py_spy(app, settings.scratch / "spy.folded"), seconds)
    yield Row("the example's share of a busy core", ours, "%", at_most=1)
    yield Row("the same, beside py-spy", ours, "%", theirs, "py-spy record -r 99 --idle", at_most=1)


@benchmark(runs=3)
def windows(settings):
    """the memory of that profiler over 600 windows

    The application's resident memory, as the median over windows 51 to 60 and over windows 591 to 600. The windows
    last 50 ms. During each it computes, waits in a thread, and runs a child process.
    """
    count, sizes = max(settings.scaled(600), 20), []
    with receiver() as (url, bodies), shop(url, 0.05) as app, client(app) as get:
        while len(sizes) < count:
            for path in ("/search/a", "/cart", "/invoice"):
                get(path)
            deadline = time.monotonic() + 60
            while len(bodies) <= len(sizes):
                if time.monotonic() > deadline:
                    raise Invalid("the profiles stopped coming")
                time.sleep(0.005)
            status = Path(f"/proc/{app.pid}/status").read_text()
            sizes += [int(status.partition("VmRSS:")[2].split()[0]) / 1024] * (len(bodies) - len(sizes))
    early, late = (statistics.median(sizes[max(end - 10, 0) : end]) for end in (count // 10, count))
    yield Row(f"its memory after {count} windows", late, "MiB", early, f"after {count // 10}", at_most=1.05)


def _cost(bare, app, tool, seconds):
    """The cost in percent. `tool` gives the process in which the profiler runs."""
    with client(bare) as get_bare, client(app) as get, tool as process:
        losses, end = [], time.monotonic() + 1.1 * seconds
        while time.monotonic() < end:
            times = {each: _turn(each) for each in random.sample([get_bare, get], 2)}
            losses.append(times[get] / times[get_bare] - 1)
        before, end = _cpu_times(app, process), time.monotonic() + seconds
        while time.monotonic() < end:
            _turn(get)
        work, own = (now - then for now, then in zip(_cpu_times(app, process), before, strict=True))
    return 100 * (statistics.median(losses) + own / work)


def _turn(get):
    start = time.perf_counter()
    for _ in range(_REQUESTS_A_TURN):
        get("/search/a")
    return time.perf_counter() - start


def _cpu_times(app, process):
    """The seconds that the application's main thread has run, and those of the rest of the profiler's process."""
    work = int(Path(f"/proc/{app.pid}/task/{app.pid}/schedstat").read_text().split()[0]) / 1e9
    whole = time.clock_gettime(~process.pid << 3 | 2)  # the clock that clock_getcpuclockid() would give
    return work, whole - work if process is app else whole


@contextmanager
def _py_spy(app, output):
    flags = ["-r", 99, "--idle", "-f", "raw", "-o", output, "-p", app.pid]
    with running([Path(sys.executable).with_name("py-spy"), "record", *flags]) as process:
        read_line(process)
        yield process
        process.send_signal(signal.SIGINT)
        finish(process)
    if "rank" not in output.read_text():
        raise Invalid("py-spy did not see the work")
