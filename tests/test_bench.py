"""How the benchmarks sum up their runs and publish them. Nothing here is timed."""

import pytest

from bench import publish
from bench.results import Row, summarise


@pytest.mark.parametrize(
    ("ours", "cells"),
    [
        ([104, 131, 118], ("120 ns", "1.2x", "1.0 to 1.3 in 3", "met in 2 of 3")),
        ([112.4, 113.1, 114.9], ("113 ns", "1.13x", "1.12 to 1.15 in 3", "met")),
        ([3895], ("3,900 ns", "39x", "one run", "not met")),
        ([-3, 2], ("-0.50 ns", "lost in the noise", "2 runs", "met in 1 of 2")),
    ],
)
def test_a_figure_has_its_spread_and_the_digits_that_the_spread_allows(ours, cells):
    [line] = summarise(Row("a sample", each, "ns", 100, "peer", at_most=1.2) for each in ours)
    assert (line[1], line[3], line[4], line[6]) == cells


def test_publishing_replaces_only_the_benchmarks_own_rows(tmp_path, monkeypatch):
    def blocks(*names):
        return "".join(f"prose\n<!-- {name} -->\n<!-- /{name} -->\n" for name in names)

    for name, text in (("PAGE", blocks("results", "machines", "methods")), ("README", blocks("headlines"))):
        monkeypatch.setattr(publish, name, tmp_path / name)
        (tmp_path / name).write_text(text)
    old, new = (summarise([Row("a sample", ns, "ns", 400, "perf record")]) for ns in (300, 200))
    publish.publish("reject", old, "", "one machine")
    publish.publish("other", summarise([Row("a | b", 5, "ms", at_most=9)]), "Its method.", "one machine")
    publish.publish("reject", new, "", "another")
    lines = publish.PAGE.read_text().splitlines()
    assert lines.count("prose") == 3
    assert [line for line in lines if "reject" in line or "other" in line] == [
        "| reject | a sample | 200 ns | perf record: 400 ns | 0.50x | one run |  |  |",
        r"| other | a \| b | 5.0 ms |  | 5.0 ms | one run | <= 9 ms | met |",
        "| another | reject |",
        "| one machine | other |",
        "| other | Its method. |",
    ]
    assert "| 200 ns | perf record: 400 ns |" in publish.README.read_text()
