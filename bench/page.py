"""The HTML page of a large recording, in a browser."""

import statistics
import tempfile
from functools import cache
from pathlib import Path

import pyperfbpf as pb
from bench.processes import native
from bench.results import Invalid, Row, benchmark, expect
from tests.formats import browsers

_REPEATS = 3
_PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
_STOPWATCH = f"""addEventListener("pointerup", () => {{
    const start = performance.now();
    window.took = {_PAINTED}.then(end => end - start);
}}, true)"""

#: Each starts from a page with nothing selected. It differs from turn to turn, since the page remembers answers.
_SELECTIONS = {
    "a range of time": lambda page, turn: page.drag("#whole", (0.03 * turn, 0.5), (0.95, 0.5)),
    "a thread": lambda page, turn: page.click(f".lane:nth-child({turn + 1}) button"),
    "a rectangle of the heat map": lambda page, turn: page.drag("#heat", (0.05, 0.03 * turn), (0.95, 0.95)),
    "a frame": lambda page, turn: page.click(f".frame:nth-child({turn + 2})"),
}


@benchmark(runs=3)
def page(settings):
    """the page of 1 M samples with 20,000 stacks

    Four threads take 1 M page faults at random among 65,536 addresses, under 20,000 stacks of 40 frames whose
    last 30 are random. The page is opened from a file, in headless browsers without a GPU. Opening lasts from
    the start of navigation to the first frame drawn after the graph is there. A selection lasts from releasing
    the mouse to the next frame drawn. Each kind of selection is made three times, and the row has the median of
    the slowest kind: a range of time, a thread, a rectangle of the heat map, or a frame.
    """
    samples = settings.scaled(1_000_000)
    path = _save(settings.scratch, samples, settings.scaled(20_000))
    yield Row("its size", path.stat().st_size / 1e6, "MB", at_most=10)
    for name, start in (("Chromium", browsers.chromium), ("Firefox", browsers.firefox)):
        with start(Path(tempfile.mkdtemp(dir=settings.scratch))) as browser:
            browser.resize(1400, 1000)
            browser.open(path)
            yield Row(f"opening it in {name}", browser.evaluate(_PAINTED) / 1000, "s", at_most=2)
            if not browser.text("#selected").startswith(f"All {samples:,} samples"):
                raise Invalid(f"the page has {browser.text('#selected')}")
            browser.evaluate(_STOPWATCH)
            slowest = max(
                statistics.median(_select(browser, kind, turn) for turn in range(_REPEATS))
                for kind in _SELECTIONS
            )
            yield Row(f"a selection in {name}", slowest, "ms", at_most=100)


@cache
def _save(scratch, samples, stacks):
    job = pb.Command([native("scattered.c"), str(samples), str(stacks)])
    options = {"where": "addr in 0x200000000..0x400000000", "fields": ["addr"], "buffer_size": 64 << 20}
    recording = pb.record("page-faults", job, period=1, stacks="fp", **options)
    expect("the recording", len(recording), samples)
    expect("the distinct stacks", len(recording.top("stack")), stacks)
    recording.save(scratch / "page.html")
    return scratch / "page.html"


def _select(browser, kind, turn):
    _SELECTIONS[kind](browser, turn)
    milliseconds = browser.evaluate("window.took")
    if not browser.texts(".piece"):
        raise Invalid(f"the page did not select {kind}")
    browser.back()
    browser.settle()
    return milliseconds
