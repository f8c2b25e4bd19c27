"""Text for people: aligned tables, the account of a run, and live progress."""

from __future__ import annotations

import contextlib
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence

import click

from pyperfbpf.samples.stats import Stats

_NO_ROOM = "found no room in the buffers or on the disk: keep fewer, or raise -m"


def say(text: str = "") -> None:
    """On stderr: stdout is for results, and for the command that is sampled."""
    with contextlib.suppress(OSError):  # a terminal that has hung up is no reason to lose a recording
        click.echo(text, err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """`sides` has a `<` or a `>` for each column. Nothing is cut short, so that it can be searched."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)
        ).rstrip()
        for row in rows
    ]


def headed(rows: Sequence[Sequence[str]], sides: str) -> str:
    heading, *lines = aligned(rows, sides)
    return "\n".join([click.style(heading, bold=True), *lines])


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def account(stats: Stats) -> str:
    """What became of the samples. Beyond the main lines, only what happened is shown."""

    def share(count: int | None) -> str:
        return f"{count / stats.seen:.1%}" if count is not None and stats.seen else ""

    lines = [
        ("seen", stats.seen, "", ""),
        ("filtered", stats.filtered, share(stats.filtered), ""),
        ("undecided", stats.undecided, "", "of the filtered lacked a value that the filter needs"),
        ("gated", stats.gated, share(stats.gated), "while the gate was closed"),
        ("consumed", stats.consumed, share(stats.consumed), "counted in the kernel"),
        ("kept", stats.kept, share(stats.kept), ""),
        ("delivered", stats.delivered, "", ""),
        ("lost", stats.lost, "", _NO_ROOM if stats.lost else ""),
        ("throttled", stats.throttled, "", "times: lower -F, or raise -c"),
        ("missed", stats.missed, "", "overflows never reached the filter"),
    ]
    rows = [
        ("", name, f"{count:,}", part, remark)
        for name, count, part, remark in lines
        if count or (count == 0 and not remark)
    ]
    return "\n".join(aligned(rows, "<<>><"))


@contextlib.contextmanager
def progress(event: str) -> Iterator[Callable[[Callable[[], Stats]], None]]:
    """Yields a function to call often, with a way to get the Stats. It draws only on a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    started = drawn = time.monotonic()

    def update(get_stats: Callable[[], Stats]) -> None:
        nonlocal drawn
        if (now := time.monotonic()) - drawn < 0.2:
            return
        drawn, stats = now, get_stats()
        counts = {
            "seen": stats.seen,
            "kept": stats.kept,
            "counted": stats.consumed or None,
            "lost": stats.lost,
        }
        figures = "  ".join(f"{name} {count:,}" for name, count in counts.items() if count is not None)
        line = f"{event}  {now - started:.1f} s  {figures}  (Ctrl-C stops)"
        with contextlib.suppress(OSError):
            live.update(Text(line, "dim", no_wrap=True, overflow="ellipsis"), refresh=True)

    live = Live(
        Text(), console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
    )
    live.start()
    try:
        yield update
    finally:
        with contextlib.suppress(OSError):
            live.stop()
