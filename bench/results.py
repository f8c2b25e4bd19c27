"""What a benchmark is given, what it reports, and how its runs are summed up."""

import inspect
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

#: Every function that `@benchmark` has marked, by name.
BENCHMARKS = {}


class Invalid(Exception):
    """A contestant failed or did not do the job, so its time means nothing."""


@dataclass(frozen=True)
class Settings:
    """What one run of a benchmark is given."""

    rounds: int
    #: Multiplies the sizes that the goals name.
    scale: float
    #: A folder that all runs of the benchmark share.
    scratch: Path
    #: Another checkout, which takes part as one more contestant.
    beside: Path | None = None

    def scaled(self, size):
        return round(size * self.scale)


@dataclass(frozen=True)
class Benchmark:
    """A function that takes Settings, measures once, and yields Rows."""

    measure: Callable
    runs: int
    #: Whether it can measure another checkout too.
    beside: bool

    @property
    def title(self):
        return inspect.getdoc(self.measure).partition("\n")[0]

    @property
    def method(self):
        return " ".join(inspect.getdoc(self.measure).partition("\n")[2].split())


def benchmark(*, runs=5, beside=False):
    """Marks a function in any module of this folder as a benchmark, under the function's name.

    The docstring's first line is its title. The rest is its method, which goes into docs/performance.md.
    """

    def register(measure):
        BENCHMARKS[measure.__name__] = Benchmark(measure, runs, beside)
        return measure

    return register


@dataclass(frozen=True)
class Row:
    """One run's figure for us, beside another's. It has at most one of the three kinds of goal."""

    what: str
    ours: float
    unit: str
    #: Without another figure, the goal is on `ours` itself.
    other: float | None = None
    against: str = ""
    #: Limits on ours / other.
    at_most: float | None = None
    at_least: float | None = None
    #: The least that other / ours may be.
    times_less: float | None = None

    @property
    def value(self):
        if self.ours <= 0 or (self.other is not None and self.other <= 0):
            return math.nan  # noise outweighed the cost, and NaN meets no goal
        if self.other is None:
            return self.ours
        return self.other / self.ours if self.times_less else self.ours / self.other


def expect(what, got, wanted, slack=0):
    """`slack` is for the faults that a process takes outside its rounds."""
    if not wanted <= got <= wanted + slack:
        raise Invalid(f"{what} gave {got:,} samples or entries, not {wanted:,}")


def summarise(rows):
    """The cells of one line of the table for each thing that was measured, from the rows of all runs."""
    runs = {}
    for row in rows:
        runs.setdefault((row.what, row.against), []).append(row)
    return [_cells(same) for same in runs.values()]


def _cells(runs):
    first, values = runs[0], [row.value for row in runs]
    suffix = f" {first.unit}" if first.other is None else "x less" if first.times_less else "x"
    ours = f"{_median_and_range([row.ours for row in runs])[0]} {first.unit}"
    against = ""
    if first.other is not None:
        against = f"{first.against}: {_median_and_range([row.other for row in runs])[0]} {first.unit}"
    if any(map(math.isnan, values)):
        measured, spread = "lost in the noise", f"{len(runs)} runs"
    else:
        median, low, high = _median_and_range(values)
        measured, spread = median + suffix, f"{low} to {high} in {len(runs)}" if runs[1:] else "one run"

    least = first.times_less or first.at_least
    if not (least or first.at_most):
        return first.what, ours, against, measured, spread, "", ""
    goal = f">= {least:.3g}" if least else f"<= {first.at_most:.3g}"
    met = sum(value >= least if least else value <= first.at_most for value in values)
    verdict = "met" if met == len(runs) else f"met in {met} of {len(runs)}" if met else "not met"
    return first.what, ours, against, measured, spread, goal + suffix, verdict


def _median_and_range(values):
    """The median, the lowest and the highest, as text.

    They have two significant digits, and a third only if the runs agree too closely for two to show it.
    """
    median, low, high = statistics.median(values), min(values), max(values)
    decimals = 1 - math.floor(math.log10(abs(median) or 1))
    if len(values) > 1 and high - low < 2 * 10**-decimals:
        decimals += 1
    return [f"{round(value, decimals):,.{max(decimals, 0)}f}" for value in (median, low, high)]
