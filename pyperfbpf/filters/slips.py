"""Refuses text that is a valid filter, but surely does not mean what its writer meant.

`period < 1,000` would be two conditions, and `cpu in {0-3}` a subtraction. Each would keep the wrong samples
without a word, so each is an error that says what to write instead.
"""

from __future__ import annotations

import re
from itertools import pairwise

from pyperfbpf.filters import syntax
from pyperfbpf.filters.source import Fault, Span, quoted
from pyperfbpf.filters.syntax import Syntax

_THOUSANDS = re.compile(r"\d{3}(?!\w)")
_CONDITIONS = (syntax.Comparison, syntax.Negation, syntax.Logic)


def refuse_slips(root: Syntax, text: str) -> None:
    for node in syntax.walk(root):
        if isinstance(node, syntax.Logic):
            _check_logic(node, text)
        elif isinstance(node, syntax.Set):
            for before, member in pairwise(node.members):
                if text[member.span.start] == "0":  # {1,100} is a fair way to write two members
                    _check_thousands(before, member, text)
            for member in node.members:
                _check_dash(member, text)
        elif isinstance(node, syntax.Comparison) and not any(map(syntax.is_signed, node.operands)):
            for operand in node.operands:
                _check_dash(operand, text)
        elif isinstance(node, syntax.Arithmetic) and node.operators[0].kind == "^":
            base, power = node.operands[:2]
            if _written(base, text) in ("2", "10") and _written(power, text).isdecimal():
                cure = (
                    "For a power of two, write `1 << n`. For exclusive or, write the numbers in hexadecimal."
                )
                raise Fault(node.operators[0].span, "`^` is exclusive or, not a power", cure)


def refuse_list(root: Syntax) -> None:
    """As one value, `pid, tid` would be the truth of `pid and tid`."""
    is_list = isinstance(root, syntax.Logic) and root.operators[0].kind == ","
    if (
        isinstance(root, syntax.Logic)
        and is_list
        and not all(isinstance(o, _CONDITIONS) for o in root.operands)
    ):
        cure = "Give several keys or fields as a list of strings. To join conditions, write `and`."
        raise Fault(root.operators[0].span, "this is a list, where one value should be", cure)


def _check_logic(node: syntax.Logic, text: str) -> None:
    for operator, (before, after) in zip(node.operators, pairwise(node.operands), strict=True):
        _check_thousands(before, after, text)
        last, first = _end(before, -1), _end(after, 0)
        if not isinstance(first, syntax.Number) or not isinstance(last, syntax.Comparison | syntax.Number):
            continue
        # Programs that put filters together use 1 for "keep everything". `--where` joins on a new line.
        is_neutral = first.value == 1 and (operator.kind == "and" or text[operator.span.start - 1] == "\n")
        if not is_neutral:
            number = _written(first, text)
            problem = f"{quoted(number)} stands alone, so it is always {'true' if first.value else 'false'}"
            cure = "To compare with several numbers, write a set, as in `x in {1, 2, 8..16}`."
            raise Fault(first.span, problem, cure)


def _end(node: Syntax, index: int) -> Syntax:
    """Returns the first or the last of the conditions that a node is made of."""
    while isinstance(node, syntax.Logic | syntax.Negation | syntax.Minus):
        node = node.operands[index] if isinstance(node, syntax.Logic) else node.operand
    return node


def _check_thousands(before: Syntax, after: Syntax, text: str) -> None:
    comma = before.span.end
    if re.fullmatch(r"\d,", text[comma - 1 : comma + 1]) and _THOUSANDS.match(text, comma + 1):
        cure = "Write 1000 or 1_000. If two things are meant, put a space after the comma."
        raise Fault(Span(comma, after.span.start), "a comma cannot separate thousands", cure)


def _check_dash(node: Syntax, text: str) -> None:
    if isinstance(node, syntax.Arithmetic) and [operator.kind for operator in node.operators] == ["-"]:
        low, high = node.operands
        if isinstance(low, syntax.Number) and isinstance(high, syntax.Number) and low.value <= high.value:
            stop = hex(high.value + 1) if _written(high, text).startswith("0x") else high.value + 1
            cure = f"A range is written `x in {_written(low, text)}..{stop}`, and excludes its end."
            raise Fault(node.span, f"{quoted(_written(node, text))} is a subtraction, not a range", cure)


def _written(node: Syntax, text: str) -> str:
    return text[node.span.start : node.span.end]
