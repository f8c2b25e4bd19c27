"""The programs that people read our outputs with."""

import re
import shutil
import subprocess

import pytest


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed; see tests/packages.txt")


def pprof(path, *flags):
    done = subprocess.run([tool("go"), "tool", "pprof", *flags, path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def pprof_top(path, *flags):
    """Flat and cumulative values by function."""
    text = pprof(path, "-top", "-nodefraction=0", *flags)
    rows = re.findall(r"(?m)^ *(\d+)(?:ns)? +\S+% +\S+% +(\d+)(?:ns)? +\S+%  (.*)$", text)
    return {name: (int(flat), int(cumulative)) for flat, cumulative, name in rows}
