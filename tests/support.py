"""Test data and workloads."""

import ctypes
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CACHE = ROOT / ".cache"
DATA = Path(os.environ.get("PYPERFBPF_TEST_DATA", ROOT.parent / "shared/data"))
CREDITS = ROOT / "docs/test-data.md"


def data(name):
    """A public recording or table of vectors. They are not ours, so they are kept outside the project."""
    assert f"`{name}`" in CREDITS.read_text(), f"{name} needs its credit in docs/test-data.md"
    path = DATA / name
    if not path.exists():
        pytest.skip(
            f"{name} is not in {DATA}. docs/test-data.md says where it comes from and where to put it."
        )
    return path


def made_once(folder, fill):
    """Gives `folder`, after calling `fill(folder)` on an empty one if nobody has filled it yet.

    Tests run side by side. Only one of them fills the folder, and the others wait until it is whole.
    """
    whole = folder.with_name(f"{folder.name}.whole")
    if not (whole.exists() and folder.exists()):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open(folder.with_name(f"{folder.name}.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (whole.exists() and folder.exists()):
                whole.unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                whole.touch()
    return folder


def workload(name, *flags):
    """The path of tests/workloads/NAME, compiled with frame pointers and any further flags."""
    source = ROOT / "tests/workloads" / name
    text = source.read_bytes()
    headers = [source.parent / header.decode() for header in re.findall(rb'#include "(.+?)"', text)]
    text += b"".join(header.read_bytes() for header in headers if header.exists())
    digest = hashlib.sha256(text + repr(flags).encode()).hexdigest()[:12]
    compiler = "g++" if source.suffix == ".cc" else "gcc"
    common = ["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-fno-omit-frame-pointer"]

    def build(folder):
        subprocess.run([compiler, *common, source, "-o", folder / source.stem, *flags], check=True)

    return str(made_once(CACHE / "workloads" / os.uname().machine / digest, build) / source.stem)


def mount_tracefs():
    """Where the machine has not mounted it, this process and its later children get a mount of their own."""
    if not os.path.ismount("/sys/kernel/tracing"):
        if ctypes.CDLL(None).unshare(0x20000):  # CLONE_NEWNS
            pytest.skip("tracefs is not mounted, and mounting it needs root")
        subprocess.run(["mount", "--make-rslave", "/"], check=True)
        subprocess.run(["mount", "-t", "tracefs", "nodev", "/sys/kernel/tracing"], check=True)
