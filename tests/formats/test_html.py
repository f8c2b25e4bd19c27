"""The page, in headless Chromium."""

import pytest

import pyperfbpf as pb
from pyperfbpf.formats import html
from tests.formats.callers import BASE, SHOWN, WHERE
from tests.formats.consumers import chromium
from tests.release.contents import FILES


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as tab:
        yield tab


@pytest.fixture
def show(tab, tmp_path):
    def show(recording):
        recording.save(tmp_path / "page.html")
        tab.open(tmp_path / "page.html")
        return tab

    yield show
    assert not tab.seen("Runtime.exceptionThrown", "Log.entryAdded")
    assert len(tab.seen("Network.requestWillBeSent")) == 1, "the page needs nothing but itself"


def share(page, name):
    return page.box(".frame", name)["width"] / page.box("#flame")["width"]


def search(page, text):
    page.press("Escape")
    page.point("#search", click=True)
    page.call("Input.insertText", text=text)
    return page.texts("#matched")[0]


def test_shows_the_filter_the_stats_and_the_top_functions(show, plain):
    page = show(plain)
    assert page.texts("#title") + page.texts("#where") == ["page-faults", WHERE]
    stats = dict(zip(page.texts("#stats dt"), page.texts("#stats dd"), strict=True))
    assert (stats["kept"], stats["lost"], stats["filtered"]) == ("440", "0", f"{plain.stats.filtered:,}")
    rows = [row.split("\t") for row in page.texts("#top tr")]
    assert rows[0] == ["100.00%", "100.00%", "touch", "callers"]
    assert ["0.00%", "9.09%", "down", "callers"] in rows  # once, though it recurs


def test_zoom(show, plain):
    page = show(plain)
    assert share(page, "right") == pytest.approx(100 / 440, abs=0.002)
    page.point(".frame", "right", click=True)
    assert share(page, "right") == share(page, "touch") == share(page, "main") == 1
    assert page.box(".frame", "left") is None
    page.point("#reset", click=True)
    assert share(page, "left") == pytest.approx(300 / 440, abs=0.002)


def test_search(show, plain):
    page = show(plain)
    assert search(page, "DOWN") == "9.09% matched"
    assert page.texts(".match") == ["down"] * 3
    assert len(page.texts("#top tr")) == 1
    assert search(page, "/^(left|right)$/") == "90.91% matched"
    assert search(page, "(") == "0.00% matched"
    assert "Invalid regular expression" in search(page, "/(/")
    page.press("Escape")
    assert page.texts(".match") == []
    page.point("#top td", "left", click=True)
    assert page.texts(".match") + page.texts("#matched") == ["left", "68.18% matched"]


def test_hover(show, plain):
    page = show(plain)
    page.point(".frame", "left")
    assert page.texts("#tip div") == ["left", "callers", "total 68.18%, 300 events", "self 0.00%, 0 events"]


def test_heat_map(show, plain):
    page = show(plain)
    assert page.evaluate("profile.heat.counts.map(row => row.reduce((a, b) => a + b))") == [8] * 55
    assert page.texts("#addresses div")[0] == hex(BASE)
    pixels = page.evaluate("[...$('heat').getContext('2d').getImageData(0, 0, 160, 55).data]")
    corners = [(0, 54), (159, 0), (0, 0), (159, 54)]  # the addresses rise with time
    assert [pixels[4 * (160 * y + x) + 3] for x, y in corners] == [255, 255, 0, 0]
    page.point("#heat")
    assert "KiB from 0x2000" in page.texts("#tip")[0]


def test_hostile_text_stays_text(show, hostile):
    page = show(hostile)
    assert set(SHOWN.values()) | {r"x \x1b[2J\xfe;"} <= set(page.texts(".frame"))
    page.point(".frame", SHOWN["left"])
    assert page.texts("#tip div")[0] == SHOWN["left"]
    assert page.texts("#where")[0].endswith("# </script> $style")
    assert page.evaluate("[document.images.length, document.title]") == [0, "page-faults · pyperfbpf"]
    assert page.box("#heat-section")["height"] == 0


def test_counts(show, counted_stacks, counted_keys):
    assert share(show(counted_stacks), "left") == pytest.approx(300 / 440, abs=0.002)
    assert share(show(counted_keys), "addr / 4096 % 4 = 0x3") == pytest.approx(1 / 4, abs=0.002)


def test_no_samples(show, nothing):
    assert show(nothing).texts("#flame") == ["No samples were kept."]


def test_a_graph_with_too_many_frames_says_what_it_left_out(show, plain, monkeypatch):
    monkeypatch.setattr(html, "MOST_NODES", len(plain["stack"][0]) + 4)
    page = show(plain)
    assert "40 events or less are left out" in page.texts("#flame-note")[0]
    assert page.box(".frame", "down") is None
    assert "0.00%\t9.09%\tdown\tcallers" in page.texts("#top tr")


def test_each_event_has_a_graph_of_its_own(show):
    page = show(pb.load(FILES / "events.data"))
    assert page.texts("#event option") == ["page-faults/period=1,call-graph=fp/u", "minor-faults/period=2/u"]
    assert page.evaluate("data.profiles.reduce((sum, p) => sum + p.samples, 0)") == 12
    assert "unknown" in page.texts("#stats dd")
    page.evaluate("$('event').selectedIndex = 1; $('event').dispatchEvent(new Event('change'))")
    assert page.texts("#title") == ["minor-faults/period=2/u"]
