"""Lists of expressions, written with commas."""

from __future__ import annotations

import re
from collections.abc import Iterable

from pyperfbpf.errors import UsageError


def split_name(text: str) -> tuple[str | None, str]:
    """Splits `size = arg0` into a column's name and its expression. Most texts have no name."""
    named = re.fullmatch(r"([^=!<>'\"]*)=(?![=<>])(.*)", text, re.DOTALL)
    return (named[1].strip(), named[2].strip()) if named else (None, text)


def split_list(texts: Iterable[str]) -> list[str]:
    """The items of `A,B` lists. A comma inside brackets or quotes belongs to its expression."""
    items: list[str] = []
    for text in texts:
        depth = start = 0
        for mark in re.finditer(r"""'[^']*'|"[^"]*"|[(){},]""", text):
            depth += {"(": 1, "{": 1, ")": -1, "}": -1}.get(mark[0], 0)
            if mark[0] == "," and not depth:
                items.append(text[start : mark.start()])
                start = mark.end()
        items.append(text[start:])
    for item in items:
        if len(items) > 1 and item.strip().isdecimal():
            raise UsageError(
                f"`{item.strip()[:40]}` is a number alone in a list. A comma separates the list's items, "
                "so write 1000 or 1_000, not 1,000."
            )
    return [item.strip() for item in items if item.strip()]
