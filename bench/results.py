"""What a benchmark is given, and what it reports."""

from dataclasses import dataclass
from pathlib import Path


class Invalid(Exception):
    """A contestant failed or did not do the job, so its time means nothing."""


@dataclass(frozen=True)
class Settings:
    rounds: int
    scale: float  # of the sizes that the goals name
    scratch: Path

    def scaled(self, size):
        return round(size * self.scale)


@dataclass(frozen=True)
class Row:
    what: str
    ours: float
    unit: str
    other: float | None = None  # with none, the goal is on `ours` itself
    against: str = ""
    at_most: float | None = None  # ours / other
    at_least: float | None = None
    times_less: float | None = None  # other / ours

    def cells(self):
        if self.ours <= 0 or (self.other is not None and self.other <= 0):
            value = float("nan")  # noise outweighed the cost, and NaN meets no goal
        elif self.other is None:
            value = self.ours
        else:
            value = self.other / self.ours if self.times_less else self.ours / self.other
        least = self.times_less or self.at_least
        met = value >= least if least else value <= self.at_most
        suffix = f" {self.unit}" if self.other is None else "x less" if self.times_less else "x"
        goal = f">= {least:.3g}" if least else f"<= {self.at_most:.3g}"
        other = "" if self.other is None else f"{self.against}: {_figure(self.other)} {self.unit}"
        ours = f"{_figure(self.ours)} {self.unit}"
        return self.what, ours, other, _figure(value) + suffix, goal + suffix, "met" if met else "not met"


def expect(what, got, wanted, slack=0):
    """`slack` is for the faults that a process takes outside its rounds."""
    if not wanted <= got <= wanted + slack:
        raise Invalid(f"{what} gave {got:,} samples or entries, not {wanted:,}")


def table(rows):
    """Markdown, so that it can go into the docs as it is."""
    lines = [("benchmark", "what", "pyperfbpf", "against", "measured", "goal", ""), *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _figure(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
