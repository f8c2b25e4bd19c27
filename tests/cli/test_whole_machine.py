"""The targets that reach beyond our own processes, so only in a guest."""

from pathlib import Path

import pytest

from tests.cli.running import FAULTS, run_json

pytestmark = [pytest.mark.kernel, pytest.mark.needs("guest")]


@pytest.fixture
def cgroup():
    folder = Path("/sys/fs/cgroup/recorded")
    folder.mkdir()
    yield folder
    folder.rmdir()


@pytest.mark.parametrize(("flags", "rounds"), [("-a", 7), ("-a -C 0", 3), ("-G recorded", 6)])
def test_system_cpus_and_cgroup(callers, cgroup, flags, rounds):
    script = 'taskset -c 0 "$0" 1; echo $$ >"$1/cgroup.procs"; taskset -c 0 "$0" 2; taskset -c 1 "$0" 4'
    stats = run_json(*FAULTS, *flags.split(), "--", "sh", "-c", script, callers, cgroup)["stats"]
    assert stats["kept"] == 440 * rounds
