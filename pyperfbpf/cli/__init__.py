"""The command line: one file a command."""

from pyperfbpf.cli.app import main

__all__ = ["main"]
