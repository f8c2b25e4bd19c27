"""The page, in headless Chromium and Firefox. Each browser starts once for this whole file.

Whatever the page says is selected is turned into a filter, and its figures must then be those of `where` and `top`.
"""

import mmap
import re
import sys
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest

import pyperfbpf as pb
from pyperfbpf.formats.page import facets, rows, tree
from tests.formats import browsers, callers
from tests.formats.callers import SHOWN, WHERE
from tests.release.contents import FILES
from tests.support import ROOT, data, workload

NEAR, SHARED, FAR = 0x2_0000_0000, 0x2_8000_0000, 0x3F_0000_0000
CROWDED = f"addr in {NEAR:#x}..{FAR + 2**30:#x}"
NANOSECONDS = {"ns": 1, "µs": 10**3, "ms": 10**6, "s": 10**9}


def pytest_generate_tests(metafunc):
    """Firefox is slow to drive, so it runs only the tests in which browsers may differ."""
    names = ["chromium", "firefox"] if getattr(metafunc.function, "in_both", False) else ["chromium"]
    metafunc.parametrize("browser", names, indirect=True, scope="module")


def in_both(test):
    test.in_both = True
    return test


@pytest.fixture(scope="module")
def browser(request, tmp_path_factory):
    with getattr(browsers, request.param)(tmp_path_factory.mktemp(request.param)) as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    def show(recording, width=1040, **options):
        recording.save(tmp_path / "page.html", **options)
        browser.resize(width, 700)
        browser.open(tmp_path / "page.html")
        return browser

    yield show
    assert browser.complaints() == []


@pytest.fixture(scope="session")
def crowd():
    for _ in range(
        10
    ):  # a long stall on a busy machine would squeeze the samples into a few bins of the timeline
        rec = callers.record(workload("crowd.c"), where=CROWDED, stacks=True, fields=["addr"])
        if np.diff(rec["time"]).max() < np.ptp(rec["time"]) / 5:
            break
    assert dict(rec.top("symbol")) == {"scan": 380, "parse": 100, "stray": 40}
    return rec


@pytest.fixture(scope="session")
def loads(crowd):
    """The same samples as a memory event would give them, with periods that vary. Some have no latency."""
    chance, store = np.random.default_rng(1), crowd._store
    level = chance.choice([1, 3, 13], store.length).astype(np.uint64)
    latency = level * chance.integers(4, 40, store.length, np.uint64) * (chance.random(store.length) > 0.1)
    period = chance.integers(1, 2**34, store.length, np.uint64)
    arrays = {**store.arrays, "data_src": level << np.uint64(33), "weight": latency, "period": period}
    columns = [*crowd.columns, "data_src", "weight"]
    return pb.Recording(replace(store, arrays=arrays), columns, crowd._history, stats=crowd.stats)


def percent(part, whole):
    return pytest.approx(100 * part / whole, abs=0.00501)


def figure(text):
    return float(text.replace("\N{MINUS SIGN}", "-").replace(",", "").rstrip("%"))


def table(page, selector="#top", name=-2):
    """A table's figures, by the name in each row."""
    return {row[name]: [*map(figure, row[:name])] for row in page.rows(f"{selector} tr:has(td)")}


def widths(page):
    """The total width of the frames of each name, as a share of the graph's."""
    frames = "[...document.querySelectorAll('.frame')]"
    sums, whole = {}, page.box("#flame")["width"]
    for name, width in page.evaluate(f"{frames}.map(e => [e.textContent, e.getBoundingClientRect().width])"):
        sums[name] = sums.get(name, 0) + width / whole
    return sums


def shown_filter(page, start):
    """The filter that means what the page's selection says. A zoom is taken for its last function."""
    conditions = {}
    for what, value in zip(page.texts(".piece b"), page.texts(".piece span"), strict=True):
        if what == "time":
            ends = [
                int(Decimal(n.replace(",", "")) * NANOSECONDS[u])
                for n, u in map(str.split, value.split(" to "))
            ]
            condition = f"time in {start + ends[0]}..{start + ends[1]}"
        elif what == "addresses":
            condition = "addr in {}..{} and pid == {}".format(*re.findall(r"0x\w+|\d+(?=\)$)", value))
        elif what in ("process", "thread"):
            condition = f"{what[0]}id == {value.rpartition('(')[2][:-1]}"
        elif what == "ends in":
            leaf, *others = value.split(" ← ")
            condition = " and ".join(
                [f"ip in symbol('{leaf}')", *(f"stack has symbol('{f}')" for f in others)]
            )
        else:
            condition = {
                "zoom": f"stack has symbol('{value}')",
                "stack has": f"stack has symbol('{value}')",
                "mapping": f"addr in mapping('{value}')",
                "level": f"mem_lvl == {value}",
                "latency": f"weight in {value}",
            }.get(what, f"{what} == '{value}'")
        conditions.setdefault(what, []).append(f"({condition})")
    return " and ".join(f"({' or '.join(same)})" for same in conditions.values())


def agree(page, rec, *pieces, weight="period", start=None):
    """Checks the count, the table and the graph against the selection, which must have just these pieces."""
    assert page.texts(".piece b") == list(pieces)
    part = rec.where(shown_filter(page, start or int(rec["time"].min()))) if pieces else rec
    assert 0 < len(part) < len(rec) or not pieces, "this selection would prove nothing"
    assert page.text("#selected").startswith(
        f"{len(part):,} of {len(rec):,} " if pieces else f"All {len(rec):,} "
    )
    own = {name: total for name, total in part.top("symbol", weight=weight) if total}
    whole, listed, drawn = sum(own.values()), table(page), widths(page)
    assert {name: shares[0] for name, shares in listed.items() if shares[0]} == {
        name: percent(total, whole) for name, total in own.items()
    }
    for name in {"parse", "render", "again", "stray"} & {f.symbol for stack in rec["stack"] for f in stack}:
        total = sum(n for _, n in part.where(f"stack has symbol('{name}')").top("pid", weight=weight))
        assert listed.get(name, [0, 0])[1] == percent(total, whole)
        if (
            name != "again" and not 0 < total / whole < 0.2
        ):  # a recursion has many frames, and narrow ones no name
            assert drawn.get(name, 0) == pytest.approx(total / whole, abs=0.002)
    return part


def search(page, text):
    page.click("#search")
    if page.of("#search", None, "e.value"):
        page.press("Escape")
    page.type(text)
    return page.text("#matched")


def stats(page):
    return dict(zip(page.texts("#stats dt"), page.texts("#stats dd"), strict=True))


def lanes(page):
    return dict(zip(page.texts("#lanes button"), page.texts("#lanes .share"), strict=True))


def task(rec, function, field="tid"):
    """How the page names the thread or process that ran a function."""
    part = rec.where(f"stack has symbol('{function}')")
    name = part["comm"][0]
    return f"{'crowd' if field == 'pid' and name == 'worker' else name} ({part[field][0]})"


@in_both
def test_the_pieces_of_a_selection_combine_and_are_undone_one_by_one(show, crowd):
    page = show(crowd)
    agree(page, crowd)
    page.click("#lanes button", task(crowd, "parse", "pid"))
    assert len(agree(page, crowd, "process")) == 420
    page.click("#facet-tabs button", "thread")
    first, second = task(crowd, "parse"), task(crowd, "render")
    assert lanes(page) == {first: "71.43%", second: "28.57%"}  # two threads with one name
    page.click("#lanes button", second)
    assert len(agree(page, crowd, "process", "thread")) == 120
    page.click(".piece b", "process")
    page.click("#lanes button", task(crowd, "stray"))
    assert len(agree(page, crowd, "thread", "thread")) == 220
    page.click(".frame", "again")
    assert len(agree(page, crowd, "thread", "thread", "zoom")) == 60
    assert search(page, "scan") == "100.00% matched"
    page.press("Escape")
    page.click(".piece span", second)
    agree(page, crowd, "thread", "zoom")

    page.reload()
    agree(page, crowd, "thread", "zoom")
    page.back()
    agree(page, crowd, "thread", "thread", "zoom")
    page.click("#pieces button", "Clear all")
    agree(page, crowd)


def middle_of(rec, part):
    """Where on the timeline the middle half of these samples begins and ends."""
    start, length = int(rec["time"].min()), int(np.ptp(rec["time"]))
    return [((int(time) - start) / length, 0.5) for time in np.quantile(part["time"], [0.25, 0.75])]


@in_both
def test_time(show, crowd):
    page = show(crowd)
    page.drag("#whole", *middle_of(crowd, crowd))
    part = agree(page, crowd, "time")
    scanned = len(part.where("ip in symbol('scan')"))
    assert figure(search(page, "scan").split()[0]) == percent(scanned, len(part))
    page.press("Escape")
    page.drag("#part", (0.001, 0.5), middle_of(part, part)[1])
    assert len(agree(page, crowd, "time")) < len(part)
    page.click(".piece")
    page.drag(
        "#lanes .track", *middle_of(crowd, crowd.where("comm == 'worker'"))
    )  # a lane selects itself too
    agree(page, crowd, "time", "process")


@in_both
def test_search(show, crowd):
    page = show(crowd)
    page.type("/^(PARSE|stray)$/")  # with no click in the box first
    assert page.text("#matched") == "7.69% matched"
    assert "/^parse_/i" in page.text("#search-hint")
    page.type("i")
    assert page.text("#matched") == "65.38% matched"
    assert set(page.texts(".match")) == set(table(page)) == {"parse", "stray"}
    assert search(page, "AGAIN") == search(page, "/again") == "11.54% matched"
    assert page.texts(".match") == ["again"] * 3
    assert search(page, "libc.so") == "100.00% matched"
    assert {row[-1] for row in page.rows("#top tr")} == {"libc.so.6"}
    assert search(page, "(") == "0.00% matched"
    assert search(page, "/(/") == "not a valid regular expression"


@in_both
def test_the_inverted_graph_and_a_functions_callers_callees_and_lines(show, crowd):
    page = show(crowd)
    page.hover(".frame", "parse")
    assert page.texts("#tip div") == ["parse", "crowd", "total 57.69%, 300 events", "self 19.23%, 100 events"]
    page.click("#top td", "crowd")  # anywhere in the first row
    assert page.text("#function-name") == "scan"
    assert table(page, "#callers", -1) == {"parse": [38.46], "render": [23.08], "again": [11.54]}
    page.click("#callers button", "again")
    assert table(page, "#callers", -1) == {"again": [11.54], "main": [11.54]}  # once, though it recurs
    assert table(page, "#callees", -1) == {"again": [11.54], "scan": [11.54]}
    assert list(table(page, "#lines", -1).values()) == [[0, 11.54], [0, 11.54]]
    page.click("#top button", "parse")
    source = (ROOT / "tests/workloads/crowd.c").read_text().splitlines()
    line = {text.split()[-2]: f"crowd.c:{n}" for n, text in enumerate(source, 1) if "/* line:" in text}
    hot = {line["call"]: [0, 38.46], line["most"]: [13.46, 13.46], line["least"]: [5.77, 5.77]}
    assert table(page, "#lines", -1) == hot
    page.click("#function-actions button")
    agree(page, crowd, "stack has")
    page.click(".piece")

    page.click("#graphs button", "Inverted")
    assert page.texts(".frame")[:4] == ["all", "parse", "scan", "stray"]
    assert widths(page)["scan"] == pytest.approx(380 / 520, abs=0.002)
    page.click(".frame", "render")
    assert page.texts(".piece span") == ["scan ← render"]
    assert len(agree(page, crowd, "ends in")) == 120


def test_a_row_brings_its_function_into_view_however_deep_and_narrow(show):
    rec = callers.record(workload("callers.c", "-DDEPTH=100"), stacks=True)
    deep = np.array([len(stack) > 100 for stack in rec["stack"]])
    store = replace(rec._store, arrays={**rec._store.arrays, "period": np.where(deep, 1, 1000).astype("u8")})
    page = show(pb.Recording(store, rec.columns, rec._history, stats=rec.stats))
    page.click("#graphs button", "Inverted")
    assert page.box(".frame", "down") is None
    page.click("#top button", "down")
    page.hover(".picked")
    assert page.texts("#tip div")[0] == "down"

    page = show(callers.record(workload("callers.c", "-DDEPTH=100"), stacks=True, where=WHERE + " and addr >= $a",
                               params={"a": callers.BASE + 400 * mmap.PAGESIZE}))  # fmt: skip
    on_top = "(r => document.elementFromPoint(r.x + 5, r.y + 5) === e)(e.getBoundingClientRect())"
    assert not page.of(".frame", "touch", on_top)
    page.click("#top button", "touch")
    assert page.of(".frame", "touch", on_top)


def cells(page):
    """The colour of each cell of the heat map, by row and column."""
    read = """(copy => (copy.drawImage(e, 0, 0), [...copy.getImageData(0, 0, e.width, e.height).data]))(
        new OffscreenCanvas(e.width, e.height).getContext("2d"))"""
    return np.reshape(page.of("#cells", None, read), page.of("#cells", None, "[e.height, e.width, 4]"))


@in_both
def test_the_heat_map(show, crowd):
    page = show(crowd)
    parent, child = task(crowd, "parse", "pid"), task(crowd, "stray", "pid")
    assert page.text("#heat-note").startswith(f"{parent}; up to {8 * mmap.PAGESIZE // 1024} KiB a row")
    assert page.texts("#mappings button") == ["memfd:canvas", "[anon]"]
    assert {hex(NEAR), hex(SHARED)} <= set(page.texts("#addresses span"))
    assert len(page.texts("#heat-ticks span")) >= 3
    assert "a cell" in page.text("#heat-key")
    filled = cells(page)[..., 3] > 0
    assert len(filled) == 120 // 8 + 300 // 8 + 1
    assert (np.diff(filled[15:].argmax(axis=1)) <= 0).all()  # addresses rise with time

    page.drag("#heat", (0.001, 0.6), (0.999, 0.9))
    part = agree(page, crowd, "time", "addresses")
    assert len(cells(page)) == len(part) // 4  # it has zoomed, from eight pages a row to four
    page.drag("#heat", (0.001, 0.999), middle_of(crowd, part)[1])
    assert len(agree(page, crowd, "time", "addresses")) < len(part)
    page.click("#pieces button", "Clear all")

    page.choose("#heat-process", child)
    assert page.texts("#mappings button") == ["[anon]", "[anon]"]
    page.click("#mappings button")
    assert dict(agree(page, crowd, "addresses").top("symbol")) == {"stray": 40}
    page.click(".piece")
    page.click("#facet-tabs button", "mapping")
    page.click("#lanes button", "memfd:canvas")
    assert page.text("#selected").startswith("120 of 520")


@in_both
def test_hot_cells_stand_out_from_a_light_page_and_from_a_dark_one(show, loads):
    page = show(loads)
    schemes = ["dark", "light"] if isinstance(page, browsers.Chromium) else ["dark"]
    for scheme in schemes:
        if len(schemes) > 1:
            page.prefer(scheme)
            page.settle()
        background = page.of("#heat-section", None, "getComputedStyle(e).backgroundColor")
        scale = page.of("#heat-key i", None, "getComputedStyle(e).backgroundImage")
        paper, *shades = np.array(re.findall(r"rgb\((\d+), (\d+), (\d+)\)", background + scale), int)
        assert (paper.mean() < 64) == (scheme == "dark")
        assert (np.diff([abs((shade - paper) @ [0.21, 0.72, 0.07]) for shade in shades]) > 0).all()
        assert (abs(cells(page)[..., :3] - shades[-1]).max(axis=2) <= 1).any()  # the key is the map's


def check_latencies(page, rec):
    expected = {}
    for name in ("l1", "l2", "l3", "lfb", "ram"):
        if len(latency := rec.where(f"mem_lvl == {name}")["weight"]):
            mean = pytest.approx(latency.mean(), abs=0.051)
            expected[name] = [len(latency), mean, percent(latency.sum(), rec["weight"].sum())]
    assert {row[0]: [*map(figure, row[1:4])] for row in page.rows("#latency tr")} == expected


@in_both
def test_latency(show, loads):
    page = show(loads)
    agree(page, loads)
    check_latencies(page, loads)
    assert page.text("#latency-note") == f"no latency was measured for {loads['weight'].mask.sum()} samples"
    page.click("#latency-actions button")
    agree(page, loads, weight="weight")
    page.click("#facet-tabs button", "latency")
    page.click("#lanes button", "64..128")
    check_latencies(page, agree(page, loads, "latency", weight="weight"))
    page.click("#latency button", "ram")
    page.choose("#weight", "samples")
    agree(page, loads, "latency", "level", weight=None)


def test_latency_that_hardware_measured(show):
    rec = pb.load(data("pebs_weight_struct.perf.data"))
    check_latencies(show(rec), rec)


@in_both
def test_the_keyboard_reaches_everything(show, crowd):
    page = show(crowd)

    def tab_to(selector):
        for _ in range(30):
            page.press("Tab")
            if page.evaluate(f"document.activeElement.matches({selector!r})"):
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to("#whole")
    page.press("End", shift=True)
    page.press("ArrowLeft", shift=True)  # all but the last bin, which has the last sample
    page.press("Enter")
    agree(page, crowd, "time")
    page.back()
    tab_to("#lanes button")
    page.press("ArrowDown", "Enter")
    assert len(agree(page, crowd, "process")) == 100
    page.press("Enter")  # the focus has stayed on that lane
    agree(page, crowd)

    tab_to("#flame")
    for _ in range(10):
        page.press("ArrowDown")
        if page.texts("#tip div")[0] == "parse":
            break
    page.press("ArrowRight", "Enter")
    assert len(agree(page, crowd, "zoom")) == 120
    page.press("Escape")
    tab_to("#top button")
    page.press("ArrowDown", "Enter")
    assert page.text("#function-name") == "parse"
    tab_to("#heat")
    page.press("End", "ArrowDown", "ArrowDown", shift=True)
    assert page.texts("#tip div")[:2] == ["24 events", "memfd:canvas"]
    page.press("Enter")
    assert len(agree(page, crowd, "time", "addresses")) == 24


@in_both
def test_a_finger_in_a_narrow_window(show, loads):
    page = show(loads, width=390)
    page.choose("#weight", "samples")
    page.click(".frame", "parse", by="touch")
    assert page.texts("#tip div")[2] == "total 57.69%, 300 samples"
    tip = page.box("#tip")
    assert 0 <= tip["left"] < tip["right"] <= 390
    agree(page, loads, weight=None)
    page.click(".frame", "parse", by="touch")
    agree(page, loads, "zoom", weight=None)
    page.drag(
        "#whole", (0.999, 0.5), middle_of(loads, loads.where("stack has symbol('parse')"))[0], by="touch"
    )
    agree(page, loads, "time", "zoom", weight=None)
    assert page.of("html", None, "e.scrollWidth <= e.clientWidth")
    assert page.box(".frame")["height"] >= 24
    assert page.box("#top .name")["width"] > 180 and page.box("#heat")["width"] > 150


def test_stats_read_as_plain_words(show, plain, counted_stacks, nothing):
    page = show(plain)
    assert [page.text("#title"), page.text("#where")] == ["page-faults", WHERE]
    others = {"dropped by the filter": f"{plain.stats.filtered:,}", "lost for lack of room": "0"}
    assert stats(page) == {"taken": f"{plain.stats.seen:,}", "kept, and shown here": "440", **others}

    page = show(plain.where(f"addr == {callers.BASE}"))
    assert page.text("#subtitle").startswith("1 sample ·") and page.text("#selected") == "1 sample"

    page = show(counted_stacks)
    assert page.text("#subtitle").startswith("440 counted samples ·")
    assert stats(page)["counted in the kernel, and shown here"] == "440"
    assert "kept, and shown here" not in stats(page)
    assert widths(page)["left"] == pytest.approx(300 / 440, abs=0.002)

    assert show(nothing).text("#flame-empty") == "No samples were kept."


@in_both
def test_labels(show):
    memory = mmap.mmap(-1, 60 * mmap.PAGESIZE)

    def parse(pages):
        for page in pages:
            memory[page * mmap.PAGESIZE] = 1

    options = {"where": "addr in $m", "params": {"m": memory}, "fields": ["label.route"], "stacks": "python"}
    with pb.Profiler("page-faults", period=1, **options) as profiler:
        for route, pages in (("/cart", range(30)), ("<b>&by.x=#", range(30, 50))):
            with pb.label(route=route):
                parse(pages)
        (lambda: parse(range(50, 60)))()
    rec = profiler.recording()
    page = show(rec)
    assert lanes(page) == {"/cart": "50.00%", "<b>&by.x=#": "33.33%", "[missing]": "16.67%"}
    page.click("#lanes button", "<b>&by.x=#")
    assert page.text("#selected").startswith("20 of 60 ")
    page.reload()
    assert page.text("#selected").startswith(f"{len(rec.where(shown_filter(page, 0)))} of 60 ")
    assert "test_labels.<locals>.<lambda>" not in widths(page)
    page.click("#lanes button", "[missing]")
    assert widths(page)["test_labels.<locals>.<lambda>"] == pytest.approx(10 / 30, abs=0.002)


def test_columns_of_the_users_are_weights_and_lanes(show, crowd):
    rows = np.arange(len(crowd))
    rec = crowd.with_columns(cost=rows**2, request=[f"r{row % 100}" for row in rows])
    page = show(rec, weight="cost")
    agree(page, rec, weight="cost")
    page.click("#facet-tabs button", "request")
    assert page.text("#lanes-note") == "24 of 100"
    page.click("#lane-finder")
    page.type("r20")
    page.click("#lanes button")
    assert len(agree(page, rec, "request", weight="cost")) == 5
    page.choose("#weight", "events")
    agree(page, rec, "request")


def test_joined_runs_keep_their_own_processes_and_mappings(show, crowd):
    rec = pb.concat([crowd, other := pb.load(FILES / "events.data")])
    page = show(rec)
    page.choose("#event", "page-faults")
    assert page.texts("#mappings button") == ["memfd:canvas", "[anon]"]
    host = f" on {crowd['host'][0]}" * (crowd["host"][0] != other["host"][0])
    assert list(lanes(page)) == [task(crowd, name, "pid") + host for name in ("parse", "stray")]


def test_the_keys_of_counts_are_frames_and_lanes(show, counted_keys):
    page = show(counted_keys)
    assert widths(page)["addr / 4096 % 4 = 0x3"] == pytest.approx(1 / 4, abs=0.002)
    page.click("#lanes button", "0x3")
    assert page.text("#selected") == "110 of 440 samples · 25.00%"


def test_each_event_has_its_own_stats_and_the_gate_is_named(show):
    events = [
        pb.Event("page-faults", name="all", where=WHERE),
        pb.Event("minor-faults", name="none", where="addr == 1"),
    ]
    job, gate = pb.Command([workload("callers.c")]), pb.Gate.inside("right")
    rec = pb.record(events, job, period=1, gate=gate, fields=["addr"])
    gate.close()
    page = show(rec.where(f"addr < {callers.BASE + 390 * mmap.PAGESIZE}"))
    for name, kept, where in (("all", 90, WHERE), ("none", 0, "addr == 1")):
        page.choose("#event", name)
        assert page.text("#account-title") == f"What became of the samples of {name}"
        assert page.text("#gate") == "Gate.inside('right')" and page.text("#where").startswith(where)
        own = rec.of(name).stats
        assert stats(page) == {
            "taken": f"{own.seen:,}",
            "kept, and shown here": str(kept),
            "dropped by the filter": str(own.seen - own.gated - kept),
            "dropped at the closed gate": f"{own.gated:,}",
            "lost for lack of room": "0",
        }


@in_both
def test_states(show):
    job = pb.Command([workload("crowd.c")])
    rec = pb.record("wall-clock", job, frequency=5000, stacks=True, fields=["state"])
    page = show(rec)
    page.click("#facet-tabs button", "state")
    totals = dict(rec.top("state"))
    assert {"running", "sleep"} <= totals.keys()
    shares = {state: percent(total, sum(totals.values())) for state, total in totals.items()}
    assert {state: figure(share) for state, share in lanes(page).items()} == shares
    page.click("#lanes button", "sleep")
    part = rec.where(shown_filter(page, 0))
    assert re.match(rf"{len(part):,} of {len(rec):,} samples · [\d.]+ m?s · ", page.text("#selected"))
    waited = sum(total for _, total in part.where("stack has symbol('render')").top("pid"))
    assert figure(search(page, "/^render$/").split()[0]) == percent(waited, totals["sleep"])


def test_each_event_of_perfs_has_a_graph_of_its_own(show):
    rec = pb.load(FILES / "events.data")
    page = show(rec)
    assert "unknown" in page.texts("#stats dd")
    for name, samples in rec.top("event", weight=None):
        page.choose("#event", name)
        assert page.text("#title") == name and name in page.text("#account-title")
        assert page.text("#selected").startswith(f"All {samples} samples")


def test_python_native_and_kernel_frames_differ_in_colour(show, tmp_path):
    script = tmp_path / "job.py"
    script.write_text("def fill():\n    return open('/dev/zero', 'rb', 0).read(1 << 23)\nfill()\n")
    job = pb.Command([sys.executable, "-IS", script])
    page = show(pb.record("page-faults", job, period=1, stacks="mixed", where="stack has python('fill')"))
    assert page.texts("#flame-key .swatch") == ["Python", "native", "kernel"]
    for name, strongest in (("Py_BytesMain", 0), ("fill", 1), ("vfs_read", 2)):
        colour = page.of(".frame", name, "getComputedStyle(e).backgroundColor")
        assert np.argmax([*map(int, re.findall(r"\d+", colour))]) == strongest
    page.click(".frame", "fill")
    assert table(page, "#lines", -1)["job.py:2"][1] == 100


def test_the_differential_graph(show, crowd):
    old, new = crowd.where("comm == 'worker'"), crowd.where("not stack has symbol('render')")
    page = show(new.diff(old))
    before, after = ({name: 100 * n / len(rec) for name, n in rec.top("symbol")} for rec in (old, new))
    listed = table(page)
    assert list(listed)[:3] == ["scan", "stray", "parse"]
    for name, share in after.items():
        was = before.get(name, 0)
        assert listed[name][:3] == pytest.approx([share - was, was, share], abs=0.0051)
    assert widths(page)["render"] == pytest.approx(120 / 420 / 2, abs=0.002)  # it is gone, and still shows
    for name, strongest in (("stray", 0), ("render", 2)):
        colour = page.of(".frame", name, "getComputedStyle(e).backgroundColor")
        assert np.argmax([*map(int, re.findall(r"\d+", colour))]) == strongest
    assert re.match(r"shrank, \N{MINUS SIGN}28.57 points grew, \+28.57 points", page.text("#flame-key"))
    page.click(".frame", "parse")
    page.hover(".frame", "scan")
    assert page.texts("#tip div")[2:] == [
        "old 47.62%, 200 events",
        "new 50.00%, 200 events",
        "change +2.38 points",
    ]


def test_the_table_shows_more_on_request(show):
    page = show(
        pb.record("page-faults", pb.Command([sys.executable, "-IS", "-c", ""]), period=1, stacks=True)
    )
    assert len(page.rows("#top tr")) == 30
    page.click("#top-head button", "Total")
    page.click("#top-more")
    totals = [figure(row[1]) for row in page.rows("#top tr")]
    assert len(totals) > 30 and totals == sorted(totals, reverse=True)


@in_both
def test_hostile_text_stays_text(show, hostile):
    page = show(hostile)
    assert set(SHOWN.values()) | {r"x \x1b[2J\xfe;"} <= set(page.texts(".frame"))
    page.hover(".frame", SHOWN["left"])
    assert page.texts("#tip div")[0] == SHOWN["left"]
    page.click(".frame", SHOWN["left"])
    page.reload()
    assert page.text(".piece span") == page.text("#function-name") == SHOWN["left"]
    assert page.text("#where").endswith("# </script> $style")
    assert page.evaluate("[document.images.length, document.title]") == [0, "page-faults · pyperfbpf"]
    assert page.texts("#heat-section") == []


def test_a_link_that_does_not_fit_the_page_selects_only_what_it_shows(show, crowd, tmp_path):
    page = show(crowd)
    page.open(
        tmp_path / "page.html", "#time=9-1&zoom=none.such&by.colour=red&addresses=%3Cb%3E&weight=x&event=y"
    )
    agree(page, crowd)
    page.open(tmp_path / "page.html", "#by.thread=gone")
    assert page.text("#flame-empty") == "No samples are in this selection."


def test_past_its_limits_the_page_says_what_it_gave_up(show, crowd, monkeypatch):
    monkeypatch.setattr(rows, "MOST_ROWS", 150)
    monkeypatch.setattr(facets, "MOST_VALUES", 2)
    page = show(crowd)
    assert "to keep this page small, time is in steps of" in page.text("#timeline-note")
    assert "this page keeps addresses to" in page.text("#heat-note")
    page.drag("#whole", *middle_of(crowd, crowd))
    page.drag("#heat", (0.001, 0.001), (0.999, 0.7))
    agree(page, crowd, "time", "addresses")  # coarser, and still exact
    page.click("#pieces button", "Clear all")
    page.click("#facet-tabs button", "thread")
    assert lanes(page)["[others]"] == "19.23%"

    monkeypatch.setattr(tree, "MOST_NODES", 12)
    page = show(crowd)
    assert "too many frames" in page.text("#flame-note")
    assert "[frames left out]" in page.texts(".frame")
    assert table(page)["stray"][0] == 7.69
    assert search(page, "again").startswith("at least ")


def test_it_works_in_a_frame_without_an_address_as_in_a_notebook(browser, plain, tmp_path):
    frame = plain._repr_html_().replace('sandbox="allow-scripts"', "")  # which would keep this test out too
    (tmp_path / "book.html").write_text(
        f'<!doctype html><meta charset="utf-8"><p id="loading" hidden></p>{frame}'
    )
    browser.resize(1040, 700)
    browser.open(tmp_path / "book.html")
    inside = "frames[0].document"
    browser.evaluate(
        f"new Promise(function w(done) {{ {inside}.querySelector('.frame') ? done() : setTimeout(w, 5, done) }})"
    )
    browser.evaluate(f"[...{inside}.querySelectorAll('#graphs button')][1].click()")
    assert browser.evaluate(f"{inside}.querySelectorAll('.frame')[1].textContent") == "touch"
    assert browser.complaints() == []
