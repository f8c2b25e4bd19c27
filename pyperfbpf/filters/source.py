"""Places in a filter's text, the limits on it, and errors that point at their place."""

from __future__ import annotations

from typing import NamedTuple

from pyperfbpf.errors import FilterError, printable

MAX_TEXT = 512 * 1024  # characters
MAX_NESTING = 32  # of brackets, `not` and `-`
MAX_TERMS = 2000  # comparisons and operations, once constants are folded
MAX_DEPTH = 100  # operations that feed each other, as in a + b + c
MAX_MEMBERS = 1_000_000  # values and ranges, in all sets together

_CONTEXT = 40  # characters shown on each side of a place, and of a name


class Span(NamedTuple):
    """A range of characters in a filter's text."""

    start: int
    end: int


class Fault(Exception):
    """A mistake in a filter, and its place.

    The code that finds mistakes does not have the text. Whoever does calls `in_text` to make the FilterError.
    """

    def __init__(self, span: Span, problem: str, cure: str = "") -> None:
        self.span, self.problem, self.cure = span, problem, cure.strip()

    @classmethod
    def saying(cls, span: Span, sentences: str) -> Fault:
        """Makes a Fault from another layer's message, whose first line or sentence is the problem."""
        problem, _, cure = sentences.partition("\n" if "\n" in sentences else ". ")
        return cls(span, problem.removesuffix("."), cure)

    def in_text(self, text: str) -> FilterError:
        start, end = self.span
        line_start = text.rfind("\n", 0, start) + 1
        before = text[line_start:start]
        rest = text[start : start + 2 * _CONTEXT + 1].partition("\n")[0].rstrip()
        before = _shown("..." + before[-_CONTEXT:] if len(before) > _CONTEXT + 3 else before)
        marks = "^" * max(1, len(_shown(rest[: min(end - start, 2 * _CONTEXT)])))
        rest = _shown(rest[: 2 * _CONTEXT] + "..." if len(rest) > 2 * _CONTEXT else rest)
        line = text.count("\n", 0, start) + 1
        problem = f"line {line}: {self.problem}" if "\n" in text.rstrip() else self.problem
        lines = [problem, f"  {before}{rest}", f"  {' ' * len(before)}{marks}", self.cure]
        return FilterError("\n".join(lines).rstrip(), start)


def quoted(text: str) -> str:
    return f"`{printable(shortened(text))}`"


def shortened(text: str) -> str:
    return text if len(text) <= _CONTEXT else text[:_CONTEXT] + "..."


def _shown(text: str) -> str:
    return printable(text.replace("\t", " ").replace("\ufeff", ""))
