"""Options that several commands share, and the ways that people write their values."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO, TypeVar

import click

from pyperfbpf.errors import UsageError, printable

Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_FILTER_BYTES = 4 << 20  # more than any filter within the language's limit; /dev/zero has no end
_SECONDS = {"": 1, "s": 1, "sec": 1, "ms": 0.001, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"": mmap.PAGESIZE, "b": 1} | {
    prefix + tail: 1024**power for power, prefix in enumerate("kmg", 1) for tail in ("", "b", "ib")
}


def seconds(text: str) -> float:
    return _quantity(text, _SECONDS, "a time above 0, such as 2.5, 500ms, 60s, 10m or 1h")


def interval(text: str) -> float:
    """Reads the time of --switch-output. To perf, `100M` there is a size and `100m` is minutes."""
    if re.fullmatch(r"[\d.]+\s*(M|(?i:[bkg]|[kmg]i?b))|(?i:signal)", text.strip()):
        raise ValueError(
            f"perf takes `{printable(text)}` for a size or a signal, but here files are switched by time alone. "
            "Give one such as 60s or 10min."
        )
    return seconds(text)


def size(text: str) -> int:
    return _whole(text, _BYTES, "a whole number of pages, or a size such as 512K or 8M")


def ids(text: str) -> list[int]:
    """Ids of processes or threads, with commas as perf takes them, or with spaces as pgrep and pidof give them."""
    words = text.replace(",", " ").split()
    if not words or not all(re.fullmatch(r"\+?0*[1-9][0-9]{0,9}", word) for word in words):
        raise ValueError(f"`{printable(text)}` is not an id above 0, or a list such as 12,34.")
    return [int(word) for word in words]


def frequency(text: str) -> int:
    if text.strip().lower() == "max":
        with open("/proc/sys/kernel/perf_event_max_sample_rate") as file:
            return int(file.read())
    units = {"": 1, "hz": 1, "k": 1000, "khz": 1000}
    return _whole(text, units, "a whole frequency such as 999 or 4kHz, or `max`")


def _whole(text: str, units: Mapping[str, float], wanted: str) -> int:
    """Only a multiple such as 1.5k may have a fraction: 0.5 cannot be had, and 1.000 may mean a thousand."""
    if re.fullmatch(r"\d*\.\d*[1-9]\d*\s*(hz|b)?|\d+\.000\s*(hz|b)?", text.strip().lower()):
        raise ValueError(f"`{printable(text)}` is not {wanted}.")
    return max(round(_quantity(text, units, wanted)), 1)


def _quantity(text: str, units: Mapping[str, float], wanted: str) -> float:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d*)?|\.\d+)\s*([a-z]*)", text.strip().lower())
    if not match or match[2] not in units or not float(match[1]):
        raise ValueError(f"`{printable(text)}` is not {wanted}.")
    return float(match[1]) * units[match[2]]


def filter_options(command: Function) -> Function:
    """Adds --where and --where-file to a command. `filter_text` joins their values into one filter."""
    click.option("--where-file", type=click.File("rb"), metavar="FILE", help="Read the filter from a file.")(
        command
    )
    text = "Keep only the samples for which this is true. If repeated, all must be."
    return click.option("--where", "--filter", multiple=True, metavar="EXPR", help=text)(command)


def filter_text(where: Sequence[str], where_file: BinaryIO | None) -> str | None:
    if where_file is None:
        return "\n, ".join(where) if where else None  # on a new line, since a filter may end in a comment
    if where:
        raise click.UsageError("give the filter with --where or with --where-file, not both.")
    name, data = printable(str(where_file.name)), where_file.read(_MOST_FILTER_BYTES + 1)
    if len(data) > _MOST_FILTER_BYTES:
        raise UsageError(f"{name} is too long: a filter has at most 512 KiB of text.")
    try:
        return data.replace(b"\0", b"\xff").decode("utf-8-sig")  # UTF-16 has zeros, which would pass
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name} is not UTF-8 text (see line {line}). Save it as UTF-8.") from error


def check_not_read(output: str, inputs: Sequence[str]) -> None:
    for file in inputs:
        if os.path.exists(output) and os.path.exists(file) and os.path.samefile(file, output):
            raise UsageError(f"-o would replace {printable(file)}, which is being read. Choose another name.")


def at_most_one(given: Mapping[str, object]) -> None:
    """Refuses more than one of these options. An option that was left out has the value None, False or ()."""
    names = [
        name for name, value in given.items() if value is not None and value is not False and value != ()
    ]
    if len(names) > 1:
        raise click.UsageError(f"{names[0]} and {names[1]} cannot be used together.")
