"""Writes results into docs/performance.md, and the headlines among them into the README."""

import re

from tests.support import ROOT

PAGE, README = ROOT / "docs/performance.md", ROOT / "README.md"
HEADINGS = ("benchmark", "what", "pyperfbpf", "against", "median", "range over runs", "goal", "")

#: What the README calls a line of the results, by its benchmark and the start of its column "against".
_HEADLINES = {
    ("reject", "perf record"): "added to each fault, 1 in 128 kept",
    ("stacks", "perf record"): "the same, with frame-pointer stacks 40 deep",
    ("stacks", "BCC"): "the same; hand-written BCC is as cheap",
    ("start", "BCC:"): "from starting Python to the first sample",
}


def markdown(headings, lines):
    return "".join(f"| {' | '.join(line)} |\n" for line in (headings, ["---"] * len(headings), *lines))


def publish(name, lines, method, machine):
    """Replaces what the page says of one benchmark, and leaves the others as they are."""
    text = PAGE.read_text()
    results = _replaced(_read(text, "results"), name, [(name, *line) for line in lines])
    text = _written(text, "results", HEADINGS, results)
    methods = _replaced(_read(text, "methods"), name, [(name, method)] if method else [])
    text = _written(text, "methods", ("benchmark", "what is measured"), methods)

    machines = {each: on for on, names in _read(text, "machines") for each in names.split(", ")}
    measured_on = {}
    for each, on in (machines | {name: machine}).items():
        measured_on.setdefault(on, []).append(each)
    grouped = [(on, ", ".join(names)) for on, names in measured_on.items()]
    PAGE.write_text(_written(text, "machines", ("measured on", "benchmarks"), grouped))
    README.write_text(_written(README.read_text(), "headlines", *_headlines(results)))


def _headlines(results):
    lines = []
    for (name, peer), label in _HEADLINES.items():
        found = [line for line in results if line[0] == name and line[3].startswith(peer)]
        lines += [(label, ours, against) for _, _, ours, against, *_ in found[:1]]
    return ("page faults at period 1", "pyperfbpf", "against"), lines


def _replaced(lines, name, new):
    """The new lines stand where the benchmark's old ones did, or else at the end."""
    position = next((index for index, line in enumerate(lines) if line[0] == name), len(lines))
    others = [line for line in lines if line[0] != name]
    return [*others[:position], *new, *others[position:]]


def _block(marker):
    return re.compile(rf"(?s)(<!-- {marker} -->\n)(.*?)(<!-- /{marker} -->)")


def _read(text, marker):
    lines = _block(marker).search(text)[2].splitlines()[2:]
    return [
        [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines
    ]


def _written(text, marker, headings, lines):
    table = markdown(headings, [[cell.replace("|", r"\|") for cell in line] for line in lines])
    return _block(marker).sub(lambda match: match[1] + table + match[3], text)
