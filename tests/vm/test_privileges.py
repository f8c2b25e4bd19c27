"""Users other than root."""

import ctypes
import json
import multiprocessing
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import pyperfbpf as pb
from tests.release.contents import FILES
from tests.vm import tour

pytestmark = [pytest.mark.kernel, pytest.mark.needs("guest")]


def as_nobody(capabilities, *arguments):
    granted = ",".join(["-all", *(f"+{name}" for name in capabilities)])
    user = ["--reuid=65534", "--regid=65534", "--clear-groups"]
    setpriv = ["setpriv", *user, f"--inh-caps={granted}", f"--ambient-caps={granted}"]
    return subprocess.run([*setpriv, sys.executable, *arguments], capture_output=True, text=True)


@pytest.fixture
def paranoia():
    setting = Path("/proc/sys/kernel/perf_event_paranoid")
    before = setting.read_text()
    yield lambda level: setting.write_text(str(level))
    setting.write_text(before)


PROFILE = """
import json, subprocess, sys
import pyperfbpf as pb
from tests.vm import tour

command = pb.record("page-faults", pb.Command(sys.argv[1:]), stacks=True, **tour.OPTIONS)
with pb.Profiler("page-faults", pb.System(), **tour.OPTIONS) as system:
    subprocess.run(sys.argv[1:])
print(json.dumps([tour.faults_in(command), command.top("symbol"), tour.faults_in(system.recording())]))
"""


def test_cap_bpf_and_cap_perfmon_are_enough(paranoia):
    paranoia(2)
    done = as_nobody(["bpf", "perfmon"], "-c", PROFILE, *tour.argv(0, 1))
    assert done.returncode == 0, done.stderr
    faults = list(map(list, tour.faults(0, 1)))
    assert json.loads(done.stdout) == [faults, [["touch", len(faults)]], faults]


def become_nobody(capabilities):
    libc = ctypes.CDLL(None)
    keep_capabilities, dumpable, version = 8, 4, 0x20080522
    upper = sum(1 << {"perfmon": 38, "bpf": 39}[name] - 32 for name in capabilities)
    assert libc.prctl(keep_capabilities, 1, 0, 0, 0) == 0
    os.setresuid(65534, 65534, 65534)
    assert libc.capset(struct.pack("2I", version, 0), struct.pack("6I", 0, 0, 0, upper, upper, 0)) == 0
    assert libc.prctl(dumpable, 1, 0, 0, 0) == 0


@pytest.mark.parametrize(
    ("held", "level", "cure"),
    [
        ([], 2, "CAP_BPF"),
        (["bpf"], 2, "CAP_PERFMON"),
        (["perfmon"], 2, "CAP_BPF"),
        (["bpf", "perfmon"], 3, "sysctl kernel.perf_event_paranoid=2"),  # Debian's default
    ],
)
def test_less_is_refused_with_the_cure_but_recordings_load(paranoia, capfd, held, level, cure):
    def attempt():
        become_nobody(held)
        assert len(pb.load(FILES / "stacks.data").where("addr & 0x1000")) == 4
        with pytest.raises(pb.PrivilegeError, match=cure):
            pb.record("page-faults", pb.Command(["echo", "the target ran"]), where="addr > 0")

    paranoia(level)
    child = multiprocessing.get_context("fork").Process(target=attempt)  # a new interpreter is slow to start
    child.start()
    child.join()
    assert (child.exitcode, *capfd.readouterr()) == (0, "", "")
