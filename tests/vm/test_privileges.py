"""Users other than root."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import pyperfbpf as pb
from tests.support import data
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


REFUSED = """
import sys
import pyperfbpf as pb

print(len(pb.load(sys.argv[1]).where("weight > 0")))
try:
    pb.record("page-faults", pb.Command(["echo", "the target ran"]), where="addr > 0")
except pb.PrivilegeError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("held", "missing"), [([], "CAP_BPF"), (["bpf"], "CAP_PERFMON"), (["perfmon"], "CAP_BPF")]
)
def test_less_is_refused_with_the_cure_but_recordings_load(held, missing, tmp_path):
    done = as_nobody(held, "-c", REFUSED, data("pebs_weight_struct.perf.data"))
    assert (done.returncode, done.stderr) == (0, "")
    count, message = done.stdout.split("\n", 1)
    assert int(count) == 14
    assert missing in message
    assert "the target ran" not in message


def test_debians_default_paranoia_is_named_when_capabilities_are_not_enough(paranoia):
    paranoia(3)
    done = as_nobody(["bpf", "perfmon"], "-c", REFUSED, data("pebs_weight_struct.perf.data"))
    assert "sysctl kernel.perf_event_paranoid=2" in done.stdout, done.stderr
    assert "the target ran" not in done.stdout


def test_root_is_not_bound_by_paranoia(paranoia):
    paranoia(3)
    recording = pb.record("page-faults", pb.Command(tour.argv(0)), **tour.OPTIONS)
    assert tour.faults_in(recording) == tour.faults(0)
