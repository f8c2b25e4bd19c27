"""Cuts a filter's text into tokens."""

from __future__ import annotations

import re
from typing import NamedTuple

from pyperfbpf.fields.table import find_field
from pyperfbpf.filters.source import MAX_TEXT, Fault, Span, quoted


class Token(NamedTuple):
    """A word, number, string or operator, and its place in the text."""

    kind: str  # number, name, param, string, end; or the operator or keyword itself
    text: str  # a name in lower case; a string without its quotes; a param without its $
    span: Span


_TOKEN = re.compile(
    r"""(?P<blank>   [\s\ufeff]+ | \#[^\r\n]* )
      | (?P<number>  [0-9]\w* (?: \.[0-9]\w* | [ ](?i:[KMG]iB|[nu\u00b5\u03bcm]?s)\b )? )
      | (?P<name>    [^\W\d]\w* (?: \.[^\W\d]\w* )* )
      | (?P<param>   \$\w+ )
      | (?P<string>  '[^'\r\n]*' | "[^"\r\n]*" )
      | (?P<mistake> [=!]== | =[<>] | <> | \*\* | // | \.\.[.=] )
      | (?P<operator> [=!<>]= | << | >> | && | \|\| | \.\. | [-+*/%&|^!<>(){},] )""",
    re.VERBOSE,
)
_NUMBER = re.compile(r"(0x(?:_?[0-9a-f])+|0b(?:_?[01])+|[0-9](?:_?[0-9])*) ?([kmg]ib)?")
_DURATION = re.compile(r"([0-9](?:_?[0-9]){0,19}(?:\.[0-9]{1,20})?) ?([nu\u00b5\u03bcm]?)s")
_NANOSECONDS = {"n": 1, "m": 10**6, "": 10**9} | dict.fromkeys("u\u00b5\u03bc", 10**3)
_PATH = re.compile(r"(?:(?!&&|\|\|)[^\s,'\"$(#])(?:(?!&&|\|\|)[^\s,])*")
_WORD = re.compile(r"([\w.]+)(?![\w./@:-])")
_OPENING = re.compile(r"\s*\(")
_UNITS = {None: 0, "kib": 10, "mib": 20, "gib": 30}
_KEYWORDS = frozenset({"and", "or", "not", "in", "has"})
_SYNONYMS = {"&&": "and", "||": "or", "!": "not"}

_CURES = {
    "=": "Write `==` to compare.",
    "===": "Write `==`.",
    "!==": "Write `!=`.",
    "<>": "Write `!=`.",
    "\u2260": "Write `!=`.",
    "=>": "Write `>=`.",
    "\u2265": "Write `>=`.",
    "=<": "Write `<=`.",
    "\u2264": "Write `<=`.",
    "**": "For a power of two, write `1 << n`.",
    "//": "`/` divides and rounds down, and `#` starts a comment.",
    "~": "To invert bits, write `x ^ -1`; to negate a condition, `not`.",
    ";": "Join conditions with `and` or a comma.",
    "$": "A parameter is written `$name`.",
    "\\": "A filter goes on over any number of lines without one.",
    "\0": "If the filter comes from a file in UTF-16, save it as UTF-8.",
    **dict.fromkeys(("...", "..=", ":"), "A range is written `A..B`, and excludes B."),
    **dict.fromkeys("[]", "A set is written `{1, 2, 8..16}`."),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "It is a typographic dash: write a plain `-`."),
    **dict.fromkeys("\u2018\u2019\u201a\u201c\u201d\u201e", "It is a curly quote: write a straight ' or \"."),
    **dict.fromkeys("`\u00b4", "Write a string between straight quotes, ' or \"."),
}


def tokenize(text: str) -> list[Token]:
    if len(text) > MAX_TEXT:
        raise Fault(
            Span(MAX_TEXT, MAX_TEXT + 1),
            f"the filter has {len(text):,} characters, and the limit is {MAX_TEXT:,} (512 KiB)",
            "Pass a large set as a $parameter.",
        )
    tokens: list[Token] = []
    at = 0
    while at < len(text):
        match = _TOKEN.match(text, at)
        if match and match.lastgroup == "blank":
            at = match.end()
            continue
        tokens.append(_cgroup_path(text, at, tokens) or _token(match, text, at))
        at = tokens[-1].span.end
    end = tokens[-1].span.end if tokens else 0
    return [*tokens, Token("end", "", Span(end, end))]


def bare_names(text: str) -> set[str]:
    """Returns the names in a filter that are not those of functions. The checker reports any mistake later."""
    names = (m for m in _TOKEN.finditer(text[:MAX_TEXT]) if m.lastgroup == "name")
    return {name[0].lower() for name in names if not _OPENING.match(text, name.end())}


def number_of(token: Token) -> int:
    if duration := _DURATION.fullmatch(token.text.lower()):
        whole, _, fraction = duration[1].partition(".")
        nanoseconds, rest = divmod(int(whole + fraction) * _NANOSECONDS[duration[2]], 10 ** len(fraction))
        if rest or nanoseconds >> 64:
            raise Fault(token.span, f"{quoted(token.text)} is not a whole number of nanoseconds in 64 bits")
        return int(nanoseconds)
    match = _NUMBER.fullmatch(token.text.lower())
    if not match:
        cure = "Numbers are whole, and written like 4096, 0x1000, 0b101, 1_000, 4KiB, 2MiB, 500us, 5ms or 2s."
        raise Fault(token.span, f"{quoted(token.text)} is not a number", cure)
    digits = match[1].replace("_", "")
    base = {"0x": 16, "0b": 2}.get(digits[:2], 10)
    digits = digits[0 if base == 10 else 2 :].lstrip("0") or "0"
    if len(digits) > 64 or (value := int(digits, base) << _UNITS[match[2]]) >> 64:
        raise Fault(token.span, f"{quoted(token.text)} does not fit in 64 bits")
    return value


def _token(match: re.Match[str] | None, text: str, at: int) -> Token:
    if match is None and text[at] in "'\"":
        raise Fault(Span(at, at + 1), "this string is never closed", f"End it with a straight {text[at]}.")
    if match is None or match.lastgroup == "mistake":
        found = match[0] if match else text[at]
        raise Fault(Span(at, at + len(found)), f"unexpected {quoted(found)}", _CURES.get(found, ""))
    kind, found, span = str(match.lastgroup), match[0], Span(at, match.end())
    if kind == "operator":
        return Token(_SYNONYMS.get(found, found), found, span)
    if kind == "name":
        found = found.lower()
        return Token(found if found in _KEYWORDS else kind, found, span)
    return Token(kind, found[1:-1] if kind == "string" else found.removeprefix("$"), span)


def _cgroup_path(text: str, at: int, before: list[Token]) -> Token | None:
    """As in perf, what follows `cgroup ==` is a path without quotes, unless it can be an id."""
    if len(before) < 2 or before[-2][:2] != ("name", "cgroup") or before[-1].kind not in ("==", "!="):
        return None
    match, word = _PATH.match(text, at), _WORD.match(text, at)
    if not match or text[at] in _CURES:
        return None
    if word and (_may_be_an_id(word[1]) or text.startswith("(", word.end())):
        return None
    path = match[0]
    unopened = path.count(")") - path.count("(")
    path = path[: max(len(path.rstrip(")")), len(path) - unopened)]
    return Token("string", path, Span(at, at + len(path))) if path else None


def _may_be_an_id(word: str) -> bool:
    """Says whether the word after `cgroup ==` is a number, or a field wide enough to hold a cgroup's id.

    `user` and `kernel` are too narrow, so there they are paths, as they are to perf.
    """
    field = find_field(word)
    return field.dtype == "uint64" if field else _NUMBER.fullmatch(word.lower()) is not None
