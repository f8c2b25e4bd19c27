"""The builds of CPython that the tests profile, and the faults that tests/workloads/provoke.py provokes in them."""

import json
import subprocess

import pytest

import pyperfbpf as pb
from tests.packages import conda
from tests.support import ROOT

PROVOKE = str(ROOT / "tests/workloads/provoke.py")
SCENES = ["calls", "generators", "coroutines", "deep", "unicode", "long_code", "reuse", "without_gil", "fork"]

#: conda-forge's are position-independent, static, and built with LTO. A `t` is for free threading.
VERSIONS = ["3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"]
#: Debian's are stripped and at a fixed address; the second has debugging checks and no LTO.
DEBIAN = ["/usr/bin/python3.11", "/usr/bin/python3.11-dbg"]


def python(version):
    """The path of an interpreter."""
    if version.startswith("/"):
        return version
    spec = f"python-freethreading={version[:-1]}" if version.endswith("t") else f"python={version}"
    return str(conda(spec) / "bin/python")


def ask(interpreter, program, *arguments):
    """What the program prints, as JSON."""
    return json.loads(subprocess.check_output([interpreter, "-c", program, *arguments]))


def provoke(tmp_path, launcher, scenes, env=None, **options):
    """A recording of all page faults, and by (pid, address) the stack that `traceback` saw at each provoked one."""
    report = tmp_path / "report.json"
    report.unlink(missing_ok=True)
    command = pb.Command([*launcher, PROVOKE, str(report), *scenes], env=env)
    options = {"stacks": "python", "fields": ["addr"], "buffer_size": 16 << 20, **options}
    recording = pb.record("page-faults", command, period=1, **options)
    assert recording.returncode == 0
    return recording, reported(report)


def reported(report):
    lines = map(json.loads, report.read_text().splitlines())
    expected = {(pid, address): list(map(tuple, frames)) for pid, address, frames in lines}
    assert expected
    return expected


def stacks_at(recording, faults):
    """The recording's stack for each of these faults that it has."""
    recording = recording.where("addr in $provoked", {"provoked": {address for _, address in faults}})
    keys = zip(recording["pid"].tolist(), recording["addr"].tolist(), strict=True)
    return {key: stack for key, stack in zip(keys, recording["stack"], strict=True) if key in faults}


def places(stack):
    return [(frame.symbol, frame.file, frame.line) for frame in stack]


def assert_same(recording, expected, *, mixed=False):
    found = stacks_at(recording, expected)
    assert found.keys() == expected.keys()
    for key, stack in found.items():
        if places(f for f in stack if not mixed or f.kind == "python") != expected[key]:
            pytest.fail(f"ours: {places(stack)[:8]}\ntraceback's: {expected[key][:8]}", pytrace=False)
