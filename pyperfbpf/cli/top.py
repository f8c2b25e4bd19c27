"""`pyperfbpf top`"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import click

import pyperfbpf as pb
from pyperfbpf.cli import options, sampling
from pyperfbpf.cli.board import ORDERS, Board
from pyperfbpf.cli.events import InOrder
from pyperfbpf.cli.running import TICK, exit_status, interruptible, is_cut_short
from pyperfbpf.cli.screen import Screen, can_take_screen
from pyperfbpf.cli.terminal import account, say
from pyperfbpf.errors import printable
from pyperfbpf.filters.lists import split_list
from pyperfbpf.samples.ranking import NAMES

_PRINTED_ROWS = 20
_SHORTEST_DELAY = 0.1
_ORDER_KEYS = {order[0]: order for order in ORDERS}


@click.command(cls=InOrder, context_settings={"allow_interspersed_args": False})
@sampling.event_options
@click.option(
    "--by",
    metavar="KEY",
    multiple=True,
    help="What a row is: function, line, symbol, module, a field or an expression.  [default: function]",
)
@click.option(
    "--sort", type=click.Choice(ORDERS, False), default="now", help="The column to sort by.  [default: now]"
)
@click.option(
    "-d",
    "--delay",
    type=options.seconds,
    default="1",
    metavar="SECONDS",
    help="The time between updates.  [default: 1]",
)
@click.option("-n", "--rows", type=click.IntRange(1), metavar="N", help="Show at most this many rows.")
@sampling.target_options
def top(
    *,
    command: tuple[str, ...],
    by: tuple[str, ...],
    sort: str,
    delay: float,
    rows: int | None,
    duration: float | None,
    program: str | None,
    **more: Any,
) -> int:
    """Show a live table of the functions that samples fall in.

    Without a target it samples the whole system. If stdout is no terminal, each update is printed.

    \b
      pyperfbpf top --call-graph python -p 1234
    """
    if delay < _SHORTEST_DELAY:
        raise click.UsageError("--delay is at least 100ms.")
    other = sampling.take_other_target(more) or (None if command else pb.System())
    keys = split_list(by) or ["function"]
    fields = tuple(key for key in keys if key.lower() not in NAMES)
    events, settings = sampling.settings(**more, fields=fields, data=False, count_by=())
    board = Board(keys, sort, has_stacks=bool(settings["stacks"]))
    if sort not in board.orders:
        raise click.UsageError(f"--sort {sort} needs stacks (-g), and --by function or --by symbol alone.")

    with interruptible() as interruption, ExitStack() as stack:
        screen = stack.enter_context(closing(Screen())) if can_take_screen() else None
        streams = screen.streams if screen else (None, None, None)
        profiler = pb.Profiler(
            events,
            other or pb.Command(command, None, None, *streams),
            program=None if program is None else sampling.load_program(program, stack),
            **settings,
        )
        with closing(profiler):
            profiler.start()
            timer = sampling.start_timer(command, stack, streams) if other and command else None
            deadline = time.monotonic() + (duration or math.inf)

            def is_over() -> bool:
                return bool(interruption or (timer and timer.reap()) or time.monotonic() >= deadline)

            _follow(profiler, board, screen, delay, rows, is_over)
            terminated = not timer.reap() if timer else is_cut_short(profiler, settings["limit"])
            if screen:
                screen.leave()
        if timer:
            timer.terminate()
        stack.close()  # What the command wrote meanwhile comes before our last table.
        board.add(profiler.recording())
        click.echo("\n".join(board.lines(rows or _PRINTED_ROWS, final=True)))
        for name, stats in board.stats.items():
            say(f"{printable(name)}\n{account(stats)}")
    return exit_status((timer or profiler).returncode, cut_short=terminated and not interruption)


def _follow(
    profiler: pb.Profiler,
    board: Board,
    screen: Screen | None,
    delay: float,
    rows: int | None,
    is_over: Callable[[], bool],
) -> None:
    """Updates the board until the run is over or the user quits. A paused screen stands still, and we sample on."""
    due, paused = time.monotonic() + delay, False
    board.add(profiler.recording())
    if screen:
        screen.enter()
    while not is_over() and not profiler.wait(TICK):
        if is_due := time.monotonic() >= due:
            board.add(profiler.recording())
            due = time.monotonic() + delay
        if not screen:
            if is_due:
                click.echo("\n".join([*board.lines(rows or _PRINTED_ROWS), ""]))
            continue
        for key in (pressed := screen.keys()):
            if key == "q":
                return
            if key == "z":
                board.clear()
            paused ^= key == " "
            board.order = _ORDER_KEYS.get(key, board.order)
        if pressed or screen.is_stale() or (is_due and not paused):
            screen.draw(
                board.lines(min(rows or screen.height, board.rows_that_fit(screen.height))),
                _help(board, paused),
            )


def _help(board: Board, paused: bool) -> str:
    orders = "  ".join(f"{order[0]} {order}" for order in board.orders)
    return f"q quit  space {'RESUME' if paused else 'pause'}  z start over  sort by: {orders}"
