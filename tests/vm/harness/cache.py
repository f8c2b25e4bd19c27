"""Downloads and builds that outlive a checkout."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "pyperfbpf")


class SetupError(Exception):
    """A guest could not be put together."""


def run(*argv, **options):
    """The command's output; which is shown only if it fails."""
    try:
        done = subprocess.run(argv, capture_output=True, text=True, errors="replace", **options)
    except FileNotFoundError:
        raise SetupError(f"{argv[0]} is not installed; ./dev matrix installs it") from None
    if done.returncode:
        raise SetupError(f"{' '.join(map(str, argv))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def cached(name, fill):
    """A folder that `fill(folder)` has filled: once, whole, and however many of us want it at a time."""
    folder = CACHE / "vm" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            print(f"matrix: preparing {folder}", file=sys.stderr, flush=True)
            partial = Path(f"{folder}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            fill(partial)
            partial.rename(folder)
    return folder
