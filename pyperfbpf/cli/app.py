"""The group of commands, and the one place where errors and notices become lines of text."""

from __future__ import annotations

import importlib
import io
import os
import signal
import sys
import warnings
from typing import NoReturn

import click

from pyperfbpf.errors import Error, Notice, UsageError, printable, suggest
from pyperfbpf.privileges import explains_shortage

_COMMANDS = ("record", "top", "report", "diff", "watch", "list", "doctor", "build", "demo")


class _Commands(click.Group):
    """Imports only the command that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _COMMANDS:
            ctx.fail(f"there is no command `{printable(cmd_name)}`.{suggest(cmd_name.lower(), _COMMANDS)}")
        module = importlib.import_module(f"pyperfbpf.cli.{cmd_name}")
        return next(value for value in vars(module).values() if isinstance(value, click.Command))


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="pyperfbpf", message="%(prog)s %(version)s")
def _commands() -> None:
    """Say which perf samples you want, and the kernel drops the rest."""


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_args, **_kwargs: _complain(message)
    warnings.simplefilter("default", Notice)
    sys.exit(_run())


def _run() -> int:
    """A command returns its exit status, or None."""
    try:
        status = explains_shortage(_commands.main)(
            sys.argv[1:] or ["--help"], "pyperfbpf", standalone_mode=False
        )
        return int(status or 0)
    except click.UsageError as error:
        _complain(error.format_message())
        click.echo(f"See `{error.ctx.command_path if error.ctx else 'pyperfbpf'} --help`.", err=True)
        return 2
    except (click.Abort, KeyboardInterrupt):
        return 128 + signal.SIGINT
    except Error as error:
        _complain(error)
        return 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        _complain(error)
        # What stdout still holds would fail again when Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    except MemoryError:
        _complain("out of memory. Keep fewer samples with --where, or record to perf.data, which streams.")
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        _complain(f"internal error: {error!r}\nPlease report it, with what PYTHONDEVMODE=1 prints.")
    return 1


def _complain(message: object) -> None:
    lines = str(message).expandtabs().split("\n")
    print("pyperfbpf:", "\n".join(map(printable, lines)), file=sys.stderr)
