"""perf's event syntax, taken apart without looking at the machine."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass

from pyperfbpf.errors import EventError, printable
from pyperfbpf.perf.generic import generic_attr

MAX_LENGTH = 1024

Terms = tuple[tuple[str, str | None], ...]  # (name, value), with None for a bare name

_MODIFIERS = re.compile(r"[ukhpPGHSDIWebR]*")
_NUMBER = re.compile(r"0[xX][0-9a-fA-F]+|[0-9]+")
_TERM = re.compile(r"\s*([\w.@-]+)\s*(?:=\s*('[^']*'|[^\s,']+)\s*)?(?:,(?!\s*$)|$)")
_NAMED = re.compile(r"(?P<name>[\w.-]+)\s*(?:/(?P<terms>[^/]*)/\s*:?|:|$)\s*(?P<modifiers>\w*)")
_BREAKPOINT = re.compile(
    r"(?i:mem):(?P<address>\w+)(?:/(?P<size>[0-9]\w*))?(?::(?P<access>[rwxRWX]+))?"
    r"(?:/(?P<terms>[^/]*)/:?|:|$)(?P<modifiers>\w*)"
)
# How `perf mem` writes mem-loads with its helper, which we add by ourselves.
_WITH_HELPER = re.compile(r"\{\s*(\w+)/mem-loads-aux/\s*,\s*(\1/[^/]*/)\s*(\w*)\s*\}(?::(\w*))?")


@dataclass(frozen=True)
class Spelling:
    """The parts of an event as it was written, such as `cpu/mem-loads,ldlat=30/pp`."""

    name: str  # of an event or a PMU; for a breakpoint, its address
    terms: Terms
    modifiers: str
    is_breakpoint: bool = False
    size: int | None = None
    access: str = "rw"


def take_apart(text: str) -> Spelling:
    if len(text) > MAX_LENGTH:
        raise EventError(f"the event has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    if not text:
        raise EventError("the event is empty. Name one, such as cpu-clock or page-faults.")
    shown = printable(text)
    if group := _WITH_HELPER.fullmatch(text):
        text = group[2] + group[3] + (group[4] or "")
    if "{" in text or len(split_events(text)) > 1:
        raise EventError(
            f"`{shown}` is a list or group of events. Give each as an item of a list, or with its own -e."
        )
    if text.lower().startswith("mem:"):
        return _breakpoint(text)
    parts = _NAMED.fullmatch(text)
    if not parts:
        if text.count("/") == 1:
            raise EventError(f"`{shown}` lacks the slash that closes its terms: write `{shown}/`.")
        raise EventError(
            f"`{shown}` is not an event. Write NAME[:MODIFIERS], as in cycles:u, or PMU/TERMS/[MODIFIERS], "
            "as in cpu/event=0x3c/u."
        )
    return Spelling(parts["name"], split_terms(parts["terms"] or ""), _modifiers(parts["modifiers"]))


def split_terms(text: str) -> Terms:
    terms, position = [], 0
    while text[position:].strip():
        term = _TERM.match(text, position)
        if not term:
            raise EventError(
                f"`{printable(text)}` is not a list of terms. Write NAME or NAME=VALUE, with commas between."
            )
        terms.append((term[1].lower(), term[2]))
        position = term.end()
    return tuple(terms)


def number(text: str, what: str) -> int:
    """Decimal or hexadecimal. As in perf, a leading 0 does not mean octal."""
    if not _NUMBER.fullmatch(text):
        raise EventError(f"{what} must be a number, such as 30 or 0x1e, not `{printable(text)}`.")
    value = int(text, 16 if text[:2].lower() == "0x" else 10)
    if value >> 64:
        raise EventError(f"{what} does not fit in 64 bits: {text}.")
    return value


def split_events(text: str) -> list[str]:
    """Cuts a text at the commas between events, which are those outside a PMU's terms and outside brackets."""
    if len(text) > 32 * MAX_LENGTH or re.fullmatch(r"\s*\w+/[^/]*", text):
        return [text]
    hidden = re.sub(r"/(?![0-9])[^/]*/|\{.*\}|<.*>|\(.*\)", lambda found: "." * len(found[0]), text)
    cuts = [-1, *(comma.start() for comma in re.finditer(",", hidden)), len(text)]
    return [text[start + 1 : end] for start, end in itertools.pairwise(cuts)]


def is_tracepoint(text: str) -> bool:
    """SYSTEM:NAME. What follows the colon of an event that we know can only be mistyped modifiers."""
    parts = text[:4].lower() != "mem:" and re.fullmatch(r"([\w*?-]+):([\w*?]+)(?:/.*/\w*|:\w*)?", text)
    return bool(parts and not _MODIFIERS.fullmatch(parts[2]) and not generic_attr(parts[1]))


def _breakpoint(text: str) -> Spelling:
    parts = _BREAKPOINT.fullmatch(text.replace(" ", ""))
    if not parts or not _NUMBER.fullmatch(parts["address"]):
        raise EventError(
            f"`{printable(text)}` is not a breakpoint. Write mem:ADDRESS[/SIZE][:ACCESS], as in "
            "mem:0x1000/8:w. To watch a symbol, use Watchpoint or `pyperfbpf watch`."
        )
    size = number(parts["size"], "a breakpoint's size") if parts["size"] else None
    terms, modifiers = split_terms(parts["terms"] or ""), _modifiers(parts["modifiers"])
    return Spelling(parts["address"], terms, modifiers, True, size, parts["access"] or "rw")


def _modifiers(text: str) -> str:
    for letter in text:
        if letter not in "ukhpP":
            raise EventError(
                f"`{printable(letter)}` is not a modifier here. These are: u (user), k (kernel), h "
                "(hypervisor), p to ppp (precise) and P (as precise as possible)."
            )
        if text.count(letter) > (3 if letter == "p" else 1):
            raise EventError(f"the modifiers `{text}` have `{letter}` too many times.")
    return text
