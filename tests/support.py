"""Test data and workloads."""

import hashlib
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CACHE = ROOT / ".cache"
DATA = Path(os.environ.get("PYPERFBPF_TEST_DATA", ROOT.parent / "shared/data"))


def data(name):
    """A public recording or table of vectors. They are not ours, so they are kept outside the project."""
    path = DATA / name
    if not path.exists():
        pytest.skip(f"{name} is not in {path.parent}; set PYPERFBPF_TEST_DATA to the folder that has it")
    return path


def workload(name, *flags):
    """The path of tests/workloads/NAME, compiled with frame pointers and any further flags."""
    source = ROOT / "tests/workloads" / name
    digest = hashlib.sha256(source.read_bytes() + repr(flags).encode()).hexdigest()[:12]
    binary = CACHE / "workloads" / os.uname().machine / digest / source.stem
    if not binary.exists():
        binary.parent.mkdir(parents=True, exist_ok=True)
        compiler = "g++" if source.suffix == ".cc" else "gcc"
        common = ["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-fno-omit-frame-pointer"]
        subprocess.run([compiler, *common, source, "-o", binary, *flags], check=True)
    return str(binary)
